//! The trader against a model of the chain, with tenants of every habit and faults at every step.

mod model;
mod scenarios;
mod transfers;
mod world;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    mem,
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
use world::{BLOCK_SECONDS, SLOTS, SimulatedWorld, SimulationState, pause, time};

use super::{
    gathering::HASTY_VALID_BLOCKS,
    trader::{BidConfig, Trader},
};
use crate::{
    LeaseId,
    manifest::money::Decimal,
    market::news::MarketEvent,
    record::market::MarketSpec,
    settings::{market::MarketSettings, value::Bidding},
    status::summary::LeasePresence,
};

/// How long a manifest may take to come, and a lease may be unready.
const TIMEOUT_BLOCKS: u64 = 50;
/// What the provider's wallet starts with.
const WALLET: u128 = 1_000_000_000 * ONE;
/// The price of a millicore.
const SCALE: u128 = ONE / 100;

/// A daemon that leads. It runs only while it is polled, and dropping it kills it.
type Process = Pin<Box<dyn Future<Output = ()>>>;

/// What a tenant does next about an order or its lease.
#[derive(Clone, Copy)]
enum TenantMove {
    /// Takes our bid or a rival's, or closes the order.
    Choose,
    /// Sends a manifest that works.
    Send,
    /// Lets the lease become unready.
    Sicken,
    /// Closes the lease.
    Leave,
}

/// One simulated history, from one seed.
struct MarketRun {
    world: SimulatedWorld,
    terms: BidConfig,
    leader: Option<Process>,
    /// A leader that was frozen, and goes on for a while after another has taken over.
    deposed: Option<Process>,
    /// An operator's commands, which use the same key.
    operator: Option<Process>,
    /// Whether the node's events reach the leader, if its RPC is configured at all.
    is_subscribed: Option<bool>,
    /// The tenants' coming moves, by height.
    moves: BTreeMap<u64, Vec<(String, TenantMove)>>,
    /// The least that a new order pays. Our prices are below 10.
    min_ceiling: u128,
    /// The price that each order should get.
    prices: BTreeMap<String, u128>,
    /// The height at which each lease was last won, or became healthy.
    good_since: BTreeMap<String, u64>,
    /// How many closes crossed a tenant's acceptance or manifest, which the chain gives no way to prevent.
    crossed: usize,
}

/// Lets a process run through this many pauses, if there is one.
fn poll(process: &mut Option<Process>, steps: usize) {
    let Some(process) = process else { return };
    for _ in 0..steps {
        let _ = process.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
}

impl MarketRun {
    fn new(seed: u8) -> Self {
        let mut settings = MarketSettings {
            bidding: Bidding::On,
            withdrawal_period: Duration::from_mins(7),
            close_unhealthy_after: Duration::from_mins(5),
            reclamation_window: Duration::from_mins((seed % 2).into()),
            ..MarketSettings::default()
        };
        settings.prices.cpu = Decimal(SCALE);
        settings.fees.max_per_hour = Decimal::whole(100_000_000);
        // With this limit a withdrawal passes, and one that ends its lease does not.
        settings.fees.gas = (seed % 3 == 2).then_some(200_000);
        let chain = Model { height: 1, time: 1_800_000_000, akt: WALLET, ..Model::default() };
        let state = SimulationState {
            synced_since: Some(time(chain.time)),
            chain,
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
            loss: 0.0,
            ids: BTreeMap::new(),
            record: MarketSpec::default(),
            listing: None,
            is_blocking: false,
            has_index: seed % 5 != 4,
            is_block_ahead: false,
            events: Vec::new(),
            running: BTreeMap::new(),
            reserved: BTreeMap::new(),
            signed: BTreeMap::new(),
            requests: 0,
        };
        let terms = BidConfig {
            provider: LeaseId::example().provider().clone(),
            settings,
            required_attributes: Vec::new(),
            cores: 1,
        };
        let world = SimulatedWorld(Rc::new(RefCell::new(state)));
        Self {
            world,
            terms,
            leader: None,
            deposed: None,
            operator: None,
            is_subscribed: (seed % 4 >= 2).then_some(true),
            moves: BTreeMap::new(),
            min_ceiling: 2,
            prices: BTreeMap::new(),
            good_since: BTreeMap::new(),
            crossed: 0,
        }
    }

    /// Starts a new trader, which takes one round for each block.
    fn start_leader(&mut self) {
        let mut trader = Trader::new(self.world.clone(), self.terms.clone());
        self.world.state().events.clear();
        self.leader = Some(Box::pin(async move {
            loop {
                let height = trader.world.state().chain.height;
                let events = mem::take(&mut trader.world.state().events);
                for event in &events {
                    trader.hear(event);
                }
                trader.round().await;
                while trader.world.state().chain.height == height {
                    pause().await;
                }
            }
        }));
    }

    /// Plans a tenant's move for one of the next `within` blocks.
    fn plan(&mut self, id: &str, tenant_move: TenantMove, within: u64) {
        let mut state = self.world.state();
        let height = state.chain.height + state.random.random_range(1..=within);
        self.moves.entry(height).or_default().push((id.into(), tenant_move));
    }

    /// Puts a new order on chain. Some deployments have two groups, and some orders pay less than our price or are
    /// full.
    fn add_order(&mut self) {
        let number = self.prices.len();
        let mut state = self.world.state();
        let (dseq, gseq) = if number % 5 == 4 { (number, 2) } else { (number + 1, 1) };
        let id = format!("{}/{dseq}/{gseq}/1", LeaseId::example().owner());
        let cpu = state.random.random_range(100..1000_u128);
        let ceiling = state.random.random_range(self.min_ceiling..30);
        let blocks = state.random.random_range(5..120_u128);
        let resource = json!({
            "id": 1, "cpu": {"units": {"val": cpu.to_string()}}, "memory": {"quantity": {"val": "1048576"}},
            "gpu": {}, "storage": [], "endpoints": [],
        });
        let price = json!({"denom": "uact", "amount": ceiling.to_string()});
        let spec = json!({"resources": [{"resource": resource, "count": 1, "price": price}]});
        state.chain.order(&id, spec.to_string(), ceiling * ONE, blocks * cpu * SCALE);
        state.chain.orders.get_mut(&id).unwrap().is_full = number % 25 == 24;
        state.ids.insert(id.clone(), id.parse().unwrap());
        drop(state);
        self.prices.insert(id.clone(), cpu * SCALE);
        self.plan(&id, TenantMove::Choose, 70);
    }

    /// Makes a tenant's move, by a habit that is drawn at random, and plans the next.
    fn act(&mut self, id: &str, tenant_move: TenantMove) {
        let world = self.world.clone();
        let mut state = world.state();
        let order = state.ids[id].clone();
        let has_bid = state.chain.bids.get(id).is_some_and(|bid| bid.state == "open");
        let runs = state.chain.leases.get(id).is_some_and(|lease| is_open(lease.state));
        let habit = state.random.random_range(0..10);
        let next = match (tenant_move, habit) {
            (TenantMove::Choose, 0..5) if has_bid => {
                state.chain.accept(id);
                self.good_since.insert(id.into(), state.chain.height);
                Some((TenantMove::Send, if habit == 0 { 100 } else { 5 }))
            }
            (TenantMove::Choose, 0..8) => {
                state.chain.prefer_rival(id, habit == 5);
                None
            }
            (TenantMove::Choose | TenantMove::Leave, _) => {
                state.chain.close_order(id);
                None
            }
            (TenantMove::Send, _) if runs && (state.synced_since.is_none() || self.leader.is_none()) => {
                Some((TenantMove::Send, 3))
            }
            (TenantMove::Send, _) if runs => {
                state.running.insert(order, LeasePresence::Present);
                self.good_since.insert(id.into(), state.chain.height);
                [(TenantMove::Sicken, 10), (TenantMove::Leave, 60)].get(habit).copied()
            }
            (TenantMove::Sicken, _) if runs => {
                let since = time(state.chain.time);
                state.running.insert(order, LeasePresence::UnreadySince(since));
                Some((TenantMove::Send, 150))
            }
            _ => None,
        };
        drop(state);
        if let Some((tenant_move, within)) = next {
            self.plan(id, tenant_move, within);
        }
    }

    /// Injects faults at random: the cache loses its sync, the subscription breaks, the mempool fills up, another program
    /// uses our key, or the leader dies or freezes.
    fn disturb(&mut self) {
        let world = self.world.clone();
        let mut state = world.state();
        let now = time(state.chain.time);
        if state.synced_since.is_some() {
            if state.chance(0.004) {
                state.synced_since = None;
            }
        } else if state.chance(0.1) {
            state.synced_since = Some(now);
        }
        if let Some(is_subscribed) = &mut self.is_subscribed
            && state.chance(0.05)
        {
            *is_subscribed = !*is_subscribed;
            state.events.push(MarketEvent::Gap);
        }
        let stays_full = if state.chain.is_mempool_full { 0.7 } else { 0.01 };
        state.chain.is_mempool_full = state.chance(stays_full);
        if state.chance(0.02) {
            let foreign = model::Transaction {
                hash: format!("other {now}"),
                sequence: state.chain.next_sequence(),
                timeout_height: u64::MAX,
                ..Default::default()
            };
            state.chain.broadcast(foreign).ok();
        }
        match (self.leader.is_some(), state.random.random_range(0..100)) {
            (true, 0 | 1) => self.leader = None,
            (true, 2) => self.deposed = self.leader.take(),
            (false, 0..50) => {
                drop(state);
                self.start_leader();
            }
            _ => {}
        }
    }

    /// Lets the leader run for a while, and then makes a block, checks it and lets the tenants move.
    fn block(&mut self, has_faults: bool) {
        let world = self.world.clone();
        world.state().loss = if has_faults { 0.01 } else { 0.0 };
        let is_full = has_faults && world.state().chance(0.15);
        let steps = if has_faults { world.state().random.random_range(0..300) } else { 300 };
        self.announce();
        let is_block_ahead = has_faults && world.state().chance(0.1);
        world.state().is_block_ahead = is_block_ahead;
        for _ in 0..steps {
            poll(&mut self.leader, 1);
            poll(&mut self.operator, 1);
        }
        if has_faults {
            self.disturb();
        } else {
            world.state().chain.is_mempool_full = false;
        }
        if self.leader.is_some() && world.state().chance(0.2) {
            poll(&mut self.deposed.take(), steps / 8);
        }
        let height = world.state().chain.height + 1;
        let now = world.state().chain.time + BLOCK_SECONDS;
        world.state().chain.next_block(now, is_full);
        self.check();
        for (id, tenant_move) in self.moves.remove(&height).unwrap_or_default() {
            self.act(&id, tenant_move);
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

    /// Passes the latest block and its changed orders on as events, if those are subscribed to.
    fn announce(&self) {
        let state = &mut *self.world.state();
        let changed = mem::take(&mut state.chain.changed_orders);
        if self.is_subscribed == Some(true) {
            state.events.push(MarketEvent::Block(state.chain.height));
            for id in changed {
                let is_open = state.chain.orders[&id].state == "open";
                let order = state.ids[&id].clone();
                state.events.push(if is_open {
                    MarketEvent::OrderOpened(order)
                } else {
                    MarketEvent::OrderClosed(order)
                });
            }
        }
    }

    fn quiet_blocks(&mut self, count: usize) {
        for _ in 0..count {
            self.block(false);
        }
    }

    /// Asserts that the last block had no blunder, sold no more than the cluster has, and closed no lease unfairly.
    fn check(&mut self) {
        let state = &mut *self.world.state();
        assert_eq!(state.chain.blunders, [""; 0]);
        let sold = state.chain.bids.values().filter(|bid| is_open(bid.state)).count();
        assert!(sold <= SLOTS, "{sold} slots are sold");
        for (id, reason) in mem::take(&mut state.chain.closes) {
            let good_for = state.chain.height - self.good_since[&id];
            let is_deserved = match state.running.get(&state.ids[&id]) {
                None => good_for >= TIMEOUT_BLOCKS,
                Some(LeasePresence::UnreadySince(since)) => {
                    *since <= time(state.chain.time - TIMEOUT_BLOCKS * BLOCK_SECONDS)
                }
                Some(_) => false,
            };
            assert!(
                is_deserved || good_for <= HASTY_VALID_BLOCKS,
                "{id} was closed for {reason} after {good_for} good blocks"
            );
            self.crossed += usize::from(!is_deserved);
        }
    }

    /// Runs with no faults until every lease has run dry.
    fn wind_down(&mut self) {
        self.start_leader();
        let now = time(self.world.state().chain.time);
        self.world.state().synced_since.get_or_insert(now);
        for _ in 0..5000 {
            self.block(false);
            let state = self.world.state();
            if self.moves.is_empty()
                && state.record.bids.is_empty()
                && state.record.pending.is_none()
                && state.listing.as_ref().is_some_and(BTreeMap::is_empty)
            {
                return;
            }
        }
        panic!("it does not come to rest: {:?}", self.world.state().record);
    }
}
