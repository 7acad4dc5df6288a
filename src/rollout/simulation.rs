//! A canary's stages against a model of two Deployments, with updates, aborts, failing pods and restarts.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

use super::{
    layout::{Layout, ReplicaCounts, Side},
    measurement::MeasurementResult,
    signals::{CanaryClock, Signals},
    strategy::Strategy,
};
use crate::{
    builder::canary::TrafficShare,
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

#[derive(Clone, PartialEq)]
struct ModelPod {
    version: u32,
    is_ready: bool,
}

/// A Deployment, as no more than its pods.
#[derive(Default, PartialEq)]
struct ModelDeployment {
    pods: Vec<ModelPod>,
}

impl ModelDeployment {
    /// A Deployment that has `count` ready pods of `version`.
    fn settled(version: u32, count: u32) -> Self {
        Self { pods: vec![ModelPod { version, is_ready: true }; count as usize] }
    }

    fn total(&self) -> u32 {
        self.pods.len().try_into().unwrap()
    }

    fn ready(&self) -> u32 {
        self.pods.iter().map(|pod| u32::from(pod.is_ready)).sum()
    }

    /// Makes one move towards `count` pods of `version`, with no surge. Each ready pod fails with the chance `failure`.
    fn converge(&mut self, version: u32, count: u32, random: &mut TestRng, failure: f64) {
        self.pods.sort_by_key(|pod| (pod.version != version, !pod.is_ready));
        let has_old_pod = self.pods.iter().any(|pod| pod.version != version);
        if self.total() > count || (self.ready() == count && has_old_pod) {
            self.pods.pop();
        } else if self.total() < count {
            self.pods.push(ModelPod { version, is_ready: false });
        }
        for pod in &mut self.pods {
            pod.is_ready = if pod.is_ready { !random.random_bool(failure) } else { random.random_bool(0.6) };
        }
    }
}

/// Which of the two Deployments some traffic reaches.
#[derive(Clone, Copy)]
struct Reach {
    stable: bool,
    canary: bool,
}

impl Reach {
    fn of(side: Side) -> Self {
        Self { stable: side != Side::Canary, canary: side != Side::Stable }
    }
}

/// One service's random life, second by second.
struct History {
    random: TestRng,
    strategy: Strategy,
    stable: ModelDeployment,
    canary: ModelDeployment,
    status: Option<CanaryStatus>,
    deployed_version: u32,
    wanted_version: u32,
    /// How long ago traffic last reached the stable pods.
    stable_idle_seconds: u32,
    is_paused: bool,
    timeouts_start_at: Timestamp,
    promotions: u32,
}

impl History {
    /// A service that runs version 0 and should run version 1.
    fn new(seed: u32, policy: &Policy) -> Self {
        let seed = (seed + 1).wrapping_mul(2_654_435_761).to_le_bytes().repeat(4);
        let mut random = TestRng::from_seed(RngAlgorithm::XorShift, &seed);
        let count = random.random_range(1..5);
        let max_canary_pods = random.random_range(1..=count);
        let is_routed = random.random_bool(0.7);
        Self {
            random,
            strategy: Strategy::new(policy, count, max_canary_pods, is_routed, false),
            stable: ModelDeployment::settled(0, count),
            canary: ModelDeployment::default(),
            status: None,
            deployed_version: 0,
            wanted_version: 1,
            stable_idle_seconds: 0,
            is_paused: false,
            timeouts_start_at: Timestamp::MIN,
            promotions: 0,
        }
    }

    /// Whether the service runs the wanted version, with no canary.
    fn has_ended(&self) -> bool {
        self.status.is_none() && self.stable == ModelDeployment::settled(self.wanted_version, self.strategy.count)
    }

    /// Lives through one second. Only in a troubled one do pods, measurements and the daemon fail, and updates come.
    fn second(&mut self, second: i64, is_troubled: bool) {
        let now = Timestamp::from_second(second).unwrap();
        let trouble = f64::from(u8::from(is_troubled));
        let pod_failure = 0.03 * trouble;
        self.take_command(second, is_troubled);

        let Some(mut status) = self.status.clone() else {
            self.stable.converge(self.deployed_version, self.strategy.count, &mut self.random, pod_failure);
            if self.wanted_version != self.deployed_version {
                self.status =
                    Some(CanaryStatus::start(self.wanted_version.to_string().as_str().into(), &self.strategy, now));
            }
            return;
        };
        let is_unwanted =
            status.template.as_str() != self.wanted_version.to_string() || self.wanted_version == self.deployed_version;
        if is_unwanted && !status.is_leaving() {
            status = status.at(CanaryStage::Retiring, now);
        }
        let stable_version =
            if status.stage == CanaryStage::Promoting { self.wanted_version } else { self.deployed_version };
        let counts = self.counts(stable_version);
        let layout = status.layout(&self.strategy, counts);
        self.check(&layout, counts, status.stage);

        self.measure(&mut status, now, trouble);
        self.advance(&status, counts, now, trouble);

        let stable_pods = layout.old_pods.unwrap_or(self.strategy.count);
        let canary_pods =
            if status.stage == CanaryStage::Removing { 0 } else { layout.canary_pods.unwrap_or(self.canary.total()) };
        self.stable.converge(stable_version, stable_pods, &mut self.random, pod_failure);
        self.canary.converge(status.template.parse().unwrap(), canary_pods, &mut self.random, pod_failure);
    }

    /// Lets the tenant update, abort, pause or resume, by chance.
    fn take_command(&mut self, second: i64, is_troubled: bool) {
        match self.random.random_range(0..60) {
            0 | 1 if is_troubled => self.wanted_version = second.try_into().unwrap(),
            2 if is_troubled => self.wanted_version = self.deployed_version,
            3 => self.is_paused = is_troubled,
            4..20 => self.is_paused = false,
            _ => {}
        }
    }

    fn counts(&self, stable_version: u32) -> ReplicaCounts {
        ReplicaCounts {
            stable_ready: self.stable.ready(),
            is_stable_settled: self.stable == ModelDeployment::settled(stable_version, self.strategy.count),
            canary_ready: self.canary.ready(),
            canary_available: self.canary.ready(),
            has_canary: !self.canary.pods.is_empty(),
            ..ReplicaCounts::default()
        }
    }

    /// Asserts that traffic has a ready pod and that the allowance holds, and notes whether the stable pods are idle.
    fn check(&mut self, layout: &Layout, counts: ReplicaCounts, stage: CanaryStage) {
        let direct = Reach::of(layout.direct);
        let selected = Reach::of(layout.routed);
        let routed = Reach {
            stable: selected.stable && layout.share.weight < 100,
            canary: selected.canary || layout.share != TrafficShare::default(),
        };
        for (reach, side) in [(routed, layout.routed), (direct, layout.direct)] {
            let starved = (reach.stable && counts.stable_ready == 0 && counts.canary_ready > 0)
                || (reach.canary && counts.canary_ready == 0 && counts.stable_ready > 0);
            // A Service that selects both has only ready pods behind it.
            assert!(!starved || side == Side::Both, "{layout:?} {counts:?} {stage:?}");
        }
        self.stable_idle_seconds = if routed.stable || direct.stable { 0 } else { self.stable_idle_seconds + 1 };
        assert!(self.stable.total() + self.canary.total() <= self.strategy.count + self.strategy.max_canary_pods);
    }

    /// Takes a measurement, if the canary is at an analysis.
    fn measure(&mut self, status: &mut CanaryStatus, now: Timestamp, trouble: f64) {
        if status.stage != CanaryStage::Stepping || self.strategy.metrics(status.position.step).is_empty() {
            return;
        }
        let result = if self.random.random_bool(0.1 * trouble) {
            MeasurementResult::Failed(String::new())
        } else {
            MeasurementResult::Passed(String::new())
        };
        status.metric_results.resize(1, MetricResults::default());
        status.metric_results[0].add(result, now);
    }

    /// Does the daemon's part: stores the next status, and gives the update its verdict.
    fn advance(&mut self, status: &CanaryStatus, counts: ReplicaCounts, now: Timestamp, trouble: f64) {
        let clock = CanaryClock {
            now,
            timeouts_start_at: self.timeouts_start_at,
            drain: Duration::from_secs(2),
            patience: Duration::from_secs(30),
        };
        let signals = Signals {
            ends_step: self.random.random_bool(0.2),
            skips_steps: self.random.random_bool(0.01),
            is_routed: !self.random.random_bool(0.1 * trouble),
            may_promote: true,
            has_running_job: false,
            is_paused: self.is_paused,
        };
        let next = status.advanced(&self.strategy, counts, signals, clock);
        if status.stage == CanaryStage::Promoting && counts.is_stable_settled {
            self.deployed_version = self.wanted_version;
            self.promotions += 1;
        }

        // The daemon may die before it stores the next status.
        if self.random.random_bool(0.05 * trouble) {
            self.status = Some(status.clone());
            self.timeouts_start_at = now;
        } else if let Ok(next) = next {
            let begins = |stage| status.stage != stage && next.as_ref().is_some_and(|next| next.stage == stage);
            assert!(
                !begins(CanaryStage::Promoting) || self.stable_idle_seconds >= 2,
                "the stable pods are replaced while they serve"
            );
            self.status = next;
        } else {
            self.wanted_version = self.deployed_version;
            self.status = Some(status.clone());
        }
    }
}

#[test]
fn in_ten_thousand_histories_traffic_has_a_ready_pod_and_the_allowance_holds() {
    let policies = POLICIES.map(|text| Policy::parse(text).unwrap());
    let mut promotions = 0;
    for seed in 0..10_000_u32 {
        let mut history = History::new(seed, &policies[seed as usize % policies.len()]);
        for second in 2..60 {
            history.second(second, true);
        }
        for second in 60..600 {
            history.second(second, false);
            if history.has_ended() {
                break;
            }
        }
        assert!(history.has_ended() && history.canary.pods.is_empty(), "seed {seed}: {:?}", history.status);
        promotions += history.promotions;
    }
    assert!(promotions > 5000, "{promotions}");
}
