//! Tracks against a model of two Deployments, with updates, aborts, failing pods and restarts.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

use super::{
    analysis::Reading,
    stages::{Layout, Side, Sight, Signals, Times},
    strategy::Script,
};
use crate::{
    manifest::policy::Policy,
    record::canary::{Stage, Tally, Track},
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
    script: Script,
    own: Deployment,
    canary: Deployment,
    track: Option<Track>,
    /// Versions.
    deployed: u32,
    wanted: u32,
    /// Seconds since traffic last reached the service's own pods, and the canary's.
    idle: [u32; 2],
    is_paused: bool,
    sighted: Timestamp,
    promotions: u32,
}

impl History {
    fn check(&mut self, layout: &Layout, sight: Sight, stage: Stage) {
        let sides = |side| [side != Side::Canary, side != Side::Own];
        let ([own, canary], share) =
            (sides(layout.routed), layout.share.clone() != crate::builder::canary::Share::default());
        let routed = [own && layout.share.weight < 100, canary || share];
        // A Service that selects both has only ready pods behind it.
        for (gets, is_one_service) in
            [(routed, layout.routed == Side::Both), (sides(layout.raw), layout.raw == Side::Both)]
        {
            let starved = (gets[0] && sight.own_ready == 0 && sight.canary_ready > 0)
                || (gets[1] && sight.canary_ready == 0 && sight.own_ready > 0);
            assert!(!starved || is_one_service, "{layout:?} {sight:?} {stage:?}");
        }
        for (index, idle) in self.idle.iter_mut().enumerate() {
            *idle = if routed[index] || sides(layout.raw)[index] { 0 } else { *idle + 1 };
        }
        assert!(self.own.0.len() + self.canary.0.len() <= (self.script.count + self.script.most) as usize);
    }

    fn second(&mut self, second: i64, is_troubled: bool) {
        let (now, trouble) = (Timestamp::from_second(second).unwrap(), f64::from(u8::from(is_troubled)));
        let times =
            Times { now, sighted: self.sighted, drain: Duration::from_secs(2), patience: Duration::from_secs(30) };
        match self.random.random_range(0..60) {
            0 | 1 if is_troubled => self.wanted = second.try_into().unwrap(),
            2 if is_troubled => self.wanted = self.deployed,
            3 => self.is_paused = is_troubled,
            4..20 => self.is_paused = false,
            _ => {}
        }
        let Some(track) = self.track.clone() else {
            self.own.converge(self.deployed, self.script.count, &mut self.random, 0.03 * trouble);
            self.track =
                (self.wanted != self.deployed).then(|| Track::start(self.wanted.to_string(), &self.script, now));
            return;
        };
        let is_ending =
            !track.is_leaving() && (track.template != self.wanted.to_string() || self.wanted == self.deployed);
        let mut track = if is_ending { track.at(Stage::Retiring, now) } else { track };
        let version = if track.stage == Stage::Promoting { self.wanted } else { self.deployed };
        let sight = |own: &Deployment, canary: &Deployment| Sight {
            own_ready: own.ready(),
            is_own_settled: own.0 == vec![(version, true); self.script.count as usize],
            canary_ready: canary.ready(),
            canary_available: canary.ready(),
            has_canary: !canary.0.is_empty(),
        };
        let sight = sight(&self.own, &self.canary);
        let layout = track.layout(&self.script, sight);
        self.check(&layout, sight, track.stage);

        if track.stage == Stage::Stepping && !self.script.metrics(track.position.step).is_empty() {
            track.tallies.resize(1, Tally::default());
            track.tallies[0].add(
                if self.random.random_bool(0.1 * trouble) {
                    Reading::Failed(String::new())
                } else {
                    Reading::Passed(String::new())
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
        let next = track.advanced(&self.script, sight, signals, times);
        if track.stage == Stage::Promoting && sight.is_own_settled {
            (self.deployed, self.promotions) = (self.wanted, self.promotions + 1);
        }
        // The daemon may die before it stores the next track.
        match next {
            _ if self.random.random_bool(0.05 * trouble) => (self.track, self.sighted) = (Some(track.clone()), now),
            Ok(next) => {
                let begins = |stage| track.stage != stage && next.as_ref().is_some_and(|next| next.stage == stage);
                assert!(!begins(Stage::Promoting) || self.idle[0] >= 2, "its own pods are replaced while they serve");
                self.track = next;
            }
            Err(_) => (self.wanted, self.track) = (self.deployed, Some(track.clone())),
        }
        let canary = if track.stage == Stage::Removing {
            0
        } else {
            layout.canary_pods.unwrap_or(self.canary.0.len().try_into().unwrap())
        };
        self.own.converge(version, layout.old_pods.unwrap_or(self.script.count), &mut self.random, 0.03 * trouble);
        self.canary.converge(track.template.parse().unwrap(), canary, &mut self.random, 0.03 * trouble);
    }
}

#[test]
fn in_ten_thousand_histories_traffic_has_a_ready_pod_and_the_allowance_holds() {
    let (policies, mut promotions) = (POLICIES.map(|text| Policy::parse(text).unwrap()), 0);
    for seed in 0..10_000_u32 {
        let mut random =
            TestRng::from_seed(RngAlgorithm::XorShift, &(seed + 1).wrapping_mul(2_654_435_761).to_le_bytes().repeat(4));
        let count = random.random_range(1..5);
        let script = Script::new(
            &policies[seed as usize % 5],
            (count, random.random_range(1..=count)),
            random.random_bool(0.7),
            false,
        );
        let own = Deployment(vec![(0, true); count as usize]);
        let mut history = History {
            random,
            script,
            own,
            canary: Deployment::default(),
            track: None,
            deployed: 0,
            wanted: 1,
            idle: [0; 2],
            is_paused: false,
            sighted: Timestamp::MIN,
            promotions: 0,
        };
        (2..60).for_each(|second| history.second(second, true));
        let ends = (60..600).any(|second| {
            history.second(second, false);
            history.track.is_none() && history.own.0 == vec![(history.wanted, true); count as usize]
        });
        assert!(ends && history.canary.0.is_empty(), "seed {seed}: {:?}", history.track);
        promotions += history.promotions;
    }
    assert!(promotions > 5000, "{promotions}");
}
