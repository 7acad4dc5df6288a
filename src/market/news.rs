//! What a node announces as it happens. An event only says where to look: all that is acted on is then read by REST.

use std::collections::{BTreeMap, BTreeSet};

use crate::lease::{LeaseId, OrderId};

/// The events may be this many blocks behind the REST API and still count as up to date.
const MAX_LAG_BLOCKS: u64 = 2;

/// One announcement.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MarketEvent {
    /// The block with this height has been run. Its other events come just before or after this one.
    Block(u64),
    OrderOpened(OrderId),
    OrderClosed(OrderId),
    LeaseCreated(LeaseId),
    /// The lease's provider has given notice.
    ReclamationStarted(LeaseId),
    LeaseClosed(LeaseId),
    /// Some events were missed.
    Gap,
}

/// What has been heard about orders, and not acted on yet.
#[derive(Default)]
pub(crate) struct OrderNews {
    /// The first and the latest of the blocks that have been heard without a gap.
    heard: Option<(u64, u64)>,
    /// The new orders, each with the height at which it was first asked for.
    pub opened: BTreeMap<OrderId, Option<u64>>,
    /// The orders that take no more bids.
    pub ended: BTreeSet<OrderId>,
}

impl OrderNews {
    pub fn hear(&mut self, event: &MarketEvent) {
        match event {
            MarketEvent::Block(height) => self.heard = Some((self.heard.map_or(*height, |(first, _)| first), *height)),
            MarketEvent::OrderOpened(order) => {
                self.opened.entry(order.clone()).or_default();
            }
            MarketEvent::OrderClosed(order) => self.end(order.clone()),
            MarketEvent::LeaseCreated(lease) | MarketEvent::LeaseClosed(lease) => self.end(lease.order()),
            MarketEvent::ReclamationStarted(_) => {}
            MarketEvent::Gap => self.heard = None,
        }
    }

    fn end(&mut self, order: OrderId) {
        self.opened.remove(&order);
        self.ended.insert(order);
    }

    /// Whether the events tell all that has happened from a listing at `listed_at` up to the block at `height`.
    pub fn covers(&self, listed_at: u64, height: u64) -> bool {
        self.heard.is_some_and(|(first, latest)| {
            first <= listed_at.saturating_add(1) && height <= latest.saturating_add(MAX_LAG_BLOCKS)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_replace_listings_only_without_a_gap_or_a_lag() {
        let mut news = OrderNews::default();
        assert!(!news.covers(10, 10));
        for height in 12..=20 {
            news.hear(&MarketEvent::Block(height));
        }
        assert_eq!([news.covers(11, 22), news.covers(10, 20), news.covers(11, 23)], [true, false, false]);
        news.hear(&MarketEvent::Gap);
        news.hear(&MarketEvent::Block(25));
        assert_eq!([news.covers(20, 25), news.covers(24, 25)], [false, true]);
    }
}
