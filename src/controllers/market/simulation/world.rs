//! The model and a cluster of equal slots, behind a line that loses requests and replies.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;
use proptest::{prelude::RngExt, test_runner::TestRng};

use super::model::{self, Model, Transaction};
use crate::{
    chain::trading::Verdict,
    controllers::market::world::{Answer, Exchange, World},
    lease::{LeaseId, OrderId},
    manifest::{
        group_spec::GroupSpec,
        money::{Coin, Coins, Decimal},
    },
    market::{
        duties::Sighting,
        facts::{Account, Bid, BidState, Block, Escrow, Lease, Notice, Order, Profile, Receipt},
        message::{Body, Draft, Signed},
        price::Offer,
        report::Decision,
    },
    record::{market::Spec, reservation::Cards},
    status::summary::Presence,
};

pub const SLOTS: usize = 60;

pub struct State {
    pub chain: Model,
    pub random: TestRng,
    /// Of each request, and of each reply.
    pub loss: f64,
    pub ids: BTreeMap<String, OrderId>,
    pub book: Spec,
    /// The follower's.
    pub listing: Option<BTreeMap<LeaseId, Lease>>,
    pub running: BTreeMap<OrderId, Presence>,
    /// With their ends, in Unix seconds.
    pub reserved: BTreeMap<OrderId, u64>,
    /// `None` while the cluster cannot be seen.
    pub sighted: Option<Timestamp>,
    pub signed: BTreeMap<String, Transaction>,
    pub requests: usize,
}

#[derive(Clone)]
pub struct Simulated(pub Rc<RefCell<State>>);

pub fn time(second: u64) -> Timestamp {
    Timestamp::from_second(second.cast_signed()).unwrap()
}

/// Lets blocks pass, and the trader be killed.
pub async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

fn transaction(draft: &Draft) -> Transaction {
    let messages = draft.messages.iter().map(|message| {
        let body = match &message.body {
            Body::Bid { price, deposit, window, .. } => {
                model::Message::Bid { price: price.amount.0, deposit: deposit.amount.0, window: window.as_secs() }
            }
            Body::Close(reason) => model::Message::Close(*reason as i32),
            Body::Reclaim(reason) => model::Message::Reclaim(*reason as i32),
            Body::Withdraw => model::Message::Withdraw,
        };
        (message.id.order().to_string(), body)
    });
    let Draft { sequence, timeout_height, gas, .. } = *draft;
    Transaction {
        hash: String::new(),
        sequence,
        timeout_height,
        gas,
        fee: draft.fee.amount.0,
        messages: messages.collect(),
    }
}

impl State {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn order(&self, id: &str) -> Option<Order> {
        let model::Order { state, height, spec, .. } = self.chain.orders.get(id)?;
        Some(Order {
            id: self.ids[id].clone(),
            is_closed: *state == "closed",
            height: *height,
            spec: spec.clone(),
            least_window: Duration::ZERO,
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
        let (price, deposit) = (Coin::new(Decimal(bid.price), "uact"), Some(Coin::new(Decimal(bid.deposit), "uakt")));
        Some(Bid { order: self.ids[id].clone(), state, height: bid.height, price, deposit })
    }

    pub fn lease(&self, id: &str) -> Option<Lease> {
        let lease = self.chain.leases.get(id)?;
        let [price, withdrawn] = [lease.rate, lease.withdrawn].map(|amount| Some(Coin::new(Decimal(amount), "uact")));
        let notice = match (lease.window, lease.deadline) {
            (0, _) => Notice::NotOwed,
            (_, 0) => Notice::Owed,
            (_, deadline) => Notice::RunsUntil(time(deadline)),
        };
        Some(Lease {
            id: self.ids[id].with(LeaseId::example().provider().clone()),
            state: lease.state.into(),
            price,
            withdrawn,
            notice,
        })
    }

    fn room_for(&mut self, order: &OrderId) -> Answer<Result<Cards, String>> {
        self.sighted.ok_or("blind")?;
        self.reserved.retain(|order, until| *until > self.chain.time && !self.running.contains_key(order));
        let fits = self.reserved.contains_key(order) || self.reserved.len() + self.running.len() < SLOTS;
        Ok(fits.then(Cards::new).ok_or_else(|| "no room".into()))
    }
}

impl Simulated {
    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    async fn call<T>(&self, work: impl FnOnce(&mut State) -> T) -> Answer<T> {
        let arrives = || {
            let loss = self.state().loss;
            (!self.state().chance(loss)).then_some(()).ok_or("lost")
        };
        pause().await;
        self.state().requests += 1;
        arrives()?;
        let answer = work(&mut self.state());
        pause().await;
        arrives()?;
        Ok(answer)
    }
}

impl Exchange for Simulated {
    async fn block(&self) -> Answer<Block> {
        self.call(|s| Block { height: s.chain.height, time: time(s.chain.time) }).await
    }

    async fn profile(&self) -> Answer<Profile> {
        let least_deposits = [Coin::new(Decimal(model::LEAST_DEPOSIT), "uakt")].into_iter().collect();
        self.call(|_| Profile {
            host: Some(String::new()),
            least_deposits,
            windows: (Duration::ZERO, Duration::MAX),
            ..Profile::default()
        })
        .await
    }

    async fn balances(&self) -> Answer<Coins> {
        self.call(|s| [Coin::new(Decimal(s.chain.akt), "uakt")].into_iter().collect()).await
    }

    async fn account(&self) -> Answer<Account> {
        self.call(|s| Account { number: 1, sequence: s.chain.sequence }).await
    }

    async fn open_orders(&self) -> Answer<Vec<Order>> {
        self.call(|s| {
            s.chain.orders.iter().filter(|(_, order)| order.state == "open").filter_map(|(id, _)| s.order(id)).collect()
        })
        .await
    }

    async fn order(&self, id: &OrderId) -> Answer<Option<Order>> {
        self.call(|s| s.order(&id.to_string())).await
    }

    async fn live_bids(&self) -> Answer<Vec<Bid>> {
        self.call(|s| {
            s.chain.bids.iter().filter(|(_, bid)| model::is_open(bid.state)).filter_map(|(id, _)| s.bid(id)).collect()
        })
        .await
    }

    async fn bid(&self, order: &OrderId) -> Answer<Option<Bid>> {
        self.call(|s| s.bid(&order.to_string())).await
    }

    async fn is_lost(&self, order: &OrderId) -> Answer<bool> {
        self.call(|s| {
            s.chain.rivals.contains(&order.to_string()) || s.chain.orders[&order.to_string()].state == "closed"
        })
        .await
    }

    fn open_leases(&self) -> Option<BTreeMap<LeaseId, Lease>> {
        self.state().listing.clone()
    }

    async fn lease(&self, id: &LeaseId) -> Answer<Option<Lease>> {
        self.call(|s| s.lease(&id.order().to_string())).await
    }

    async fn escrow(&self, lease: &LeaseId, _: Decimal) -> Answer<Option<Escrow>> {
        let deployment = model::deployment_of(&lease.to_string());
        let read = |s: &mut State| {
            let (escrow, rate) =
                (s.chain.escrows.get(&deployment)?, s.chain.leases_of(&deployment).map(|(_, lease)| lease.rate).sum());
            Some(Escrow {
                settled: escrow.settled,
                funds: [Coin::new(Decimal(escrow.funds), "uact")].into_iter().collect(),
                rate: Decimal(rate),
            })
        };
        self.call(read).await
    }

    async fn simulate(&self, draft: &Draft) -> Answer<Verdict<u64>> {
        self.call(|s| s.chain.simulate(&transaction(draft))).await
    }

    fn sign(&self, draft: &Draft) -> Answer<Signed> {
        let hash = self.state().signed.len().to_string();
        self.state().signed.insert(hash.clone(), Transaction { hash: hash.clone(), ..transaction(draft) });
        Ok(Signed { hash, bytes: Vec::new() })
    }

    async fn broadcast(&self, signed: &Signed) -> Answer<Verdict<()>> {
        self.call(|s| {
            s.chain
                .broadcast(s.signed[&signed.hash].clone())
                .or_else(|(code, words)| if code == 19 { Ok(()) } else { Err(words) })
        })
        .await
    }

    async fn receipt(&self, hash: &str) -> Answer<Option<Receipt>> {
        self.call(|s| s.chain.receipts.get(hash).cloned().map(|(height, failure)| Receipt { height, failure })).await
    }
}

impl World for Simulated {
    fn now(&self) -> Timestamp {
        time(self.state().chain.time)
    }

    fn book(&self) -> Answer<Spec> {
        Ok(self.state().book.clone())
    }

    async fn edit<T>(&self, change: impl FnOnce(&mut Spec) -> T) -> Answer<T> {
        Ok(self.call(|s| s.sighted.map(|_| change(&mut s.book))).await?.ok_or("blind")?)
    }

    fn sighting(&self, lease: &LeaseId) -> Option<Sighting> {
        let state = self.state();
        Some((state.running.get(&lease.order()).copied().unwrap_or(Presence::Absent), state.sighted?))
    }

    async fn fit(&self, order: &OrderId, _: &GroupSpec) -> Answer<Result<Cards, String>> {
        self.state().room_for(order)
    }

    async fn reserve(&self, order: &Order, lifetime: Duration) -> Answer<Result<Cards, String>> {
        let reserve = |s: &mut State| {
            let cards = s.room_for(&order.id)?;
            s.reserved.extend(cards.is_ok().then(|| (order.id.clone(), s.chain.time + lifetime.as_secs())));
            Ok(cards)
        };
        self.call(reserve).await?
    }

    async fn release(&self, order: &OrderId) -> Answer<()> {
        Ok(self.call(|s| s.sighted.map(|_| _ = s.reserved.remove(order))).await?.ok_or("blind")?)
    }

    fn ask_price(&self, _: &OrderId, _: &Offer) {
        panic!("the simulation prices by scale");
    }

    async fn quotes(&self) -> Vec<(OrderId, Answer<Decimal>)> {
        Vec::new()
    }

    fn note(&self, _: Decision) {}
}
