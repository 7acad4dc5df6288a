//! The chain's rules for one provider: sequences, gas, fees, bids, leases and escrow. It imports nothing of the crate.
//! Amounts are in 10⁻¹⁸, and orders go by their ids' text.

use std::collections::{BTreeMap, BTreeSet};

/// One whole unit of a denomination.
pub const ONE: u128 = 10_u128.pow(18);
/// The smallest deposit of a bid.
pub const LEAST_DEPOSIT: u128 = 500_000 * ONE;
/// The gas of a transaction itself, of paying its fee, and of each kind of message, about as the local chain charges it.
const GAS_OF_TRANSACTION: u64 = 29_000;
const GAS_OF_FEE: u64 = 16_000;
const GAS_OF_BID: u64 = 80_000;
const GAS_OF_CLOSING_A_BID: u64 = 73_000;
const GAS_OF_CLOSING_A_LEASE: u64 = 197_000;
const GAS_OF_OTHER_MESSAGE: u64 = 45_000;
/// The gas that a settlement uses on top if it overdraws its account.
const GAS_OF_OVERDRAFT: u64 = 187_000;
const GAS_PRICE: u128 = ONE / 40;

/// What a provider asks of the chain. A close and a notice have their reason's number.
#[derive(Debug, Clone)]
pub enum Message {
    Bid {
        price: u128,
        deposit: u128,
        window: u64,
    },
    Close(i32),
    Reclaim(i32),
    Withdraw,
    /// Sends this much AKT away. Its transaction has a name for it in place of an order.
    Send(u128),
}

/// A transaction that is in a block.
#[derive(Clone)]
pub struct Receipt {
    pub height: u64,
    pub gas_used: u64,
    /// The chain's log, if it has failed.
    pub failure: Option<String>,
}

/// A transaction of the provider's. Each message comes with the order that it is about.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    pub hash: String,
    pub sequence: u64,
    pub timeout_height: u64,
    pub gas: u64,
    pub fee: u128,
    pub messages: Vec<(String, Message)>,
}

/// A tenant's order.
pub struct Order {
    pub state: &'static str,
    pub height: u64,
    pub ceiling: u128,
    pub spec: String,
    /// Whether other providers have made as many bids as it takes.
    pub is_full: bool,
}

/// The provider's bid on an order.
pub struct Bid {
    pub state: &'static str,
    pub height: u64,
    pub price: u128,
    pub deposit: u128,
    pub window: u64,
}

/// A lease of the provider's.
#[derive(Default)]
pub struct Lease {
    pub state: &'static str,
    pub rate: u128,
    pub window: u64,
    /// The end of its notice in Unix seconds, or 0 until notice is given.
    pub deadline: u64,
    pub withdrawn: u128,
    /// What it has earned that has not been withdrawn.
    balance: u128,
}

impl Lease {
    /// What it is owed for so many blocks. The chain rounds that down to a whole unit.
    fn owed_for(&self, blocks: u64) -> u128 {
        self.rate * u128::from(blocks) / ONE * ONE
    }
}

/// A deployment's funds, as of the height at which they were last settled.
pub struct Escrow {
    pub funds: u128,
    pub settled: u64,
}

/// The state of the chain.
#[derive(Default)]
pub struct Model {
    pub height: u64,
    pub time: u64,
    pub sequence: u64,
    /// The provider's balance in what it pays with.
    pub akt: u128,
    /// The provider's balance in what it is paid in.
    pub act: u128,
    /// All the fees that it has paid.
    pub fees: u128,
    pub orders: BTreeMap<String, Order>,
    pub bids: BTreeMap<String, Bid>,
    pub leases: BTreeMap<String, Lease>,
    /// The orders that went to another provider.
    pub rivals: BTreeSet<String>,
    pub escrows: BTreeMap<String, Escrow>,
    pub mempool: Vec<Transaction>,
    /// Whether other people's transactions leave no room in the mempool.
    pub is_mempool_full: bool,
    pub receipts: BTreeMap<String, Receipt>,
    /// How many transactions have run out of gas.
    pub out_of_gas: usize,
    /// How many simulations have had a bid on a full order.
    pub refused_as_full: usize,
    /// All that each transfer has sent, by its name.
    pub sent: BTreeMap<String, u128>,
    /// The orders that have been opened or have stopped taking bids, until they are announced.
    pub changed_orders: Vec<String>,
    /// The leases that the provider has closed, with its reasons.
    pub closes: Vec<(String, i32)>,
    /// What a careful provider never has a block do.
    pub blunders: Vec<String>,
}

/// The `owner/dseq` of an order or a lease.
pub fn deployment_of(order: &str) -> String {
    order.split('/').take(2).collect::<Vec<_>>().join("/")
}

/// Whether a bid or a lease in this state has not ended.
pub fn is_open(state: &str) -> bool {
    matches!(state, "open" | "active" | "reclaiming")
}

impl Model {
    /// A tenant makes an order. `funds` go into its deployment's account, if that is new.
    pub fn order(&mut self, id: &str, spec: String, ceiling: u128, funds: u128) {
        self.orders.insert(id.into(), Order { state: "open", height: self.height, ceiling, spec, is_full: false });
        self.changed_orders.push(id.into());
        self.escrows.entry(deployment_of(id)).or_insert(Escrow { funds, settled: self.height });
    }

    /// The tenant takes our bid.
    pub fn accept(&mut self, id: &str) {
        self.settle(&deployment_of(id));
        if let Some(order) = self.orders.get_mut(id)
            && let Some(bid) = self.bids.get_mut(id)
            && order.state == "open"
            && bid.state == "open"
        {
            order.state = "active";
            self.changed_orders.push(id.into());
            bid.state = "active";
            self.leases
                .insert(id.into(), Lease { state: "active", rate: bid.price, window: bid.window, ..Lease::default() });
        }
    }

    /// The tenant takes another provider's bid. Only the first loser is told.
    pub fn prefer_rival(&mut self, id: &str, is_first_loser: bool) {
        if let Some(order) = self.orders.get_mut(id).filter(|order| order.state == "open") {
            order.state = "active";
            self.rivals.insert(id.into());
            self.changed_orders.push(id.into());
            if is_first_loser {
                self.end_bid(id, "lost");
            }
        }
    }

    /// Settles an order, and closes it with its bid and its lease.
    pub fn close_order(&mut self, id: &str) {
        self.settle(&deployment_of(id));
        self.end(id, "closed");
    }

    /// Ends a bid that is open, and returns its deposit.
    fn end_bid(&mut self, id: &str, state: &'static str) {
        if let Some(bid) = self.bids.get_mut(id).filter(|bid| is_open(bid.state)) {
            bid.state = state;
            self.akt += bid.deposit;
        }
    }

    /// Pays out the whole units that a lease has earned.
    fn pay(&mut self, id: &str) {
        if let Some(lease) = self.leases.get_mut(id) {
            let whole = lease.balance / ONE * ONE;
            lease.balance -= whole;
            lease.withdrawn += whole;
            self.act += whole;
        }
    }

    /// Closes an order and its bid, and leaves its lease in this `state`.
    fn end(&mut self, id: &str, state: &'static str) {
        self.pay(id);
        self.end_bid(id, "closed");
        if let Some(order) = self.orders.get_mut(id) {
            order.state = "closed";
            self.changed_orders.push(id.into());
        }
        if let Some(lease) = self.leases.get_mut(id)
            && is_open(lease.state)
        {
            lease.state = state;
        }
    }

    /// A deployment's open leases.
    pub fn leases_of(&self, deployment: &str) -> impl Iterator<Item = (&String, &Lease)> {
        self.leases.range(format!("{deployment}/")..format!("{deployment}0")).filter(|(_, lease)| is_open(lease.state))
    }

    /// Whether settling a deployment now would overdraw its account.
    pub fn would_overdraw(&self, deployment: &str) -> bool {
        self.escrows.get(deployment).is_some_and(|escrow| {
            let owed: u128 =
                self.leases_of(deployment).map(|(_, lease)| lease.owed_for(self.height - escrow.settled)).sum();
            owed > escrow.funds
        })
    }

    /// The gas that a transaction uses at the present height.
    fn gas_of(&self, transaction: &Transaction) -> u64 {
        let of_message = |(id, message): &(String, Message)| {
            let settles = matches!(message, Message::Withdraw | Message::Close(_)) && self.leases.contains_key(id);
            let overdraft = if settles && self.would_overdraw(&deployment_of(id)) { GAS_OF_OVERDRAFT } else { 0 };
            overdraft
                + match message {
                    Message::Bid { .. } => GAS_OF_BID,
                    Message::Close(_) if settles => GAS_OF_CLOSING_A_LEASE,
                    Message::Close(_) => GAS_OF_CLOSING_A_BID,
                    _ => GAS_OF_OTHER_MESSAGE,
                }
        };
        let of_fee = if transaction.fee > 0 { GAS_OF_FEE } else { 0 };
        GAS_OF_TRANSACTION + of_fee + transaction.messages.iter().map(of_message).sum::<u64>()
    }

    /// Moves what a deployment owes to its leases, and ends them all if its funds fall short.
    fn settle(&mut self, deployment: &str) {
        let open: Vec<String> = self.leases_of(deployment).map(|(id, _)| id.clone()).collect();
        let Some(escrow) = self.escrows.get_mut(deployment) else { return };
        let blocks = self.height - escrow.settled;
        let mut is_short = false;
        escrow.settled = self.height;
        for id in &open {
            let lease = self.leases.get_mut(id).unwrap();
            let owed = lease.owed_for(blocks);
            let paid = escrow.funds.min(owed);
            escrow.funds -= paid;
            lease.balance += paid;
            is_short |= paid < owed;
        }
        if is_short {
            for id in &open {
                self.end(id, "insufficient_funds");
            }
        }
    }

    /// The chain's words for why it refuses a message, if it does. `locked` is the transaction's deposits so far.
    fn fault(&self, id: &str, message: &Message, locked: u128) -> Option<&'static str> {
        let order = self.orders.get(id);
        let bid = self.bids.get(id);
        let lease = self.leases.get(id);
        let first =
            |rules: &[(bool, &'static str)]| rules.iter().find(|(is_broken, _)| *is_broken).map(|(_, words)| *words);
        match *message {
            Message::Bid { price, deposit, .. } => first(&[
                (price == 0, "zero price"),
                (deposit < LEAST_DEPOSIT || locked > self.akt, "deposit invalid"),
                (order.is_some_and(|order| order.is_full), "invalid bid: too many existing bids (20)"),
                (order.is_none_or(|order| order.state != "open"), "order closed"),
                (order.is_some_and(|order| price > order.ceiling), "bid price is invalid"),
                (bid.is_some(), "bid exists"),
            ]),
            Message::Close(reason) | Message::Reclaim(reason) if !(10_000..20_000).contains(&reason) => {
                Some("invalid reason")
            }
            Message::Close(_) => first(&[
                (bid.is_none_or(|bid| !is_open(bid.state)), "unknown lease for bid"),
                (lease.is_some_and(|lease| lease.window > 0 && lease.deadline == 0), "reclamation not started"),
                (lease.is_some_and(|lease| self.time < lease.deadline), "window has not elapsed"),
            ]),
            Message::Reclaim(_) => first(&[
                (lease.is_none_or(|lease| lease.state != "active"), "lease not active"),
                (lease.is_some_and(|lease| lease.window == 0), "does not have reclamation"),
            ]),
            Message::Withdraw => first(&[(lease.is_none_or(|lease| !is_open(lease.state)), "payment closed")]),
            Message::Send(amount) => first(&[(amount > self.akt, "insufficient funds")]),
        }
    }

    /// Checks each message. The error is the chain's log.
    fn check_messages(&self, transaction: &Transaction) -> Result<(), String> {
        let mut settled = BTreeSet::new();
        let mut locked = 0;
        for (index, (id, message)) in transaction.messages.iter().enumerate() {
            locked += if let Message::Bid { deposit, .. } = message { *deposit } else { 0 };
            if let Some(words) = self.fault(id, message, locked) {
                return Err(format!("failed to execute message; message index: {index}: {words}"));
            }
            if matches!(message, Message::Withdraw | Message::Close(_)) && self.leases.contains_key(id) {
                let was_settled =
                    self.escrows[&deployment_of(id)].settled == self.height || !settled.insert(deployment_of(id));
                if was_settled && matches!(message, Message::Withdraw) {
                    return Err("recovered: a second settlement".into());
                }
            }
        }
        Ok(())
    }

    /// The sequence that the next transaction must have, after those in the mempool.
    pub fn next_sequence(&self) -> u64 {
        self.mempool.last().map_or(self.sequence, |last| last.sequence + 1)
    }

    fn check_sequence(&self, got: u64) -> Result<(), String> {
        let expected = self.next_sequence();
        if got != expected {
            return Err(format!(
                "account sequence mismatch, expected {expected}, got {got}: incorrect account sequence"
            ));
        }
        Ok(())
    }

    /// Gives the gas that a transaction would use at the latest height, or the chain's log of its failure.
    pub fn simulate(&mut self, transaction: &Transaction) -> Result<u64, String> {
        self.check_sequence(transaction.sequence)?;
        let checked = self.check_messages(transaction);
        self.refused_as_full += usize::from(checked.as_ref().is_err_and(|log| log.contains("too many")));
        checked.map(|()| self.gas_of(transaction))
    }

    /// Puts a transaction in the mempool. The error has the code in the codespace `sdk`, and the log.
    pub fn broadcast(&mut self, transaction: Transaction) -> Result<(), (u32, String)> {
        if self.mempool.iter().any(|queued| queued.hash == transaction.hash) {
            return Err((19, "tx already in mempool".into()));
        } else if self.is_mempool_full {
            return Err((20, "mempool is full".into()));
        } else if transaction.timeout_height < self.height {
            return Err((30, "tx timeout height".into()));
        } else if transaction.fee < u128::from(transaction.gas) * GAS_PRICE || transaction.fee > self.akt {
            return Err((13, "insufficient fee".into()));
        }
        self.check_sequence(transaction.sequence).map_err(|words| (32, words))?;
        self.mempool.push(transaction);
        Ok(())
    }

    /// Makes a block. One that `is_full` leaves the mempool waiting.
    pub fn next_block(&mut self, time: u64, is_full: bool) {
        self.height += 1;
        self.time = time;
        let mut settled = BTreeSet::new();
        for transaction in std::mem::take(&mut self.mempool) {
            let is_late = transaction.timeout_height < self.height;
            if is_full {
                if !is_late && transaction.sequence == self.next_sequence() {
                    self.mempool.push(transaction);
                }
                continue;
            }
            // The proposer filters nothing, so a transaction can be in a block that turns it away for free.
            let turned_away =
                if is_late { Err("tx timeout height".into()) } else { self.check_sequence(transaction.sequence) };
            if let Err(log) = turned_away {
                self.receipts
                    .insert(transaction.hash, Receipt { height: self.height, gas_used: 0, failure: Some(log) });
                continue;
            }
            self.sequence += 1;
            self.akt -= transaction.fee;
            self.fees += transaction.fee;
            for (id, message) in &transaction.messages {
                let is_blunder = match message {
                    Message::Bid { price, .. } => self.bids.contains_key(id) || *price > self.orders[id].ceiling,
                    Message::Reclaim(_) | Message::Send(_) => false,
                    _ => self.leases.contains_key(id) && !settled.insert(deployment_of(id)),
                };
                if is_blunder {
                    self.blunders.push(format!("{message:?} on {id}"));
                }
            }
            let needed = self.gas_of(&transaction);
            let has_gas = transaction.gas >= needed;
            self.out_of_gas += usize::from(!has_gas && !transaction.messages.is_empty());
            let failure = if has_gas { self.check_messages(&transaction).err() } else { Some("out of gas".into()) };
            if failure.is_none() {
                for (id, message) in &transaction.messages {
                    self.apply(id, message);
                }
            }
            self.receipts.insert(
                transaction.hash,
                Receipt { height: self.height, gas_used: needed.min(transaction.gas), failure },
            );
        }
    }

    /// Carries out a message that has passed its checks.
    fn apply(&mut self, id: &str, message: &Message) {
        match *message {
            Message::Bid { price, deposit, window } => {
                self.akt -= deposit;
                self.bids.insert(id.into(), Bid { state: "open", height: self.height, price, deposit, window });
            }
            Message::Close(reason) if self.leases.contains_key(id) => {
                self.closes.push((id.into(), reason));
                self.close_order(id);
            }
            Message::Close(_) => self.end_bid(id, "closed"),
            Message::Reclaim(_) => {
                let lease = self.leases.get_mut(id).unwrap();
                lease.state = "reclaiming";
                lease.deadline = self.time + lease.window;
            }
            Message::Withdraw => {
                self.settle(&deployment_of(id));
                self.pay(id);
            }
            Message::Send(amount) => {
                self.akt -= amount;
                *self.sent.entry(id.into()).or_default() += amount;
            }
        }
    }
}
