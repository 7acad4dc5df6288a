//! Follows each of our bids to its end, and keeps its room reserved until then.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    error::TradeError,
    state::{OrderProgress, TrackedBid},
    trader::Trader,
    world::{MarketWorld, ask_all},
};
use crate::{
    base::time::add_duration,
    lease::OrderId,
    market::{
        facts::{Bid, BidState, Block, Order},
        report::BidOutcome,
    },
    record::market::{MarketSpec, PlacedBid},
    resources::amounts::bounded,
    status::summary::LeasePresence,
};

/// A bid whose order is still listed is asked about this often, as someone else may have closed it.
const RECHECK_PERIOD: Duration = Duration::from_mins(1);
/// How often all our bids are listed from the chain.
const LISTING_PERIOD: Duration = Duration::from_mins(30);
/// How soon a listing that has failed is tried again. It must not cost each round the time of a slow node.
const LISTING_RETRY: Duration = Duration::from_mins(3);
/// How long the room of a bid that the chain has shown is reserved.
const RESERVATION_LIFETIME: Duration = Duration::from_hours(24);
/// How often such a reservation is renewed.
const RENEWAL_PERIOD: Duration = Duration::from_hours(1);
/// A node may be this many blocks behind the one that gave the height.
const MAX_LAG_BLOCKS: i64 = 25;

impl<W: MarketWorld> Trader<W> {
    /// Finds the bids that the market record lacks: another daemon's, or all if it was deleted.
    pub(super) async fn find_bids(&mut self, block: Block) -> Result<(), TradeError> {
        if self.world.now() < self.next_bid_listing {
            return Ok(());
        }
        self.next_bid_listing = add_duration(self.world.now(), LISTING_RETRY);
        let bids = self.world.live_bids().await?;
        self.accounts.deposits =
            bids.iter().filter_map(|bid| Some((bid.order.clone(), bid.deposit.clone()?))).collect();
        for bid in bids {
            if bid.state == BidState::Open {
                self.take_over(bid, block).await?;
            }
        }
        self.next_bid_listing = add_duration(self.world.now(), LISTING_PERIOD);
        Ok(())
    }

    /// Accepts a bid that was found on chain as ours. If it is open, it goes into the market record to be followed.
    pub(super) async fn take_over(&mut self, bid: Bid, block: Block) -> Result<(), TradeError> {
        if bid.state == BidState::Open {
            let age = self.age_of(bid.height, block);
            let placed = PlacedBid {
                price: bid.price.clone(),
                deposit: bid.deposit.unwrap_or_else(|| self.terms.settings.deposit.clone()),
                since: Time(self.world.now().checked_sub(age).unwrap_or_default()),
                by_height: bounded(block.height),
                won_at: None,
            };
            let add_if_missing = |record: &mut MarketSpec| {
                record.bids.entry(bid.order.clone()).or_insert(placed);
            };
            self.world.edit_record(add_if_missing).await?;
        }
        let reason = "this provider has bid on it, and the chain allows one bid";
        self.note(&bid.order, BidOutcome::Bid, reason, Some(&bid.price));
        self.progress.insert(bid.order, OrderProgress::Done);
        Ok(())
    }

    /// Asks the chain about the bids that may have changed, and keeps the room of all. It goes through every bid
    /// whatever fails, and gives the first error.
    pub(super) async fn follow_bids(&mut self, block: Block) -> Result<(), TradeError> {
        let record = self.world.record()?;
        self.tracked_bids.retain(|order, _| record.bids.contains_key(order));
        let due: Vec<(&OrderId, &PlacedBid)> =
            record.bids.iter().filter(|(order, _)| self.needs_check(order)).collect();
        let answers = ask_all(due.iter().map(|(order, _)| self.world.bid(order)).collect()).await;
        let mut outcome = Ok(());
        for ((order, placed), answer) in due.into_iter().zip(answers) {
            let result = match answer {
                Ok(Some(bid)) => self.follow_shown_bid(order, placed, &bid).await,
                Ok(None) => self.follow_missing_bid(order, placed, block).await,
                Err(error) => Err(error),
            };
            outcome = outcome.and(result);
        }
        for order in self.world.record()?.bids.keys() {
            let result = self.keep_room(order).await;
            outcome = outcome.and(result);
        }
        outcome
    }

    /// Whether the chain is to be asked about our bid on `order` in this round.
    fn needs_check(&self, order: &OrderId) -> bool {
        let Some(TrackedBid { state: Some(state), checked_at, .. }) = self.tracked_bids.get(order) else { return true };
        let may_have_changed = *state != BidState::Active && !self.orders.contains_key(order);
        may_have_changed || self.is_due(*checked_at, RECHECK_PERIOD)
    }

    /// What is known of our bid on `order`, which at first is nothing.
    pub(super) fn tracked_bid(&mut self, order: &OrderId) -> &mut TrackedBid {
        self.tracked_bids.entry(order.clone()).or_default()
    }

    /// Deals with a bid that the node does not know. It is forgotten only if it was never seen and can no longer land.
    async fn follow_missing_bid(&self, order: &OrderId, placed: &PlacedBid, block: Block) -> Result<(), TradeError> {
        let was_shown = self.tracked_bids.get(order).is_some_and(|tracked| tracked.checked_at.is_some());
        if was_shown || placed.won_at.is_some() {
            return Err(TradeError::BidMissing { order: order.clone() });
        }
        if bounded(block.height) > placed.by_height.saturating_add(MAX_LAG_BLOCKS) {
            self.forget_bid(order).await?;
        }
        Ok(())
    }

    /// Acts on the state in which the chain shows a bid.
    async fn follow_shown_bid(&mut self, order: &OrderId, placed: &PlacedBid, bid: &Bid) -> Result<(), TradeError> {
        let now = self.world.now();
        let tracked = self.tracked_bid(order);
        let has_changed = tracked.state != Some(bid.state);
        let was_lost = tracked.is_lost;
        tracked.state = Some(bid.state);
        tracked.checked_at = Some(now);
        self.progress.insert(order.clone(), OrderProgress::Done);

        let was_won = placed.won_at.is_some();
        let price = Some(&bid.price);
        match bid.state {
            BidState::Open => {
                if has_changed && !was_won {
                    self.note(order, BidOutcome::Bid, "the bid is open", price);
                }
                if !was_lost && !self.orders.contains_key(order) {
                    let is_lost = self.world.is_lost(order).await?;
                    self.tracked_bid(order).is_lost = is_lost;
                }
            }
            BidState::Active if was_won => {}
            BidState::Active => {
                self.world.edit_record(|record| mark_won(record, order, Time(now))).await?;
                self.accounts.deposits.insert(order.clone(), placed.deposit.clone());
                self.note(order, BidOutcome::Won, "its tenant took our bid", price);
            }
            BidState::Lost | BidState::Closed => {
                self.forget_bid(order).await?;
                if bid.state == BidState::Lost || was_lost {
                    self.note(order, BidOutcome::Lost, "its tenant did not take our bid", price);
                } else if was_won {
                    self.note(order, BidOutcome::Closed, "the lease ended before a manifest came", price);
                } else {
                    self.note(order, BidOutcome::Closed, "the bid timed out or was closed", price);
                }
            }
        }
        Ok(())
    }

    /// Frees a bid's room, and then takes it out of the market record: with the entry gone, nothing would free the
    /// room.
    async fn forget_bid(&self, order: &OrderId) -> Result<(), TradeError> {
        self.world.cancel_reservation(order).await?;
        self.world.edit_record(|record| record.bids.remove(order)).await?;
        Ok(())
    }

    /// Renews a bid's reservation when that is due, until its lease is in the cluster.
    async fn keep_room(&mut self, order: &OrderId) -> Result<(), TradeError> {
        let TrackedBid { state, renew_at, .. } = *self.tracked_bid(order);
        let observation = self.world.observation(&order.with_provider(self.terms.provider.clone()));
        if observation.is_some_and(|(presence, _)| presence != LeasePresence::Absent) {
            // The lease has its own allocation.
            if state == Some(BidState::Active) {
                self.forget_bid(order).await?;
            }
            return Ok(());
        }
        if state.is_some() && self.world.now() >= renew_at {
            let found = self.find_order(order).await?;
            let has_room = self.world.reserve(&found, RESERVATION_LIFETIME).await?.is_ok();
            let next_renewal = add_duration(self.world.now(), RENEWAL_PERIOD);
            let tracked = self.tracked_bid(order);
            tracked.has_no_room = !has_room;
            if has_room {
                tracked.renew_at = next_renewal;
            }
        }
        Ok(())
    }

    /// Finds an order among the open ones, or else on chain.
    async fn find_order(&self, order: &OrderId) -> Result<Order, TradeError> {
        match self.orders.get(order) {
            Some(listed) => Ok(listed.clone()),
            None => self.world.order(order).await?.ok_or_else(|| TradeError::OrderMissing { order: order.clone() }),
        }
    }
}

/// Writes into the market record that a bid has won, unless it says so already.
fn mark_won(record: &mut MarketSpec, order: &OrderId, now: Time) {
    if let Some(placed) = record.bids.get_mut(order)
        && placed.won_at.is_none()
    {
        placed.won_at = Some(now);
        record.wins = record.wins.saturating_add(1);
    }
}
