//! Tracks against a model of two Deployments, with updates, aborts, failing pods and restarts.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

use super::{
    analysis::MeasurementResult,
    stages::{Layout, ReplicaCounts, Side, Signals, Times},
    strategy::Strategy,
};
use crate::{
    manifest::policy::Policy,
    record::canary::{CanaryStage, CanaryStatus, MetricResults},
};

const POLICIES: [&str; 5] = [
    "{canary: []}",
    "{canary: [{weight: 20}, {pause: 3s}, {weight: 50}, {pause: manual}]}",
    "{canary: [{scale: 1}, {header: {name: a, value: b}}, {analysis: [{http: /, count: 2, interval: 1s}]}, {weight: 100}, {weight: 10}]}",
    "{blueGreen: {previewReplicas: 1, promote: manual, after: [{http: /}], scaleDownDelay: 2s}}",
    "{blueGreen: {}}",
];

/// Its pods: the version of each, and whether it is ready.
#[derive(Default)]
struct Deployment(Vec<(u32, bool)>);

impl Deployment {
    fn ready(&self) -> u32 {
        self.0.iter().map(|(_, is_ready)| u32::from(*is_ready)).sum()
    }

    /// One move towards `count` pods of `version`, with no surge.
    fn converge(&mut self, version: u32, count: u32, random: &mut TestRng, failure: f64) {
        self.0.sort_by_key(|(had, is_ready)| (*had != version, !is_ready));
        if self.0.len() > count as usize || (self.ready() == count && self.0.iter().any(|(had, _)| *had != version)) {
            self.0.pop();
        } else if self.0.len() < count as usize {
            self.0.push((version, false));
        }
        for (_, is_ready) in &mut self.0 {
            *is_ready = if *is_ready { !random.random_bool(failure) } else { random.random_bool(0.6) };
        }
    }
}

struct History {
    random: TestRng,
    strategy: Strategy,
    own: Deployment,
    canary: Deployment,
    canary_status: Option<CanaryStatus>,
    /// Versions.
    deployed: u32,
    wanted: u32,
    /// Seconds since traffic last reached the service's own pods, and the canary's.
    idle: [u32; 2],
    is_paused: bool,
    timeouts_start_at: Timestamp,
    promotions: u32,
}

impl History {
    fn check(&mut self, layout: &Layout, counts: ReplicaCounts, stage: CanaryStage) {
        let sides = |side| [side != Side::Canary, side != Side::Stable];
        let ([own, canary], share) =
            (sides(layout.routed), layout.share.clone() != crate::builder::canary::Share::default());
        let routed = [own && layout.share.weight < 100, canary || share];
        // A Service that selects both has only ready pods behind it.
        for (gets, is_one_service) in
            [(routed, layout.routed == Side::Both), (sides(layout.raw), layout.raw == Side::Both)]
        {
            let starved = (gets[0] && counts.stable_ready == 0 && counts.canary_ready > 0)
                || (gets[1] && counts.canary_ready == 0 && counts.stable_ready > 0);
            assert!(!starved || is_one_service, "{layout:?} {counts:?} {stage:?}");
        }
        for (index, idle) in self.idle.iter_mut().enumerate() {
            *idle = if routed[index] || sides(layout.raw)[index] { 0 } else { *idle + 1 };
        }
        assert!(
            self.own.0.len() + self.canary.0.len() <= (self.strategy.count + self.strategy.max_canary_pods) as usize
        );
    }

    fn second(&mut self, second: i64, is_troubled: bool) {
        let (now, trouble) = (Timestamp::from_second(second).unwrap(), f64::from(u8::from(is_troubled)));
        let times = Times {
            now,
            timeouts_start_at: self.timeouts_start_at,
            drain: Duration::from_secs(2),
            patience: Duration::from_secs(30),
        };
        match self.random.random_range(0..60) {
            0 | 1 if is_troubled => self.wanted = second.try_into().unwrap(),
            2 if is_troubled => self.wanted = self.deployed,
            3 => self.is_paused = is_troubled,
            4..20 => self.is_paused = false,
            _ => {}
        }
        let Some(canary_status) = self.canary_status.clone() else {
            self.own.converge(self.deployed, self.strategy.count, &mut self.random, 0.03 * trouble);
            self.canary_status = (self.wanted != self.deployed)
                .then(|| CanaryStatus::start(self.wanted.to_string(), &self.strategy, now));
            return;
        };
        let is_ending = !canary_status.is_leaving()
            && (canary_status.template != self.wanted.to_string() || self.wanted == self.deployed);
        let mut canary_status = if is_ending { canary_status.at(CanaryStage::Retiring, now) } else { canary_status };
        let version = if canary_status.stage == CanaryStage::Promoting { self.wanted } else { self.deployed };
        let counts = |own: &Deployment, canary: &Deployment| ReplicaCounts {
            stable_ready: own.ready(),
            is_stable_settled: own.0 == vec![(version, true); self.strategy.count as usize],
            canary_ready: canary.ready(),
            canary_available: canary.ready(),
            has_canary: !canary.0.is_empty(),
        };
        let counts = counts(&self.own, &self.canary);
        let layout = canary_status.layout(&self.strategy, counts);
        self.check(&layout, counts, canary_status.stage);

        if canary_status.stage == CanaryStage::Stepping
            && !self.strategy.metrics(canary_status.position.step).is_empty()
        {
            canary_status.tallies.resize(1, MetricResults::default());
            canary_status.tallies[0].add(
                if self.random.random_bool(0.1 * trouble) {
                    MeasurementResult::Failed(String::new())
                } else {
                    MeasurementResult::Passed(String::new())
                },
                now,
            );
        }
        let (ends_step, skips_steps) = (self.random.random_bool(0.2), self.random.random_bool(0.01));
        let signals = Signals {
            is_routed: !self.random.random_bool(0.1 * trouble),
            may_promote: true,
            is_paused: self.is_paused,
            ends_step,
            skips_steps,
        };
        let next = canary_status.advanced(&self.strategy, counts, signals, times);
        if canary_status.stage == CanaryStage::Promoting && counts.is_stable_settled {
            (self.deployed, self.promotions) = (self.wanted, self.promotions + 1);
        }
        // The daemon may die before it stores the next track.
        match next {
            _ if self.random.random_bool(0.05 * trouble) => {
                (self.canary_status, self.timeouts_start_at) = (Some(canary_status.clone()), now)
            }
            Ok(next) => {
                let begins =
                    |stage| canary_status.stage != stage && next.as_ref().is_some_and(|next| next.stage == stage);
                assert!(
                    !begins(CanaryStage::Promoting) || self.idle[0] >= 2,
                    "its own pods are replaced while they serve"
                );
                self.canary_status = next;
            }
            Err(_) => (self.wanted, self.canary_status) = (self.deployed, Some(canary_status.clone())),
        }
        let canary = if canary_status.stage == CanaryStage::Removing {
            0
        } else {
            layout.canary_pods.unwrap_or(self.canary.0.len().try_into().unwrap())
        };
        self.own.converge(version, layout.old_pods.unwrap_or(self.strategy.count), &mut self.random, 0.03 * trouble);
        self.canary.converge(canary_status.template.parse().unwrap(), canary, &mut self.random, 0.03 * trouble);
    }
}

#[test]
fn in_ten_thousand_histories_traffic_has_a_ready_pod_and_the_allowance_holds() {
    let (policies, mut promotions) = (POLICIES.map(|text| Policy::parse(text).unwrap()), 0);
    for seed in 0..10_000_u32 {
        let mut random =
            TestRng::from_seed(RngAlgorithm::XorShift, &(seed + 1).wrapping_mul(2_654_435_761).to_le_bytes().repeat(4));
        let count = random.random_range(1..5);
        let strategy = Strategy::new(
            &policies[seed as usize % 5],
            (count, random.random_range(1..=count)),
            random.random_bool(0.7),
            false,
        );
        let own = Deployment(vec![(0, true); count as usize]);
        let mut history = History {
            random,
            strategy,
            own,
            canary: Deployment::default(),
            canary_status: None,
            deployed: 0,
            wanted: 1,
            idle: [0; 2],
            is_paused: false,
            timeouts_start_at: Timestamp::MIN,
            promotions: 0,
        };
        (2..60).for_each(|second| history.second(second, true));
        let ends = (60..600).any(|second| {
            history.second(second, false);
            history.canary_status.is_none() && history.own.0 == vec![(history.wanted, true); count as usize]
        });
        assert!(ends && history.canary.0.is_empty(), "seed {seed}: {:?}", history.canary_status);
        promotions += history.promotions;
    }
    assert!(promotions > 5000, "{promotions}");
}
