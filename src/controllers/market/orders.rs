//! Takes each open order to a price, or to the reason why it gets no bid.
//!
//! An order must pass [`crate::market::rules`] and fit in the cluster. It is then priced by [`crate::market::price`].

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    error::{NoBid, TradeError},
    state::{OrderProgress, PricedOffer},
    trader::Trader,
    world::{MarketWorld, ask_all},
};
use crate::{
    capacity::reservation,
    lease::OrderId,
    manifest::{group_spec::GroupSpec, money::Decimal},
    market::{
        facts::{Bid, Block, Order},
        price::Offer,
        report::BidOutcome,
    },
    record::market::MarketSpec,
    settings::value::PriceStrategy,
};

/// How many orders one round judges. The newest go first, so a backlog delays no new order.
const MAX_JUDGED_PER_ROUND: usize = 100;
/// How many price scripts may run for each core. Akash's stock script takes about a second of one, and mostly computes.
const SCRIPTS_PER_CORE: usize = 2;

impl<W: MarketWorld> Trader<W> {
    /// Declines or prices the orders that are due, and collects the answers of the price script.
    pub(super) async fn judge_orders(&mut self, block: Block) -> Result<(), TradeError> {
        let record = self.world.record()?;
        let mut offers = Vec::new();
        let room = self.room_for_pricing();
        for order in self.orders_to_judge(&record) {
            if offers.len() >= room {
                break;
            }
            match self.offer_for(&order, block).await? {
                Ok(offer) => offers.push((order.id, offer)),
                Err(reason) => self.decline(&order.id, &reason),
            }
        }

        let earlier_bids = ask_all(offers.iter().map(|(order, _)| self.earlier_bid(order)).collect()).await;
        for ((order, offer), earlier_bid) in offers.into_iter().zip(earlier_bids) {
            match earlier_bid {
                Ok(Some(bid)) => self.take_over(bid, block).await?,
                Ok(None) => self.start_pricing(order, offer),
                Err(error) => self.problems.push(error.to_string()),
            }
        }

        for (order, amount) in self.world.quotes().await {
            if let Some(OrderProgress::Pricing(offer)) = self.progress.get(&order) {
                self.finish_pricing(&order, offer.clone(), amount.map_err(NoBid::from));
            }
        }
        Ok(())
    }

    /// The orders that this round judges: those that have been due longest, and among them the newest.
    fn orders_to_judge(&self, record: &MarketSpec) -> Vec<Order> {
        let now = self.world.now();
        let mut due = Vec::new();
        for order in self.orders.values() {
            if self.is_sending() && record.bids.contains_key(&order.id) {
                continue;
            }
            let due_since = match self.progress.get(&order.id) {
                // An order that was never judged comes before all that are due again.
                None => Timestamp::MIN,
                Some(OrderProgress::Declined { retry_at: Some(retry_at) }) if *retry_at <= now => *retry_at,
                Some(_) => continue,
            };
            due.push((due_since, order));
        }
        due.sort_by_key(|(due_since, order)| (*due_since, Reverse(order.height)));
        due.into_iter().take(MAX_JUDGED_PER_ROUND).map(|(_, order)| order.clone()).collect()
    }

    /// How many more orders may be priced now. With a script, a queue of old orders would keep a new one waiting.
    fn room_for_pricing(&self) -> usize {
        let prices = &self.terms.settings.prices;
        if prices.strategy != PriceStrategy::Script {
            return MAX_JUDGED_PER_ROUND;
        }
        let running = self.progress.values().filter(|progress| matches!(progress, OrderProgress::Pricing(_)));
        prices.max_scripts.min(self.terms.cores * SCRIPTS_PER_CORE).saturating_sub(running.count())
    }

    /// What we would offer for an order that passes the rules and fits, or why it gets no bid.
    async fn offer_for(&self, order: &Order, block: Block) -> Result<Result<Offer, NoBid>, TradeError> {
        let spec = match self.checked_group(order, block) {
            Ok(spec) => spec,
            Err(reason) => return Ok(Err(reason)),
        };
        if let Some(notice) = self.world.block_of(order.id.owner())? {
            return Ok(Err(NoBid::Blocked(notice)));
        }
        let mut offer = match self.world.fit(&order.id, &spec).await? {
            Ok(gpus) => Offer::new(spec, gpus).map_err(NoBid::from),
            Err(shortfall) => Err(NoBid::NoRoom(shortfall)),
        };
        if let Ok(offer) = &mut offer
            && offer.spec.units.iter().any(|unit| unit.resource.gpu.units > 0)
        {
            offer.possible_gpus = self.world.possible_gpus(offer).await?;
        }
        Ok(offer)
    }

    /// Reads an order's group, and checks it against the rules. The chain keeps an abandoned order open for ever.
    fn checked_group(&self, order: &Order, block: Block) -> Result<GroupSpec, NoBid> {
        let limit = self.terms.settings.max_order_age;
        if !limit.is_zero() && self.age_of(order.height, block) > limit {
            return Err(NoBid::TooOld { limit });
        }
        let spec = reservation::group_spec(&order.spec).map_err(NoBid::InvalidGroup)?;
        self.rules().check(order, &spec)?;
        Ok(spec)
    }

    /// The bid that this provider has on an order already. A dry run does not look: it prices an order although the
    /// provider that it is compared with has bid.
    async fn earlier_bid(&self, order: &OrderId) -> Result<Option<Bid>, TradeError> {
        if self.is_sending() { self.world.bid(order).await } else { Ok(None) }
    }

    /// Prices an offer at once, or starts the price script for it.
    fn start_pricing(&mut self, order: OrderId, offer: Offer) {
        let prices = &self.terms.settings.prices;
        match prices.strategy {
            PriceStrategy::Scale => {
                let amount = offer.price_by_scale(prices).map_err(NoBid::from);
                self.finish_pricing(&order, offer, amount);
            }
            PriceStrategy::RandomRange => {
                let amount = offer.price_in_range(fastrand::u16(..));
                self.finish_pricing(&order, offer, Ok(amount));
            }
            PriceStrategy::Script => {
                self.world.start_price_script(&order, &offer);
                self.progress.insert(order, OrderProgress::Pricing(offer));
            }
        }
    }

    /// Queues a bid at this `amount` if the order can take it, and otherwise declines the order.
    fn finish_pricing(&mut self, order: &OrderId, offer: Offer, amount: Result<Decimal, NoBid>) {
        match amount.and_then(|amount| Ok(offer.checked_price(amount)?)) {
            Ok(price) => {
                let next = if self.is_sending() { "the bid waits its turn" } else { "a dry run sends nothing" };
                let reason = format!("it fits and pays up to {}; {next}", offer.ceiling);
                self.note(order, BidOutcome::Priced, reason, Some(&price));
                let priced = PricedOffer { offer, price, priced_at: self.world.now() };
                self.progress.insert(order.clone(), OrderProgress::Priced(priced));
            }
            Err(reason) => self.decline(order, &reason),
        }
    }
}
