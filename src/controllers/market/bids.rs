//! Follows each of our bids to its end, and keeps its room until then.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    orders::Stance,
    trader::Trader,
    world::{Answer, World, ask_all},
};
use crate::{
    base::time::{has_passed, later},
    lease::OrderId,
    market::{
        facts::{Bid, BidState, Block},
        message::{Body, CloseReason, Message},
        report::BidOutcome,
    },
    record::market::{MarketSpec, PlacedBid},
    resources::amounts::bounded,
    status::summary::LeasePresence,
};

/// A bid whose order is still listed is asked about this often, as someone else may have closed it.
const RECHECK: Duration = Duration::from_mins(1);
const LISTING: Duration = Duration::from_mins(30);
const RESERVATION: Duration = Duration::from_hours(24);
const RENEWAL: Duration = Duration::from_hours(1);
const BLOCK_TIME: Duration = Duration::from_secs(6);
/// A node may be this many blocks behind the one that gave the height.
const LAG: i64 = 25;

#[derive(Default)]
pub(super) struct Watch {
    /// `None` until the chain has shown the bid.
    pub state: Option<BidState>,
    checked: Option<Timestamp>,
    /// When its reservation is to be renewed.
    renewal: Timestamp,
    is_lost: bool,
    has_no_room: bool,
}

impl<W: World> Trader<W> {
    /// Finds the bids that the record lacks: another daemon's, or all if it was deleted.
    pub(super) async fn find_bids(&mut self, block: Block) -> Answer<()> {
        if self.world.now() >= self.next_bid_listing {
            // It is slow on a node, and a failure must not cost each round its time.
            self.next_bid_listing = later(self.world.now(), LISTING / 10);
            let bids = self.world.live_bids().await?;
            self.accounts.deposits =
                bids.iter().filter_map(|bid| Some((bid.order.clone(), bid.deposit.clone()?))).collect();
            for bid in bids.into_iter().filter(|bid| bid.state == BidState::Open) {
                self.take_over(bid, block).await?;
            }
            self.next_bid_listing = later(self.world.now(), LISTING);
        }
        Ok(())
    }

    pub(super) async fn take_over(&mut self, bid: Bid, block: Block) -> Answer<()> {
        if bid.state == BidState::Open {
            let age = BLOCK_TIME.saturating_mul(block.height.saturating_sub(bid.height).try_into().unwrap_or(u32::MAX));
            let placed = PlacedBid {
                price: bid.price.clone(),
                deposit: bid.deposit.unwrap_or_else(|| self.terms.settings.deposit.clone()),
                since: Time(self.world.now().checked_sub(age).unwrap_or_default()),
                by_height: bounded(block.height),
                won_at: None,
            };
            self.world.edit(|book| _ = book.bids.entry(bid.order.clone()).or_insert(placed)).await?;
        }
        self.note(
            &bid.order,
            BidOutcome::Bid,
            "this provider has bid on it, and the chain allows one bid",
            Some(&bid.price),
        );
        self.stances.insert(bid.order, Stance::Done);
        Ok(())
    }

    pub(super) async fn follow_bids(&mut self, block: Block) -> Answer<()> {
        let book = self.world.book()?;
        self.watches.retain(|order, _| book.bids.contains_key(order));
        let is_due = |order: &&OrderId| {
            self.watches.get(*order).is_none_or(|watch| {
                let may_have_moved = watch.state != Some(BidState::Active) && !self.orders.contains_key(*order);
                watch.state.is_none() || may_have_moved || self.is_due(watch.checked, RECHECK)
            })
        };
        let due: Vec<&OrderId> = book.bids.keys().filter(is_due).collect();
        let answers = ask_all(due.iter().map(async |order| (*order, self.world.bid(order).await))).await;
        let mut outcome = Ok(());
        for (order, answer) in answers {
            outcome = outcome.and(async { self.learn(order, answer?, &book, block).await }.await);
        }
        for order in self.world.book()?.bids.keys() {
            outcome = outcome.and(self.keep_room(order).await);
        }
        outcome
    }

    async fn learn(&mut self, order: &OrderId, bid: Option<Bid>, book: &MarketSpec, block: Block) -> Answer<()> {
        let (Some(placed), now) = (book.bids.get(order), self.world.now()) else { return Ok(()) };
        let Some(bid) = bid else {
            if placed.won_at.is_some() || self.watches.get(order).is_some_and(|watch| watch.checked.is_some()) {
                return Err(format!(
                    "the node no longer shows our bid on {order}, so no new bid is made; give chain-rest a node that has \
                     it, or delete it from spec.bids of the Market `market`"
                ));
            }
            let never_landed = bounded(block.height) > placed.by_height.saturating_add(LAG);
            return if never_landed { self.forget(order).await } else { Ok(()) };
        };
        let watch = self.watches.entry(order.clone()).or_default();
        let (is_news, is_lost, price) = (watch.state != Some(bid.state), watch.is_lost, Some(&bid.price));
        (watch.state, watch.checked) = (Some(bid.state), Some(now));
        self.stances.insert(order.clone(), Stance::Done);
        match bid.state {
            BidState::Open if is_news && placed.won_at.is_none() => {
                self.note(order, BidOutcome::Bid, "the bid is open", price);
            }
            BidState::Active if placed.won_at.is_none() => {
                let win = |book: &mut MarketSpec| {
                    if let Some(placed) = book.bids.get_mut(order).filter(|placed| placed.won_at.is_none()) {
                        (placed.won_at, book.wins) = (Some(Time(now)), book.wins.saturating_add(1));
                    }
                };
                self.world.edit(win).await?;
                self.accounts.deposits.insert(order.clone(), placed.deposit.clone());
                self.note(order, BidOutcome::Won, "its tenant took our bid", price);
            }
            BidState::Open | BidState::Active => {}
            ended => {
                self.forget(order).await?;
                match (ended == BidState::Lost || is_lost, &placed.won_at) {
                    (true, _) => self.note(order, BidOutcome::Lost, "its tenant did not take our bid", price),
                    (_, Some(_)) => {
                        self.note(order, BidOutcome::Closed, "the lease ended before a manifest came", price)
                    }
                    _ => self.note(order, BidOutcome::Closed, "the bid timed out or was closed", price),
                }
            }
        }
        if bid.state == BidState::Open && !is_lost && !self.orders.contains_key(order) {
            self.watches.entry(order.clone()).or_default().is_lost = self.world.is_lost(order).await?;
        }
        Ok(())
    }

    /// The room first: with the entry gone, nothing would free it.
    async fn forget(&self, order: &OrderId) -> Answer<()> {
        self.world.release(order).await?;
        self.world.edit(|book| drop(book.bids.remove(order))).await
    }

    async fn keep_room(&mut self, order: &OrderId) -> Answer<()> {
        let watch = self.watches.entry(order.clone()).or_default();
        let (state, renewal) = (watch.state, watch.renewal);
        let observation = self.world.observation(&order.with(self.terms.provider.clone()));
        if observation.is_some_and(|(presence, _)| presence != LeasePresence::Absent) {
            // The lease holds its own room now.
            return if state == Some(BidState::Active) { self.forget(order).await } else { Ok(()) };
        }
        if state.is_some() && self.world.now() >= renewal {
            let found = match self.orders.get(order) {
                Some(listed) => listed.clone(),
                None => self
                    .world
                    .order(order)
                    .await?
                    .ok_or_else(|| format!("the chain does not show the order {order}"))?,
            };
            let has_no_room = self.world.reserve(&found, RESERVATION).await?.is_err();
            let watch = self.watches.entry(order.clone()).or_default();
            (watch.renewal, watch.has_no_room) =
                (if has_no_room { renewal } else { later(self.world.now(), RENEWAL) }, has_no_room);
        }
        Ok(())
    }

    /// The closes of up to `max` bids, each with whether its tenant could still take it.
    pub(super) async fn bids_to_close(&mut self, book: &MarketSpec, max: usize) -> Vec<(Message, bool)> {
        let (now, timeout) = (self.world.now(), self.terms.settings.bid_timeout);
        let due = book.open_bids().filter_map(|(order, placed)| {
            let watch = self.watches.get(order).filter(|watch| watch.state == Some(BidState::Open))?;
            let close =
                Message { id: order.with(self.terms.provider.clone()), body: Body::Close(CloseReason::Unspecified) };
            let is_due = watch.is_lost || watch.has_no_room || has_passed(placed.since.0, timeout, now);
            (is_due && !self.outbox.is_resting(&close.act(), now)).then_some((close, !watch.is_lost))
        });
        // The same message closes a lease, so a bid that can still win is looked at once more.
        let still_open = async |(close, can_win): (Message, bool)| {
            let is_open =
                !can_win || self.world.bid(&close.id.order()).await?.is_some_and(|bid| bid.state == BidState::Open);
            Ok(is_open.then_some((close, can_win)))
        };
        let answers = ask_all(due.take(max).map(still_open)).await;
        answers.into_iter().filter_map(|answer| self.noting(answer)?).collect()
    }
}
