//! Gathers the messages that are due for the next transaction: closes, withdrawals and new bids.

use std::{cmp::Reverse, collections::BTreeSet, mem, time::Duration};

use jiff::Timestamp;

use super::{
    error::TradeError,
    state::{FundsState, OrderProgress, PricedOffer},
    trader::Trader,
    world::{MarketWorld, ask_all},
};
use crate::{
    base::time::has_passed,
    lease::{DeploymentId, LeaseId, OrderId},
    manifest::money::Decimal,
    market::{
        duties,
        facts::{BidState, Block, ChainLease, Order},
        message::{CloseReason, Message, MessageBody, VALID_BLOCKS, timeout_height},
    },
    record::market::{MarketSpec, PlacedBid},
};

/// How many bids one transaction makes, how many bids it closes, and how many leases it ends.
const MAX_MESSAGES_OF_A_KIND: usize = 8;
/// How many withdrawals one transaction makes.
const MAX_WITHDRAWALS: usize = 16;
/// The number of blocks for which a transaction is valid if it has a close whose reason could pass: a tenant may take
/// the bid, or send its manifest.
pub(super) const HASTY_VALID_BLOCKS: u64 = 2;
/// How long a price may wait for its transaction before the order is judged again.
const PRICE_LIFETIME: Duration = Duration::from_mins(5);

/// What the next transaction should carry.
pub(super) struct DueMessages {
    /// All the messages. The last are left out first if there must be fewer.
    pub messages: Vec<Message>,
    /// The withdrawals among them that belong to the round through all leases, in its order.
    pub routine: Vec<Message>,
    /// The last block that they may be in.
    pub timeout_height: u64,
}

/// A message that closes a bid, or closes a lease or gives its tenant notice.
struct DueClose {
    message: Message,
    /// Whether the tenant could still remove the reason for it.
    reason_may_pass: bool,
}

/// The withdrawals that are due.
#[derive(Default)]
struct DueWithdrawals {
    /// The withdrawals from deployments whose funds have run out.
    urgent: Vec<Message>,
    /// The next withdrawals of the round through all leases.
    routine: Vec<Message>,
    /// Whether that round has no lease left.
    is_round_over: bool,
}

fn withdrawal(id: &LeaseId) -> Message {
    Message { id: id.clone(), body: MessageBody::Withdraw }
}

impl<W: MarketWorld> Trader<W> {
    /// Gathers what is due, and ends the round of withdrawals if it has been through all leases.
    ///
    /// `block` was read before the last look at what will be closed, so a timeout that counts from it bounds the age of
    /// that look.
    pub(super) async fn gather(
        &mut self,
        record: &MarketSpec,
        block: Block,
        may_bid: bool,
    ) -> Result<DueMessages, TradeError> {
        let now = self.world.now();
        self.outbox.forget_old(block, now);
        let mut closes = self.leases_to_end(record, block).await;
        closes.extend(self.bids_to_close(record).await);
        // A deployment must not be settled twice in a block.
        let mut settled = BTreeSet::new();
        closes.retain(|close| settled.insert(close.message.id.order().deployment()));

        let DueWithdrawals { urgent, mut routine, is_round_over } = self.withdrawals(record, block, settled);
        if is_round_over && record.sweep.is_some() {
            self.end_withdrawal_round(record).await?;
        }
        if let Err(problem) = self.budget(record, now).check(0, !routine.is_empty(), Decimal::ZERO) {
            self.problems.push(format!("withdrawals wait, as {problem}"));
            routine.clear();
        }
        let bids = if may_bid && !record.paused { self.new_bids(record) } else { Vec::new() };

        // A close whose reason may pass has a short timeout, which the other messages must not share. So such closes get a
        // transaction of their own, and when others are due too, the two kinds take turns.
        let (hasty, certain): (Vec<_>, Vec<_>) = closes.into_iter().partition(|close| close.reason_may_pass);
        let mut messages: Vec<Message> = certain.into_iter().map(|close| close.message).collect();
        messages.extend(urgent);
        messages.extend(bids);
        messages.extend_from_slice(&routine);
        let have_waited = mem::replace(&mut self.outbox.hasty_closes_have_waited, !hasty.is_empty());
        if !hasty.is_empty() && (have_waited || messages.is_empty()) {
            self.outbox.hasty_closes_have_waited = false;
            let messages = hasty.into_iter().map(|close| close.message).collect();
            let timeout_height = block.height.saturating_add(HASTY_VALID_BLOCKS);
            return Ok(DueMessages { messages, routine: Vec::new(), timeout_height });
        }
        Ok(DueMessages { messages, routine, timeout_height: timeout_height(block, VALID_BLOCKS, self.block_time, now) })
    }

    /// The closes and notices of the leases that should end.
    async fn leases_to_end(&mut self, record: &MarketSpec, block: Block) -> Vec<DueClose> {
        let leases = self.world.open_leases();
        let now = self.world.now();
        // The listing may be old, so each is decided again from what the chain and the cluster say now.
        let confirm = async |id: &LeaseId| {
            let lease = self.world.lease(id).await?;
            Ok(lease.and_then(|lease| self.step_to_end(&lease, record, block, now)))
        };
        let due = leases.values().filter(|lease| self.step_to_end(lease, record, block, now).is_some());
        let lookups = due.take(MAX_MESSAGES_OF_A_KIND).map(|lease| confirm(&lease.id)).collect();
        let answers = ask_all(lookups).await;
        self.confirmed_closes(answers)
    }

    /// The next message in ending a lease, if it should end and the message may be sent now.
    fn step_to_end(&self, lease: &ChainLease, record: &MarketSpec, block: Block, now: Timestamp) -> Option<DueClose> {
        let observation = self.world.observation(&lease.id);
        let observation = observation.map(|(presence, since)| (presence, since.max(self.last_chain_outage)));
        let reason = duties::reason_to_end(lease, observation, record, &self.terms.settings, now)?;
        let message = Message { id: lease.id.clone(), body: duties::next_step_to_end(lease, reason, block)? };
        if !self.outbox.may_send(&message.summary(), block, now) {
            return None;
        }
        Some(DueClose { message, reason_may_pass: reason != CloseReason::Decommission })
    }

    /// The closes of the open bids that have lost, have no room or have timed out.
    async fn bids_to_close(&mut self, record: &MarketSpec) -> Vec<DueClose> {
        let now = self.world.now();
        let due = record.open_bids().filter_map(|(order, placed)| self.close_of_bid(order, placed, now));
        let lookups = due.take(MAX_MESSAGES_OF_A_KIND).map(|close| self.if_bid_is_still_open(close)).collect();
        let answers = ask_all(lookups).await;
        self.confirmed_closes(answers)
    }

    /// The close of an open bid, if that is due and may be sent now.
    fn close_of_bid(&self, order: &OrderId, placed: &PlacedBid, now: Timestamp) -> Option<DueClose> {
        let tracked = self.tracked_bids.get(order).filter(|tracked| tracked.state == Some(BidState::Open))?;
        let has_timed_out = has_passed(placed.since.0, self.terms.settings.bid_timeout, now);
        let is_blocked = self.world.block_of(order.owner()).is_ok_and(|block| block.is_some());
        let is_due = tracked.is_lost || tracked.has_no_room || has_timed_out || is_blocked;
        let id = order.with_provider(self.terms.provider.clone());
        let message = Message { id, body: MessageBody::Close(CloseReason::Unspecified) };
        if !is_due || self.outbox.is_backing_off(&message.summary(), now) {
            return None;
        }
        Some(DueClose { message, reason_may_pass: !tracked.is_lost })
    }

    /// Looks once more at a bid that can still win, since the same message would close its lease.
    async fn if_bid_is_still_open(&self, close: DueClose) -> Result<Option<DueClose>, TradeError> {
        if close.reason_may_pass {
            let bid = self.world.bid(&close.message.id.order()).await?;
            if bid.is_none_or(|bid| bid.state != BidState::Open) {
                return Ok(None);
            }
        }
        Ok(Some(close))
    }

    /// Keeps the closes that a second look has confirmed, and reports the looks that have failed.
    fn confirmed_closes(&mut self, answers: Vec<Result<Option<DueClose>, TradeError>>) -> Vec<DueClose> {
        let mut closes = Vec::new();
        for answer in answers {
            if let Some(Some(close)) = self.ok_or_report(answer) {
                closes.push(close);
            }
        }
        closes
    }

    /// The withdrawals that are due: one at most from each deployment, and none from those that are `settled` already.
    fn withdrawals(&self, record: &MarketSpec, block: Block, mut settled: BTreeSet<DeploymentId>) -> DueWithdrawals {
        let mut due = DueWithdrawals::default();
        let leases = self.world.open_leases();
        let now = self.world.now();
        let may_send = |message: &Message, settled: &BTreeSet<DeploymentId>| {
            self.outbox.may_send(&message.summary(), block, now) && !settled.contains(&message.id.order().deployment())
        };

        for message in leases.keys().filter(|id| self.has_run_dry(id)).map(withdrawal) {
            if due.urgent.len() < MAX_WITHDRAWALS && may_send(&message, &settled) {
                settled.insert(message.id.order().deployment());
                due.urgent.push(message);
            }
        }

        // The round goes by the order of ids, so it would pass a lease that is not known yet.
        if !self.world.knows_every_lease() {
            return due;
        }
        let is_left_in_round =
            |id: &LeaseId| record.sweep.as_ref().is_some_and(|sweep| sweep.after.as_ref() < Some(id));
        let left = leases.keys().filter(|id| is_left_in_round(id)).map(withdrawal);
        let mut left = left.filter(|message| !self.outbox.is_hopeless(&message.summary())).peekable();
        due.is_round_over = left.peek().is_none();
        for message in left.take(MAX_WITHDRAWALS - due.urgent.len()) {
            // They go in order, so one that must wait holds up the rest.
            if !may_send(&message, &settled) {
                break;
            }
            settled.insert(message.id.order().deployment());
            due.routine.push(message);
        }
        due
    }

    fn has_run_dry(&self, lease: &LeaseId) -> bool {
        self.accounts.funds.get(&lease.order().deployment()).is_some_and(|funds| funds.state == FundsState::RunOut)
    }

    /// Ends the round of withdrawals that `record` has, unless another has begun since it was read.
    async fn end_withdrawal_round(&self, record: &MarketSpec) -> Result<(), TradeError> {
        let end = |stored: &mut MarketSpec| {
            if stored.withdrawn_at == record.withdrawn_at {
                stored.sweep = None;
            }
        };
        self.world.edit_record(end).await
    }

    /// The bids on the newest priced orders, as many as the budget allows. An order whose price is too old gets none,
    /// and is judged again.
    fn new_bids(&mut self, record: &MarketSpec) -> Vec<Message> {
        let now = self.world.now();
        let mut priced = Vec::new();
        for (id, progress) in &self.progress {
            if let OrderProgress::Priced(offer) = progress
                && let Some(order) = self.orders.get(id)
            {
                priced.push((order, offer));
            }
        }
        priced.sort_by_key(|(order, _)| Reverse(order.height));
        priced.truncate(MAX_MESSAGES_OF_A_KIND);
        while !priced.is_empty()
            && let Err(problem) = self.budget(record, now).check(priced.len(), false, Decimal::ZERO)
        {
            priced.pop();
            if priced.is_empty() {
                self.problems.push(format!("no bid is made, as {problem}"));
            }
        }

        let mut bids = Vec::new();
        let mut outdated = Vec::new();
        for (order, offer) in priced {
            if has_passed(offer.priced_at, PRICE_LIFETIME, now) {
                outdated.push(order.id.clone());
            } else {
                bids.push(self.bid_on(order, offer));
            }
        }
        self.progress.retain(|order, _| !outdated.contains(order));
        bids
    }

    fn bid_on(&self, order: &Order, priced: &PricedOffer) -> Message {
        let body = MessageBody::Bid {
            price: priced.price.clone(),
            deposit: self.terms.settings.deposit.clone(),
            units: priced.offer.units(),
            window: self.terms.settings.reclamation_window,
        };
        Message { id: order.id.with_provider(self.terms.provider.clone()), body }
    }
}
