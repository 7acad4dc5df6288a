//! The trader against a model of the chain, with tenants of every habit and faults at every step.

mod model;
mod world;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use model::{Model, ONE, is_open};
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::json;
use world::{SLOTS, Simulated, State, pause, time};

use super::{
    sending::HASTY,
    trader::{Terms, Trader},
};
use crate::{
    LeaseId,
    manifest::money::Decimal,
    record::market::MarketSpec,
    settings::{market::MarketSettings, value::Bidding},
    status::summary::LeasePresence,
};

const BLOCK_SECONDS: u64 = 6;
/// The manifest's, and that of a lease that is not ready, in blocks.
const TIMEOUT: u64 = 50;
const WALLET: u128 = 1_000_000_000 * ONE;
/// For a millicore.
const SCALE: u128 = ONE / 100;

type Process = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Copy)]
enum Deed {
    Choose,
    Send,
    Sicken,
    Leave,
}

struct Run {
    world: Simulated,
    terms: Terms,
    leader: Option<Process>,
    /// A leader that was frozen, and goes on for a while after another has taken over.
    deposed: Option<Process>,
    deeds: BTreeMap<u64, Vec<(String, Deed)>>,
    prices: BTreeMap<String, u128>,
    /// The height at which each lease was last won, or became healthy.
    good_since: BTreeMap<String, u64>,
    /// Closes that crossed a tenant's acceptance or manifest, which the chain gives no way to prevent.
    crossed: usize,
}

fn poll(process: &mut Option<Process>, steps: usize) {
    for _ in 0..steps {
        let _ = process.as_mut().map(|process| process.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    }
}

impl Run {
    fn new(seed: u8) -> Self {
        let mut settings = MarketSettings {
            bidding: Bidding::On,
            withdrawal_period: Duration::from_mins(7),
            ..MarketSettings::default()
        };
        (settings.prices.cpu, settings.fees.max_per_hour) = (Decimal(SCALE), Decimal::whole(100_000_000));
        (settings.close_unhealthy_after, settings.reclamation_window) =
            (Duration::from_mins(5), Duration::from_mins((seed % 2).into()));
        let mut chain = Model::default();
        (chain.height, chain.time, chain.akt) = (1, 1_800_000_000, WALLET);
        let state = State {
            timeouts_start_at: Some(time(chain.time)),
            chain,
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
            loss: 0.0,
            ids: BTreeMap::new(),
            book: MarketSpec::default(),
            listing: None,
            running: BTreeMap::new(),
            reserved: BTreeMap::new(),
            signed: BTreeMap::new(),
            requests: 0,
        };
        let terms = Terms { provider: LeaseId::example().provider().clone(), settings, required: Vec::new() };
        let world = Simulated(Rc::new(RefCell::new(state)));
        Self {
            world,
            terms,
            leader: None,
            deposed: None,
            deeds: BTreeMap::new(),
            prices: BTreeMap::new(),
            good_since: BTreeMap::new(),
            crossed: 0,
        }
    }

    fn start_leader(&mut self) {
        let mut trader = Trader::new(self.world.clone(), self.terms.clone());
        self.leader = Some(Box::pin(async move {
            loop {
                let height = trader.world.state().chain.height;
                trader.round().await;
                while trader.world.state().chain.height == height {
                    pause().await;
                }
            }
        }));
    }

    fn plan(&mut self, id: &str, deed: Deed, within: u64) {
        let mut state = self.world.state();
        let height = state.chain.height + state.random.random_range(1..=within);
        self.deeds.entry(height).or_default().push((id.into(), deed));
    }

    /// Some deployments have two groups, and some orders pay less than our price.
    fn add_order(&mut self) {
        let (number, mut state) = (self.prices.len(), self.world.state());
        let (dseq, gseq) = if number % 5 == 4 { (number, 2) } else { (number + 1, 1) };
        let (id, cpu) =
            (format!("{}/{dseq}/{gseq}/1", LeaseId::example().owner()), state.random.random_range(100..1000_u128));
        let (ceiling, blocks) = (state.random.random_range(2..30_u128), state.random.random_range(5..120_u128));
        let resource = json!({"id": 1, "cpu": {"units": {"val": cpu.to_string()}}, "memory": {"quantity": {"val": "1048576"}}, "gpu": {}, "storage": [], "endpoints": []});
        let spec = json!({"resources": [{"resource": resource, "count": 1, "price": {"denom": "uact", "amount": ceiling.to_string()}}]});
        state.chain.order(&id, spec.to_string(), ceiling * ONE, blocks * cpu * SCALE);
        state.ids.insert(id.clone(), id.parse().unwrap());
        drop(state);
        self.prices.insert(id.clone(), cpu * SCALE);
        self.plan(&id, Deed::Choose, 70);
    }

    fn act(&mut self, id: &str, deed: Deed) {
        let world = self.world.clone();
        let mut state = world.state();
        let (order, has_bid) = (state.ids[id].clone(), state.chain.bids.get(id).is_some_and(|bid| bid.state == "open"));
        let (runs, habit) =
            (state.chain.leases.get(id).is_some_and(|lease| is_open(lease.state)), state.random.random_range(0..10));
        let next = match (deed, habit) {
            (Deed::Choose, 0..5) if has_bid => {
                state.chain.accept(id);
                self.good_since.insert(id.into(), state.chain.height);
                Some((Deed::Send, if habit == 0 { 100 } else { 5 }))
            }
            (Deed::Choose, 0..8) => {
                state.chain.prefer_rival(id, habit == 5);
                None
            }
            (Deed::Choose | Deed::Leave, _) => {
                state.chain.close_order(id);
                None
            }
            (Deed::Send, _) if runs && (state.timeouts_start_at.is_none() || self.leader.is_none()) => {
                Some((Deed::Send, 3))
            }
            (Deed::Send, _) if runs => {
                state.running.insert(order, LeasePresence::Present);
                self.good_since.insert(id.into(), state.chain.height);
                [(Deed::Sicken, 10), (Deed::Leave, 60)].get(habit).copied()
            }
            (Deed::Sicken, _) if runs => {
                let since = time(state.chain.time);
                state.running.insert(order, LeasePresence::UnreadySince(since));
                Some((Deed::Send, 150))
            }
            _ => None,
        };
        drop(state);
        if let Some((deed, within)) = next {
            self.plan(id, deed, within);
        }
    }

    fn disturb(&mut self) {
        let world = self.world.clone();
        let mut state = world.state();
        let now = time(state.chain.time);
        state.timeouts_start_at = if state.timeouts_start_at.is_some() {
            state.timeouts_start_at.filter(|_| !state.chance(0.004))
        } else {
            state.chance(0.1).then_some(now)
        };
        if state.chance(0.02) {
            let (sequence, timeout_height) = (state.chain.next_sequence(), u64::MAX);
            state
                .chain
                .broadcast(model::Transaction {
                    hash: format!("other {now}"),
                    sequence,
                    timeout_height,
                    ..Default::default()
                })
                .ok();
        }
        match (self.leader.is_some(), state.random.random_range(0..100)) {
            (true, 0 | 1) => self.leader = None,
            (true, 2) => self.deposed = self.leader.take(),
            (false, 0..50) => self.start_leader(),
            _ => {}
        }
    }

    fn block(&mut self, has_faults: bool) {
        let world = self.world.clone();
        let (is_full, steps) = {
            let mut state = world.state();
            state.loss = if has_faults { 0.01 } else { 0.0 };
            (has_faults && state.chance(0.15), if has_faults { state.random.random_range(0..300) } else { 300 })
        };
        poll(&mut self.leader, steps);
        if has_faults {
            self.disturb();
        }
        if self.leader.is_some() && world.state().chance(0.2) {
            poll(&mut self.deposed.take(), steps / 8);
        }
        let (height, now) = {
            let chain = &world.state().chain;
            (chain.height + 1, chain.time + BLOCK_SECONDS)
        };
        world.state().chain.next_block(now, is_full);
        self.check();
        for (id, deed) in self.deeds.remove(&height).unwrap_or_default() {
            self.act(&id, deed);
        }
        let state = &mut *world.state();
        if height.is_multiple_of(2) {
            let open = state
                .chain
                .leases
                .iter()
                .filter(|(_, lease)| is_open(lease.state))
                .filter_map(|(id, _)| state.lease(id));
            state.listing = Some(open.map(|lease| (lease.id.clone(), lease)).collect());
            state.running.retain(|order, _| is_open(state.chain.leases[&order.to_string()].state));
        }
    }

    fn check(&mut self) {
        let state = &mut *self.world.state();
        assert_eq!(state.chain.blunders, [""; 0]);
        let sold = state.chain.bids.values().filter(|bid| is_open(bid.state)).count();
        assert!(sold <= SLOTS, "{sold} slots are sold");
        for (id, reason) in std::mem::take(&mut state.chain.closes) {
            let good_for = state.chain.height - self.good_since[&id];
            let is_deserved = match state.running.get(&state.ids[&id]) {
                None => good_for >= TIMEOUT,
                Some(LeasePresence::UnreadySince(since)) => *since <= time(state.chain.time - TIMEOUT * BLOCK_SECONDS),
                Some(_) => false,
            };
            assert!(is_deserved || good_for <= HASTY, "{id} was closed for {reason} after {good_for} good blocks");
            self.crossed += usize::from(!is_deserved);
        }
    }

    /// With no faults, until every lease has run dry.
    fn wind_down(&mut self) {
        self.start_leader();
        let now = time(self.world.state().chain.time);
        self.world.state().timeouts_start_at.get_or_insert(now);
        for _ in 0..5000 {
            self.block(false);
            let state = self.world.state();
            if self.deeds.is_empty()
                && state.book.bids.is_empty()
                && state.book.pending.is_none()
                && state.listing.as_ref().is_some_and(BTreeMap::is_empty)
            {
                return;
            }
        }
        panic!("it does not come to rest: {:?}", self.world.state().book);
    }
}

#[test]
fn ten_thousand_orders_lose_no_money_room_or_lease() {
    let (mut bids, mut leases, mut crossed) = (0, 0, 0);
    for seed in 0..20 {
        let mut run = Run::new(seed);
        while run.prices.len() < 500 {
            run.add_order();
            run.add_order();
            run.block(true);
        }
        run.wind_down();
        let state = run.world.state();
        assert!(
            state.chain.bids.iter().all(|(id, bid)| bid.price == run.prices[id] && !is_open(bid.state)),
            "seed {seed}"
        );
        assert_eq!(state.chain.akt + state.chain.fees, WALLET, "seed {seed}");
        assert!(
            state.reserved.values().all(|until| *until < state.chain.time + 600),
            "seed {seed}: {:?}",
            state.reserved
        );
        (bids, leases, crossed) =
            (bids + state.chain.bids.len(), leases + state.chain.leases.len(), crossed + run.crossed);
    }
    println!("{bids} bids, {leases} leases; {crossed} closes crossed a tenant's move within {HASTY} blocks");
    assert!(bids > 4000 && leases > 1000);
}

#[test]
fn requests_do_not_grow_with_past_bids() {
    let mut run = Run::new(0);
    let mut idle_requests = |orders| {
        for _ in 0..orders {
            run.add_order();
            run.block(false);
        }
        run.wind_down();
        run.world.state().requests = 0;
        (0..100).for_each(|_| run.block(false));
        run.world.state().requests
    };
    let (after_few, after_many) = (idle_requests(5), idle_requests(400));
    assert!(after_many <= after_few + 5, "{after_few} and then {after_many}");
}

#[test]
fn a_round_of_withdrawals_reaches_every_lease_through_faults() {
    let mut run = Run::new(3);
    (run.terms.settings.withdrawal_period, run.terms.settings.manifest_timeout) = (Duration::ZERO, Duration::ZERO);
    run.start_leader();
    for _ in 0..50 {
        run.add_order();
    }
    run.deeds.clear();
    (0..20).for_each(|_| run.block(false));
    {
        let chain = &mut run.world.state().chain;
        chain.escrows.values_mut().for_each(|escrow| escrow.funds = WALLET);
        chain.bids.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| chain.accept(id));
    }
    (0..4).for_each(|_| run.block(false));
    run.world.state().book.obey(crate::market::command::MarketCommand::Withdraw, time(0));
    for _ in 0..300 {
        run.block(true);
        // Another provider settles one of the deployments in this block.
        let state = &mut *run.world.state();
        let victim = state.random.random_range(0..state.chain.escrows.len());
        state.chain.escrows.values_mut().nth(victim).unwrap().settled = state.chain.height;
    }
    let state = run.world.state();
    assert!(state.book.sweep.is_none() && state.chain.leases.len() > 30);
    assert_eq!(state.chain.leases.values().filter(|lease| lease.withdrawn == 0).count(), 0);
}
