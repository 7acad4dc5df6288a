//! From an open order to a price, or to the reason why there is none.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use super::{
    trader::Trader,
    world::{Answer, World, ask_all},
};
use crate::{
    base::time::later,
    capacity::reservation,
    lease::OrderId,
    manifest::money::{Coin, Decimal},
    market::{
        facts::{Block, Order},
        price::Offer,
        report::BidOutcome,
    },
    settings::value::{Bidding, Strategy},
};

/// Of one round. The newest go first, so a backlog delays no new order.
const MAX_JUDGED: usize = 100;
pub(super) const AFTER_NO_ROOM: Duration = Duration::from_secs(30);

pub(super) enum Stance {
    /// Until this time, or else until the provider's record changes.
    Declined(Option<Timestamp>),
    Pricing(Offer),
    Priced(Offer, Coin, Timestamp),
    /// We have bid, and the chain allows no second bid.
    Done,
}

impl<W: World> Trader<W> {
    pub(super) async fn list_orders(&mut self, block: Block) -> Answer<()> {
        if block.height != self.listed_at {
            self.orders = self.world.open_orders().await?.into_iter().map(|order| (order.id.clone(), order)).collect();
            self.stances.retain(|order, _| self.orders.contains_key(order));
            self.listed_at = block.height;
        }
        Ok(())
    }

    pub(super) fn decline(&mut self, order: &OrderId, reason: String, pause: Option<Duration>) {
        self.note(order, BidOutcome::Declined, reason, None);
        self.stances.insert(order.clone(), Stance::Declined(pause.map(|pause| later(self.world.now(), pause))));
    }

    pub(super) async fn judge_orders(&mut self, block: Block) -> Answer<()> {
        let (book, now, is_on) = (self.world.book()?, self.world.now(), self.terms.settings.bidding == Bidding::On);
        // An order that was never judged comes before all that are due again.
        let rank = |order: &Order| match self.stances.get(&order.id) {
            _ if is_on && book.bids.contains_key(&order.id) => None,
            None => Some((Timestamp::MIN, Reverse(order.height))),
            Some(Stance::Declined(Some(until))) if *until <= now => Some((*until, Reverse(order.height))),
            Some(_) => None,
        };
        let mut due: Vec<_> = self.orders.values().filter_map(|order| Some((rank(order)?, order))).collect();
        due.sort_by_key(|(rank, _)| *rank);
        let scripts = self.stances.values().filter(|stance| matches!(stance, Stance::Pricing(_))).count();
        let max = match self.terms.settings.prices.strategy {
            Strategy::Scale => MAX_JUDGED,
            // A queue of old orders would keep a new one from the script.
            Strategy::Script => self.terms.settings.prices.max_scripts.saturating_sub(scripts),
        };
        let due: Vec<Order> = due.into_iter().take(max).map(|(_, order)| order.clone()).collect();

        let mut offers = Vec::new();
        for order in due {
            if let Some(offer) = self.offer(&order).await? {
                offers.push((order.id, offer));
            }
        }
        // A dry run prices an order although the provider that it is compared with has bid.
        let earlier =
            ask_all(offers.iter().map(async |(id, _)| if is_on { self.world.bid(id).await } else { Ok(None) })).await;
        for ((id, offer), earlier) in offers.into_iter().zip(earlier) {
            match self.noting(earlier) {
                Some(Some(bid)) => self.take_over(bid, block).await?,
                Some(None) if self.terms.settings.prices.strategy == Strategy::Scale => {
                    let amount = offer.by_scale(&self.terms.settings.prices);
                    self.price(&id, offer, amount);
                }
                Some(None) => {
                    self.world.ask_price(&id, &offer);
                    self.stances.insert(id, Stance::Pricing(offer));
                }
                None => {}
            }
        }
        for (id, amount) in self.world.quotes().await {
            if let Some(Stance::Pricing(offer)) = self.stances.get(&id) {
                self.price(&id, offer.clone(), amount);
            }
        }
        Ok(())
    }

    async fn offer(&mut self, order: &Order) -> Answer<Option<Offer>> {
        let spec = reservation::group_spec(&order.spec).map_err(|refusal| format!("its group is not valid: {refusal}"));
        let (offer, pause) = match spec.and_then(|spec| self.rules().check(order, &spec).map(|()| spec)) {
            Ok(spec) => match self.world.fit(&order.id, &spec).await? {
                Ok(gpus) => (Offer::new(spec, gpus), None),
                Err(shortfall) => (Err(shortfall), Some(AFTER_NO_ROOM)),
            },
            Err(reason) => (Err(reason), None),
        };
        Ok(offer.map_err(|reason| self.decline(&order.id, reason, pause)).ok())
    }

    fn price(&mut self, order: &OrderId, offer: Offer, amount: Answer<Decimal>) {
        match amount.and_then(|amount| offer.at(amount)) {
            Ok(price) => {
                let next = if self.terms.settings.bidding == Bidding::On {
                    "the bid waits its turn"
                } else {
                    "a dry run sends nothing"
                };
                self.note(
                    order,
                    BidOutcome::Priced,
                    format!("it fits and pays up to {}; {next}", offer.ceiling),
                    Some(&price),
                );
                self.stances.insert(order.clone(), Stance::Priced(offer, price, self.world.now()));
            }
            Err(reason) => self.decline(order, reason, None),
        }
    }
}
