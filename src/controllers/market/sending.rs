//! Sends one transaction: simulates it, reserves room for its bids, stores it in the market record, and broadcasts it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    error::{MessageFailure, NoBid, TradeError},
    gathering::DueMessages,
    state::{FundsState, OrderProgress},
    trader::Trader,
    world::MarketWorld,
};
use crate::{
    lease::OrderId,
    market::{
        facts::Block,
        gas::{self, GasNeed},
        message::{DraftTransaction, Message, MessageBody},
        refusal::TransactionRefusal,
        report::BidOutcome,
    },
    record::market::{MarketSpec, PendingTransaction, PlacedBid, WithdrawalRound},
    resources::amounts::bounded,
};

/// How long a bid's room is reserved until the chain shows the bid. It is short, to free the room of one that a crash
/// kept from being stored.
const FIRST_RESERVATION_LIFETIME: Duration = Duration::from_mins(10);

/// A transaction that is being put together.
struct Assembly {
    draft: DraftTransaction,
    /// The withdrawals of the round through all leases that the draft began with, in their order.
    routine: Vec<Message>,
    /// The orders for which room may have been reserved.
    reserved: BTreeSet<OrderId>,
}

impl Assembly {
    fn bid_count(&self) -> usize {
        self.draft.messages.iter().filter(|message| message.is_bid()).count()
    }

    fn has_routine_withdrawal(&self) -> bool {
        self.routine.iter().any(|message| self.draft.messages.contains(message))
    }

    /// How far the draft takes the round of withdrawals: up to the first one that it has lost.
    fn round_progress(&self) -> Option<WithdrawalRound> {
        let last = self.routine.iter().take_while(|message| self.draft.messages.contains(message)).last()?;
        Some(WithdrawalRound { after: Some(last.id.clone()) })
    }

    /// Keeps the first half of the messages, which may be none.
    fn halve(&mut self) {
        self.draft.messages.truncate(self.draft.messages.len() / 2);
    }
}

impl<W: MarketWorld> Trader<W> {
    /// Sends what is due in one transaction, unless another is pending.
    pub(super) async fn send(&mut self, block: Block, may_bid: bool) -> Result<(), TradeError> {
        let record = self.world.record()?;
        let now = self.world.now();
        if record.pending.is_some() || self.outbox.is_paused(now) {
            return Ok(());
        }
        let DueMessages { messages, routine, timeout_height } = self.gather(&record, block, may_bid).await?;
        if messages.is_empty() {
            return Ok(());
        }

        let account = self.world.account().await?;
        let draft = DraftTransaction::new(messages, account, timeout_height, &self.terms.settings.fees);
        let mut assembly = Assembly { draft, routine, reserved: BTreeSet::new() };
        let mut outcome = self.trim(&mut assembly, &record).await;
        if outcome.is_ok() && !assembly.draft.messages.is_empty() {
            outcome = self.store_and_broadcast(&assembly.draft, assembly.round_progress(), block).await;
        }

        let stored_bids = self.world.record()?.bids;
        // After an error no room is freed, as the market record may still turn out to have the bid.
        outcome?;
        for order in &assembly.reserved {
            if !stored_bids.contains_key(order) {
                self.world.cancel_reservation(order).await?;
            }
        }
        Ok(())
    }

    /// Drops messages until the chain, the budget and the room allow the rest, and sets the sequence and the fee.
    async fn trim(&mut self, assembly: &mut Assembly, record: &MarketSpec) -> Result<(), TradeError> {
        let mut has_corrected_sequence = false;
        while !assembly.draft.messages.is_empty() {
            assembly.draft.fee = gas::simulation_fee(&self.terms.settings.fees);
            match self.world.simulate(&assembly.draft).await? {
                Ok(gas_used) => {
                    if self.pay_and_reserve(assembly, gas_used, record).await? {
                        break;
                    }
                }
                Err(refusal) => match refusal.expected_sequence {
                    Some(_) if has_corrected_sequence => return Err(TradeError::KeyInUse(refusal)),
                    Some(sequence) => {
                        assembly.draft.sequence = sequence;
                        has_corrected_sequence = true;
                    }
                    None => self.drop_refused(assembly, refusal),
                },
            }
        }
        Ok(())
    }

    /// Drops the message that a simulation has refused. If it is not known which, half of them go.
    fn drop_refused(&mut self, assembly: &mut Assembly, refusal: TransactionRefusal) {
        let count = assembly.draft.messages.len();
        let index = match refusal.message_index {
            Some(index) if index < count => index,
            _ if count == 1 => 0,
            _ => return assembly.halve(),
        };
        let refused = assembly.draft.messages.remove(index);
        self.back_off(&refused.summary(), MessageFailure::Refused(refusal));
    }

    /// Sets the fee of a draft that has passed its simulation, and reserves its bids' room. Gives whether it is ready.
    /// If it is not, it has lost messages and must be simulated again.
    async fn pay_and_reserve(
        &mut self,
        assembly: &mut Assembly,
        gas_used: u64,
        record: &MarketSpec,
    ) -> Result<bool, TradeError> {
        let draft = &mut assembly.draft;
        let need = GasNeed {
            simulated: gas_used,
            messages: draft.messages.len(),
            possible_overdrafts: draft
                .messages
                .iter()
                .filter(|message| self.may_overdraw(message, draft.timeout_height))
                .count(),
            used_by_last_attempt: self.outbox.gas_used_by_last_attempt,
        };
        (draft.gas, draft.fee) = gas::limit_and_fee(need, &self.terms.settings.fees);
        let budget = self.budget(record, self.world.now());
        let allowed = budget.check(assembly.bid_count(), assembly.has_routine_withdrawal(), assembly.draft.fee.amount);
        if let Err(problem) = allowed {
            assembly.halve();
            self.problems.push(format!("some messages wait, as {problem}"));
            return Ok(false);
        }
        self.reserve_all(assembly).await
    }

    /// Whether a message settles an account whose funds lasted at its simulation, and may not by `timeout_height`.
    fn may_overdraw(&self, message: &Message, timeout_height: u64) -> bool {
        let funds = self.accounts.funds.get(&message.id.order().deployment());
        message.summary().settles()
            && funds.is_some_and(|funds| funds.state == FundsState::Lasting && funds.overdrawn_at <= timeout_height)
    }

    /// Reserves room for each bid, and drops those that get none, or other GPUs than they were priced for. Gives
    /// whether all were kept.
    async fn reserve_all(&mut self, assembly: &mut Assembly) -> Result<bool, TradeError> {
        let Assembly { draft, reserved, .. } = assembly;
        let count = draft.messages.len();
        let bids: Vec<_> = draft.messages.iter().filter(|message| message.is_bid()).map(Message::summary).collect();
        for bid in bids {
            let id = bid.id.order();
            let (Some(order), Some(OrderProgress::Priced(priced))) = (self.orders.get(&id), self.progress.get(&id))
            else {
                return Err(TradeError::PriceMissing { order: id });
            };
            reserved.insert(id.clone());
            match self.world.reserve(order, FIRST_RESERVATION_LIFETIME).await? {
                Ok(gpus) if gpus == priced.offer.gpus => continue,
                Ok(_) => {
                    self.progress.remove(&id);
                }
                Err(shortfall) => self.decline(&id, &NoBid::NoRoom(shortfall)),
            }
            draft.messages.retain(|message| message.summary() != bid);
        }
        Ok(draft.messages.len() == count)
    }

    /// Signs a draft and stores it as the pending transaction. It is broadcast only if it was stored.
    async fn store_and_broadcast(
        &mut self,
        draft: &DraftTransaction,
        sweep: Option<WithdrawalRound>,
        block: Block,
    ) -> Result<(), TradeError> {
        let signed = self.world.sign(draft)?;
        let now = self.world.now();
        let bids = placed_bids(draft, now);
        let pending = PendingTransaction {
            hash: signed.hash.clone(),
            sequence: bounded(draft.sequence),
            timeout_height: bounded(draft.timeout_height),
            acts: draft.messages.iter().map(Message::summary).collect(),
            fee: draft.fee.amount,
            gas: Some(bounded(draft.gas)),
            signed_at: Some(bounded(block.height)),
            sweep,
        };
        // This write is also the fence against a leader that does not know yet that it is deposed.
        let is_stored = self.world.edit_record(|record| store_pending(record, pending, &bids, now)).await?;
        if !is_stored {
            return Ok(());
        }
        for (order, placed) in &bids {
            self.note(order, BidOutcome::Bid, "the bid is sent", Some(&placed.price));
        }
        match self.world.broadcast(&signed).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(refusal)) => {
                self.outbox.note_refused_transaction(&refusal, now);
                self.world.edit_record(|record| record.drop_pending(&signed.hash)).await
            }
            Err(error) => {
                self.outbox.unanswered = Some(signed);
                Err(error)
            }
        }
    }
}

/// The market record's entries for the bids in a draft.
fn placed_bids(draft: &DraftTransaction, now: Timestamp) -> Vec<(OrderId, PlacedBid)> {
    let mut bids = Vec::new();
    for message in &draft.messages {
        if let MessageBody::Bid { price, deposit, .. } = &message.body {
            let placed = PlacedBid {
                price: price.clone(),
                deposit: deposit.clone(),
                since: Time(now),
                by_height: bounded(draft.timeout_height),
                won_at: None,
            };
            bids.push((message.id.order(), placed));
        }
    }
    bids
}

/// Writes a transaction into the market record with its fee and its bids, and gives whether it did. It does not if
/// another is pending, or if it has bids and bidding has been paused.
fn store_pending(
    record: &mut MarketSpec,
    pending: PendingTransaction,
    bids: &[(OrderId, PlacedBid)],
    now: Timestamp,
) -> bool {
    if record.pending.is_some() || (record.paused && !bids.is_empty()) {
        return false;
    }
    record.spend(pending.fee, pending.sweep.is_some(), now);
    record.bids.extend(bids.iter().cloned());
    record.pending = Some(pending);
    true
}
