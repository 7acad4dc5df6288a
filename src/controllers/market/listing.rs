//! Keeps the open orders up to date: by events while they come, and by listings otherwise and as a check.

use std::{mem, time::Duration};

use super::{
    error::TradeError,
    state::OrderProgress,
    trader::Trader,
    world::{MarketWorld, ask_all},
};
use crate::{
    lease::OrderId,
    market::{
        facts::{Block, Listing},
        news::MarketEvent,
    },
};

/// How often the orders are listed although events come.
const CHECK_PERIOD: Duration = Duration::from_mins(1);
/// The most new orders that are asked for one by one. For more, one listing is cheaper.
const MAX_LOOKUPS: usize = 16;
/// The number of blocks for which a new order is asked for while the REST API, perhaps another node's, lacks it.
const MAX_LOOKUP_BLOCKS: u64 = 5;

impl<W: MarketWorld> Trader<W> {
    /// Notes an event, and gives whether it is worth a round at once.
    pub fn hear(&mut self, event: &MarketEvent) -> bool {
        self.listing.news.hear(event);
        match event {
            MarketEvent::OrderOpened(_) => true,
            MarketEvent::OrderClosed(order) => self.tracked_bids.contains_key(order),
            MarketEvent::LeaseCreated(lease) => self.tracked_bids.contains_key(&lease.order()),
            MarketEvent::Block(_) => self.waits_for_a_block(),
            MarketEvent::ReclamationStarted(_) | MarketEvent::LeaseClosed(_) | MarketEvent::Gap => false,
        }
    }

    /// Whether a transaction is in flight, or an order is on its way to a bid.
    fn waits_for_a_block(&self) -> bool {
        let record = self.world.record().unwrap_or_default();
        let is_on_its_way = |progress: &OrderProgress| match progress {
            OrderProgress::Pricing(_) => true,
            OrderProgress::Priced(_) => self.is_sending() && !record.paused,
            OrderProgress::Declined { .. } | OrderProgress::Done => false,
        };
        // An order with no progress is still to be judged.
        let has_waiting_order = self.orders.keys().any(|order| self.progress.get(order).is_none_or(is_on_its_way));
        record.pending.is_some() || !self.listing.news.opened.is_empty() || has_waiting_order
    }

    /// Brings the open orders up to `block`. What events have said is used even if a listing fails.
    pub(super) async fn update_orders(&mut self, block: Block) -> Result<(), TradeError> {
        let listed = if self.is_listing_due(block) { self.list_orders(block).await } else { Ok(()) };
        let looked_up = self.look_up_new_orders(block).await;
        for order in mem::take(&mut self.listing.news.ended) {
            self.orders.remove(&order);
        }
        self.progress.retain(|order, _| self.orders.contains_key(order));
        listed.and(looked_up)
    }

    fn is_listing_due(&self, block: Block) -> bool {
        let news = &self.listing.news;
        if news.covers(self.listing.height, block.height) && news.opened.len() <= MAX_LOOKUPS {
            self.is_due(self.listing.at, CHECK_PERIOD)
        } else {
            block.height > self.listing.height || self.is_due(self.listing.at, CHECK_PERIOD)
        }
    }

    async fn list_orders(&mut self, block: Block) -> Result<(), TradeError> {
        // While events come, a listing that fails is not tried again until the next check.
        self.listing.at = Some(self.world.now());
        let Listing { items, height } = self.world.open_orders().await?;
        let height = height.unwrap_or(block.height);
        // An order that an event has brought may be newer than the listing.
        self.orders.retain(|_, order| order.height > height);
        self.orders.extend(items.into_iter().map(|order| (order.id.clone(), order)));
        self.listing.height = height;
        Ok(())
    }

    /// Reads the orders that events have announced, and that are not known yet.
    async fn look_up_new_orders(&mut self, block: Block) -> Result<(), TradeError> {
        self.listing.news.opened.retain(|order, first_asked_at| {
            let last_height = first_asked_at.get_or_insert(block.height).saturating_add(MAX_LOOKUP_BLOCKS);
            !self.orders.contains_key(order) && block.height <= last_height
        });
        let announced: Vec<OrderId> = self.listing.news.opened.keys().take(MAX_LOOKUPS).cloned().collect();
        for answer in ask_all(announced.iter().map(|order| self.world.order(order)).collect()).await {
            let Some(order) = answer? else { continue };
            self.listing.news.opened.remove(&order.id);
            if !order.is_closed {
                self.orders.insert(order.id.clone(), order);
            }
        }
        Ok(())
    }
}
