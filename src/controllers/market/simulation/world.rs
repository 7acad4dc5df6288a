//! The model and a cluster of equal slots, behind a line that loses requests and replies.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    future::poll_fn,
    mem,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;
use proptest::{prelude::RngExt, test_runner::TestRng};

use super::model::{self, Model, Transaction};
use crate::{
    base::rejection::Rejection,
    capacity::gpu_choice::PossibleGpus,
    controllers::market::{
        error::TradeError,
        world::{ChainAccess, MarketWorld, OrderFit, Quote},
    },
    lease::{Address, LeaseId, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coin, Coins, Decimal},
    },
    market::{
        duties::LeaseObservation,
        facts::{
            Account, Bid, BidState, Block, ChainLease, Escrow, LeaseLife, Listing, MarketParameters, Order,
            ProviderProfile, Receipt, ReclamationNotice,
        },
        message::{DraftTransaction, MessageBody, SignedTransaction},
        news::MarketEvent,
        price::Offer,
        refusal::{ChainVerdict, TransactionRefusal},
        report::OrderDecision,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
    status::summary::LeasePresence,
};

pub const BLOCK_SECONDS: u64 = 6;
/// How many leases the cluster has room for.
pub const SLOTS: usize = 60;

/// The chain, the cluster and the market record of one run.
pub struct SimulationState {
    pub chain: Model,
    pub random: TestRng,
    /// The probability that a request is lost, and that a reply is.
    pub loss: f64,
    /// Each order, by the text that the model knows it by.
    pub ids: BTreeMap<String, OrderId>,
    pub record: MarketSpec,
    /// Whether the operator has blocked every tenant.
    pub is_blocking: bool,
    /// The chain follower's latest listing of our open leases.
    pub listing: Option<BTreeMap<LeaseId, ChainLease>>,
    /// Whether the node keeps an index of transactions, without which it has no receipts.
    pub has_index: bool,
    /// Whether the node shows a block before it has run it.
    pub is_block_ahead: bool,
    /// The events that the leader has not heard yet.
    pub events: Vec<MarketEvent>,
    /// The leases that are in the cluster.
    pub running: BTreeMap<OrderId, LeasePresence>,
    /// The reservations, each with its end in Unix seconds.
    pub reserved: BTreeMap<OrderId, u64>,
    /// Since when the cache has been synced, or `None` while it is not.
    pub synced_since: Option<Timestamp>,
    /// Every transaction that was signed, by its hash.
    pub signed: BTreeMap<String, Transaction>,
    /// How many requests the trader has made.
    pub requests: usize,
}

/// The trader's outside in the simulation.
#[derive(Clone)]
pub struct SimulatedWorld(pub Rc<RefCell<SimulationState>>);

/// The time at this Unix second.
pub fn time(second: u64) -> Timestamp {
    Timestamp::from_second(second.cast_signed()).unwrap()
}

/// Lets blocks pass, and the trader be killed.
pub async fn pause() {
    let mut has_paused = false;
    poll_fn(|_| if mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// The error of a request that needs the cache while it is not synced.
fn not_synced() -> TradeError {
    Rejection::Unavailable("not synced".into()).into()
}

/// A draft as the model takes it, without a hash. `convert` gives each message as the model knows it.
pub fn transaction_of<M>(draft: &DraftTransaction<M>, convert: impl Fn(&M) -> (String, model::Message)) -> Transaction {
    let DraftTransaction { sequence, timeout_height, gas, .. } = *draft;
    let messages = draft.messages.iter().map(convert).collect();
    Transaction { hash: String::new(), sequence, timeout_height, gas, fee: draft.fee.amount.0, messages }
}

fn transaction(draft: &DraftTransaction) -> Transaction {
    transaction_of(draft, |message| {
        let body = match &message.body {
            MessageBody::Bid { price, deposit, window, .. } => {
                model::Message::Bid { price: price.amount.0, deposit: deposit.amount.0, window: window.as_secs() }
            }
            MessageBody::Close(reason) => model::Message::Close(*reason as i32),
            MessageBody::Reclaim(reason) => model::Message::Reclaim(*reason as i32),
            MessageBody::Withdraw => model::Message::Withdraw,
        };
        (message.id.order().to_string(), body)
    })
}

impl SimulationState {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    /// Keeps a transaction under a new hash, as signing does.
    pub fn sign(&mut self, transaction: Transaction) -> SignedTransaction {
        let hash = self.signed.len().to_string();
        self.signed.insert(hash.clone(), Transaction { hash: hash.clone(), ..transaction });
        SignedTransaction { hash, bytes: Vec::new() }
    }

    fn require_synced(&self) -> Result<(), TradeError> {
        if self.synced_since.is_some() { Ok(()) } else { Err(not_synced()) }
    }

    fn order(&self, id: &str) -> Option<Order> {
        let model::Order { state, height, spec, .. } = self.chain.orders.get(id)?;
        Some(Order {
            id: self.ids[id].clone(),
            is_closed: *state == "closed",
            height: *height,
            spec: spec.clone(),
            min_window: Duration::ZERO,
        })
    }

    fn bid(&self, id: &str) -> Option<Bid> {
        let bid = self.chain.bids.get(id)?;
        let state = match bid.state {
            "open" => BidState::Open,
            "active" => BidState::Active,
            "lost" => BidState::Lost,
            _ => BidState::Closed,
        };
        let price = Coin::new(Decimal(bid.price), "uact");
        let deposit = Some(Coin::new(Decimal(bid.deposit), "uakt"));
        Some(Bid { order: self.ids[id].clone(), state, height: bid.height, price, deposit })
    }

    pub fn lease(&self, id: &str) -> Option<ChainLease> {
        let lease = self.chain.leases.get(id)?;
        let price = Some(Coin::new(Decimal(lease.rate), "uact"));
        let withdrawn = Some(Coin::new(Decimal(lease.withdrawn), "uact"));
        let notice = match (lease.window, lease.deadline) {
            (0, _) => ReclamationNotice::NotOwed,
            (_, 0) => ReclamationNotice::Owed,
            (_, deadline) => ReclamationNotice::RunsUntil(time(deadline)),
        };
        Some(ChainLease {
            reclamation_reason: String::new(),
            life: LeaseLife::default(),
            id: self.ids[id].with_provider(LeaseId::example().provider().clone()),
            state: lease.state.into(),
            price,
            withdrawn,
            notice,
        })
    }

    /// Drops the reservations that have ended, and checks whether a slot is left for `order`.
    fn room_for(&mut self, order: &OrderId) -> Result<OrderFit, TradeError> {
        self.require_synced()?;
        self.reserved.retain(|order, until| *until > self.chain.time && !self.running.contains_key(order));
        let fits = self.reserved.contains_key(order) || self.reserved.len() + self.running.len() < SLOTS;
        Ok(if fits { Ok(GpuChoices::new()) } else { Err(Rejection::NoRoom("no room".into())) })
    }
}

impl SimulatedWorld {
    pub fn state(&self) -> RefMut<'_, SimulationState> {
        self.0.borrow_mut()
    }

    /// Carries one request or reply, unless it is lost.
    fn transmit(&self) -> Result<(), TradeError> {
        let loss = self.state().loss;
        if self.state().chance(loss) { Err(Rejection::Unavailable("lost".into()).into()) } else { Ok(()) }
    }

    /// Makes a request. Blocks may pass before and after its `work` is done, and it or its reply may be lost.
    pub async fn call<T>(&self, work: impl FnOnce(&mut SimulationState) -> T) -> Result<T, TradeError> {
        pause().await;
        self.state().requests += 1;
        self.transmit()?;
        let answer = work(&mut self.state());
        pause().await;
        self.transmit()?;
        Ok(answer)
    }
}

impl ChainAccess for SimulatedWorld {
    async fn block(&self) -> Result<Block, TradeError> {
        self.call(|state| Block {
            height: state.chain.height + u64::from(state.is_block_ahead),
            time: time(state.chain.time),
        })
        .await
    }

    async fn block_time(&self, _: Block) -> Result<Option<Duration>, TradeError> {
        self.call(|_| Some(Duration::from_secs(BLOCK_SECONDS))).await
    }

    async fn profile(&self) -> Result<ProviderProfile, TradeError> {
        let parameters = MarketParameters {
            min_deposits: [Coin::new(Decimal(model::LEAST_DEPOSIT), "uakt")].into_iter().collect(),
            min_window: Duration::ZERO,
            max_window: Duration::MAX,
        };
        self.call(|_| ProviderProfile { host: Some(String::new()), parameters, ..ProviderProfile::default() }).await
    }

    async fn balances(&self) -> Result<Coins, TradeError> {
        self.call(|state| [Coin::new(Decimal(state.chain.akt), "uakt")].into_iter().collect()).await
    }

    async fn account(&self) -> Result<Account, TradeError> {
        self.call(|state| Account { number: 1, sequence: state.chain.sequence, height: Some(state.chain.height) }).await
    }

    async fn open_orders(&self) -> Result<Listing<Order>, TradeError> {
        self.call(|state| {
            let open = state.chain.orders.iter().filter(|(_, order)| order.state == "open");
            Listing { items: open.filter_map(|(id, _)| state.order(id)).collect(), height: Some(state.chain.height) }
        })
        .await
    }

    async fn order(&self, id: &OrderId) -> Result<Option<Order>, TradeError> {
        self.call(|state| state.order(&id.to_string())).await
    }

    async fn live_bids(&self) -> Result<Vec<Bid>, TradeError> {
        self.call(|state| {
            state
                .chain
                .bids
                .iter()
                .filter(|(_, bid)| model::is_open(bid.state))
                .filter_map(|(id, _)| state.bid(id))
                .collect()
        })
        .await
    }

    async fn bid(&self, order: &OrderId) -> Result<Option<Bid>, TradeError> {
        self.call(|state| state.bid(&order.to_string())).await
    }

    async fn is_lost(&self, order: &OrderId) -> Result<bool, TradeError> {
        self.call(|state| {
            state.chain.rivals.contains(&order.to_string()) || state.chain.orders[&order.to_string()].state == "closed"
        })
        .await
    }

    fn open_leases(&self) -> BTreeMap<LeaseId, ChainLease> {
        self.state().listing.clone().unwrap_or_default()
    }

    fn knows_every_lease(&self) -> bool {
        self.state().listing.is_some()
    }

    async fn lease(&self, id: &LeaseId) -> Result<Option<ChainLease>, TradeError> {
        self.call(|state| state.lease(&id.order().to_string())).await
    }

    async fn escrow(&self, lease: &LeaseId, _: Decimal) -> Result<Option<Escrow>, TradeError> {
        let deployment = model::deployment_of(&lease.to_string());
        let read = |state: &mut SimulationState| {
            let escrow = state.chain.escrows.get(&deployment)?;
            let rates = state.chain.leases_of(&deployment).map(|(_, lease)| Decimal(lease.rate)).collect();
            Some(Escrow {
                settled_at: escrow.settled,
                funds: [Coin::new(Decimal(escrow.funds), "uact")].into_iter().collect(),
                rates,
            })
        };
        self.call(read).await
    }

    async fn simulate(&self, draft: &DraftTransaction) -> Result<ChainVerdict<u64>, TradeError> {
        self.call(|state| state.chain.simulate(&transaction(draft)).map_err(TransactionRefusal::from_log)).await
    }

    fn sign(&self, draft: &DraftTransaction) -> Result<SignedTransaction, TradeError> {
        Ok(self.state().sign(transaction(draft)))
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Result<ChainVerdict<()>, TradeError> {
        self.call(|state| {
            match state.chain.broadcast(state.signed[&signed.hash].clone()) {
                // The code 19 says that the node has it already.
                Ok(()) | Err((19, _)) => Ok(()),
                Err((_, log)) => Err(TransactionRefusal::from_log(log)),
            }
        })
        .await
    }

    async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, TradeError> {
        let read = |state: &mut SimulationState| {
            let model::Receipt { height, gas_used, failure } =
                state.chain.receipts.get(hash).filter(|_| state.has_index).cloned()?;
            Some(Receipt { height, gas_used, failure: failure.map(TransactionRefusal::from_log) })
        };
        self.call(read).await
    }
}

impl MarketWorld for SimulatedWorld {
    fn now(&self) -> Timestamp {
        time(self.state().chain.time)
    }

    fn record(&self) -> Result<MarketSpec, TradeError> {
        Ok(self.state().record.clone())
    }

    async fn edit_record<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Result<T, TradeError> {
        let edit = |state: &mut SimulationState| {
            state.require_synced()?;
            Ok(change(&mut state.record))
        };
        self.call(edit).await?
    }

    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation> {
        let state = self.state();
        Some((state.running.get(&lease.order()).copied().unwrap_or(LeasePresence::Absent), state.synced_since?))
    }

    fn block_of(&self, _: &Address) -> Result<Option<String>, TradeError> {
        Ok(self.state().is_blocking.then(|| "blocked".into()))
    }

    async fn fit(&self, order: &OrderId, _: &GroupSpec) -> Result<OrderFit, TradeError> {
        self.state().room_for(order)
    }

    async fn possible_gpus(&self, _: &Offer) -> Result<PossibleGpus, TradeError> {
        Ok(PossibleGpus::new())
    }

    async fn reserve(&self, order: &Order, lifetime: Duration) -> Result<OrderFit, TradeError> {
        let reserve = |state: &mut SimulationState| {
            let gpus = state.room_for(&order.id)?;
            if gpus.is_ok() {
                state.reserved.insert(order.id.clone(), state.chain.time + lifetime.as_secs());
            }
            Ok(gpus)
        };
        self.call(reserve).await?
    }

    async fn cancel_reservation(&self, order: &OrderId) -> Result<(), TradeError> {
        let cancel = |state: &mut SimulationState| {
            state.require_synced()?;
            state.reserved.remove(order);
            Ok(())
        };
        self.call(cancel).await?
    }

    fn start_price_script(&self, _: &OrderId, _: &Offer) {
        panic!("the simulation prices by scale");
    }

    async fn quotes(&self) -> Vec<Quote> {
        Vec::new()
    }

    fn note(&self, _: OrderDecision) {}
}
