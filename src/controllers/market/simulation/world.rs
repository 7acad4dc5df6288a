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
        duties::LeaseObservation,
        facts::{Account, Bid, BidState, Block, ChainLease, Escrow, Order, Profile, Receipt, ReclamationNotice},
        message::{Body, Draft, SignedTransaction},
        price::Offer,
        report::Decision,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
    status::summary::LeasePresence,
};

pub const SLOTS: usize = 60;

pub struct State {
    pub chain: Model,
    pub random: TestRng,
    /// Of each request, and of each reply.
    pub loss: f64,
    pub ids: BTreeMap<String, OrderId>,
    pub book: MarketSpec,
    /// The follower's.
    pub listing: Option<BTreeMap<LeaseId, ChainLease>>,
    pub running: BTreeMap<OrderId, LeasePresence>,
    /// With their ends, in Unix seconds.
    pub reserved: BTreeMap<OrderId, u64>,
    /// `None` while the cluster cannot be seen.
    pub timeouts_start_at: Option<Timestamp>,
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

    pub fn lease(&self, id: &str) -> Option<ChainLease> {
        let lease = self.chain.leases.get(id)?;
        let [price, withdrawn] = [lease.rate, lease.withdrawn].map(|amount| Some(Coin::new(Decimal(amount), "uact")));
        let notice = match (lease.window, lease.deadline) {
            (0, _) => ReclamationNotice::NotOwed,
            (_, 0) => ReclamationNotice::Owed,
            (_, deadline) => ReclamationNotice::RunsUntil(time(deadline)),
        };
        Some(ChainLease {
            id: self.ids[id].with(LeaseId::example().provider().clone()),
            state: lease.state.into(),
            price,
            withdrawn,
            notice,
        })
    }

    fn room_for(&mut self, order: &OrderId) -> Answer<Result<GpuChoices, String>> {
        self.timeouts_start_at.ok_or("blind")?;
        self.reserved.retain(|order, until| *until > self.chain.time && !self.running.contains_key(order));
        let fits = self.reserved.contains_key(order) || self.reserved.len() + self.running.len() < SLOTS;
        Ok(fits.then(GpuChoices::new).ok_or_else(|| "no room".into()))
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

    fn open_leases(&self) -> Option<BTreeMap<LeaseId, ChainLease>> {
        self.state().listing.clone()
    }

    async fn lease(&self, id: &LeaseId) -> Answer<Option<ChainLease>> {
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

    fn sign(&self, draft: &Draft) -> Answer<SignedTransaction> {
        let hash = self.state().signed.len().to_string();
        self.state().signed.insert(hash.clone(), Transaction { hash: hash.clone(), ..transaction(draft) });
        Ok(SignedTransaction { hash, bytes: Vec::new() })
    }

    async fn broadcast(&self, signed: &SignedTransaction) -> Answer<Verdict<()>> {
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

    fn book(&self) -> Answer<MarketSpec> {
        Ok(self.state().book.clone())
    }

    async fn edit<T>(&self, change: impl FnOnce(&mut MarketSpec) -> T) -> Answer<T> {
        Ok(self.call(|s| s.timeouts_start_at.map(|_| change(&mut s.book))).await?.ok_or("blind")?)
    }

    fn observation(&self, lease: &LeaseId) -> Option<LeaseObservation> {
        let state = self.state();
        Some((state.running.get(&lease.order()).copied().unwrap_or(LeasePresence::Absent), state.timeouts_start_at?))
    }

    async fn fit(&self, order: &OrderId, _: &GroupSpec) -> Answer<Result<GpuChoices, String>> {
        self.state().room_for(order)
    }

    async fn reserve(&self, order: &Order, lifetime: Duration) -> Answer<Result<GpuChoices, String>> {
        let reserve = |s: &mut State| {
            let gpus = s.room_for(&order.id)?;
            s.reserved.extend(gpus.is_ok().then(|| (order.id.clone(), s.chain.time + lifetime.as_secs())));
            Ok(gpus)
        };
        self.call(reserve).await?
    }

    async fn release(&self, order: &OrderId) -> Answer<()> {
        Ok(self.call(|s| s.timeouts_start_at.map(|_| _ = s.reserved.remove(order))).await?.ok_or("blind")?)
    }

    fn ask_price(&self, _: &OrderId, _: &Offer) {
        panic!("the simulation prices by scale");
    }

    async fn quotes(&self) -> Vec<(OrderId, Answer<Decimal>)> {
        Vec::new()
    }

    fn note(&self, _: Decision) {}
}
