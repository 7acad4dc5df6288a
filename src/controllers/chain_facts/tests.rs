//! When deployments are read, and what their pods are told meanwhile.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::cache::{DeploymentCache, DueReading, Reading};
use crate::{
    lease::LeaseId,
    manifest::money::{Coin, Coins},
    market::{
        facts::{Block, ChainLease, DeploymentReading, LeaseLife, OpenLeases, ReclamationNotice},
        funds::ChainClock,
        news::MarketEvent,
    },
    observed::chain::{ChainFacts, DeploymentOnChain},
    settings::gateway::ChainSettings,
};

const BLOCK_SECONDS: u64 = 6;

fn at(second: u64) -> Timestamp {
    Timestamp::from_second(second.try_into().unwrap()).unwrap()
}

fn id(dseq: u64, gseq: u32) -> LeaseId {
    let example = LeaseId::example();
    // The second group is another provider's.
    let provider = if gseq == 1 { example.provider() } else { example.owner() };
    format!("{}/{dseq}/{gseq}/1/{provider}", example.owner()).parse().unwrap()
}

fn lease(id: LeaseId, state: &str, price: &str) -> ChainLease {
    let price = Some(format!("{price}uact").parse().unwrap());
    let notice = ReclamationNotice::NotOwed;
    ChainLease {
        id,
        state: state.into(),
        price,
        withdrawn: None,
        notice,
        reclamation_reason: String::new(),
        life: LeaseLife::default(),
    }
}

/// A cache, and the chain that it reads. Each deployment was settled at height 0 with `funds`.
struct Bench {
    cache: DeploymentCache,
    leases: Vec<ChainLease>,
    funds: u64,
    is_down: bool,
    requests: usize,
    /// The latest facts of the first deployment.
    told: Option<Arc<ChainFacts>>,
}

impl Bench {
    fn new(leases: Vec<ChainLease>, funds: u64) -> Self {
        let mut cache = DeploymentCache::new(ChainSettings::default());
        let block = Block { height: 0, time: at(0) };
        cache.clock = Some(ChainClock { block, block_time: Duration::from_secs(BLOCK_SECONDS) });
        cache.follow(&leases.iter().map(|lease| lease.id.clone()).filter(|id| id.gseq() == 1).collect());
        Self { cache, leases, funds, is_down: false, requests: 0, told: None }
    }

    /// Makes a pass for each of these seconds, with a listing in every thirtieth.
    fn run(&mut self, seconds: std::ops::Range<u64>) {
        for second in seconds {
            let height = second / BLOCK_SECONDS;
            if second % 30 == 0 && !self.is_down {
                let siblings = self.leases.iter().filter(|lease| !lease.has_ended()).cloned().collect();
                self.cache.note_listing(&OpenLeases { siblings, ..OpenLeases::default() }, height);
            }
            for due in self.cache.due(!self.is_down, at(second)) {
                self.requests += 1 + usize::from(due.needs_leases);
                self.read(&due, height, at(second));
            }
            let mut updates = self.cache.take_unpublished(at(second)).into_iter();
            self.told = updates.find(|(lease, _)| *lease == id(1, 1)).map(|(_, facts)| facts).or(self.told.take());
        }
    }

    fn read(&mut self, due: &DueReading, height: u64, now: Timestamp) {
        if self.is_down {
            return self.cache.note_reading(&due.id, None, now);
        }
        if due.needs_leases {
            let own = self.leases.iter().filter(|lease| lease.id.order().deployment() == due.id);
            self.cache.note_leases(&due.id, own.cloned().collect(), height);
        }
        let held: Coins = [format!("{}uact", self.funds).parse::<Coin>().unwrap()].into_iter().collect();
        let deployment = DeploymentOnChain { state: "active".into(), groups: Vec::new() };
        let deployment = Some(DeploymentReading { deployment, escrow: Some((0, held)), height: None });
        self.cache.note_reading(&due.id, Some(Reading { deployment, height }), now);
    }

    fn told(&self) -> &ChainFacts {
        self.told.as_ref().unwrap()
    }

    fn are_funds_low(&self) -> bool {
        self.told().funds.as_ref().unwrap().are_low
    }
}

#[test]
fn a_deployment_at_rest_costs_one_request_in_ten_minutes_and_a_start_is_spread_out() {
    let mut bench = Bench::new((1..=200).map(|dseq| lease(id(dseq, 1), "active", "1")).collect(), 1_000_000);
    bench.run(0..1);
    assert_eq!(bench.requests, 4);
    bench.run(1..1800);
    assert_eq!(bench.requests, 3 * 200);
    assert_eq!(bench.told().height, 1770 / BLOCK_SECONDS);
}

#[test]
fn funds_are_shared_with_another_providers_lease_from_the_listing_that_shows_it() {
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "2.5")], 100_000);
    bench.run(0..1);
    assert_eq!(bench.told().funds.as_ref().unwrap().last_height, 40_000);
    bench.leases.push(lease(id(1, 2), "active", "7.5"));
    bench.run(1..61);
    let funds = bench.told().funds.clone().unwrap();
    assert_eq!((funds.height, funds.left.to_string(), funds.last_height), (5, "99950uact".into(), 10_000));
    assert_eq!((funds.runs_out_at, bench.told().leases.len()), (Some(at(60_000)), 2));
}

#[test]
fn low_funds_are_told_an_hour_ahead_unless_a_deposit_came_first() {
    // They last for 7,200 seconds.
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "1")], 1200);
    bench.run(0..3500);
    bench.funds += 100;
    bench.run(3500..4199);
    assert!(!bench.are_funds_low());
    bench.run(4199..4201);
    assert!(bench.are_funds_low());
    bench.funds += 1000;
    bench.run(4201..4261);
    assert!(!bench.are_funds_low());
}

#[test]
fn while_the_chain_is_down_facts_stay_and_funds_still_run_low() {
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "1")], 1200);
    bench.run(0..60);
    let before = bench.told().clone();
    bench.is_down = true;
    bench.run(60..3500);
    assert_eq!(*bench.told(), before);
    bench.run(3500..3640);
    assert!(bench.are_funds_low() && bench.told().height == before.height);
    assert!(bench.requests < 2 * 3640 / 30);
}

#[test]
fn an_event_is_read_at_once_and_again_if_the_node_was_behind() {
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "1")], 1_000_000);
    bench.run(0..2);
    bench.cache.note_event(&MarketEvent::ReclamationStarted(id(1, 1)));
    bench.cache.note_event(&MarketEvent::LeaseCreated(id(2, 2)));
    bench.run(2..4);
    assert_eq!((bench.requests, bench.told().leases[0].state.as_str()), (3, "active"));
    bench.leases[0].state = "reclaiming".into();
    bench.cache.note_event(&MarketEvent::Block(1));
    bench.run(4..5);
    assert_eq!((bench.requests, bench.told().leases[0].state.as_str()), (5, "reclaiming"));
}

#[test]
fn a_lease_that_a_listing_lacks_has_ended_only_if_its_own_reading_says_so() {
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "1"), lease(id(1, 2), "active", "1")], 1_000_000);
    bench.run(0..2);
    bench.cache.note_listing(&OpenLeases::default(), 1);
    bench.run(2..3);
    assert_eq!(bench.told().leases.len(), 2);
    for lease in &mut bench.leases {
        lease.state = "insufficient_funds".into();
    }
    bench.run(3..300);
    let [own] = &bench.told().leases[..] else { panic!("another provider's lease that has ended is left out") };
    assert_eq!((own.state.as_str(), &bench.told().funds, bench.requests), ("insufficient_funds", &None, 5));
    assert_eq!(bench.cache.follow(&BTreeSet::new()), [id(1, 1)]);
}

#[test]
fn a_reclamation_that_a_listing_shows_is_told_though_no_reading_succeeds() {
    let mut bench = Bench::new(vec![lease(id(1, 1), "active", "1")], 1_000_000);
    bench.run(0..2);
    let reclaimed = ChainLease { notice: ReclamationNotice::RunsUntil(at(3600)), ..lease(id(1, 1), "reclaiming", "1") };
    bench.cache.note_listing(&OpenLeases { siblings: vec![reclaimed], ..OpenLeases::default() }, 1);
    bench.is_down = true;
    bench.run(2..3);
    assert_eq!(bench.told().leases[0].reclamation.as_ref().map(|notice| notice.deadline), Some(at(3600)));
}

#[test]
fn many_deployments_with_low_funds_do_not_keep_another_from_being_read() {
    let price = |dseq| if dseq == 1 { "1" } else { "1000" };
    let mut bench = Bench::new((1..=300).map(|dseq| lease(id(dseq, 1), "active", price(dseq))).collect(), 500_000);
    bench.run(0..700);
    assert!(bench.told().funds.as_ref().unwrap().height >= 600 / BLOCK_SECONDS);
}
