//! The autopilot, with the real driver and planner under it.

use super::{
    autopilot::{self, Situation},
    command::TuningCommand,
    tests::Provider,
};
use crate::{
    record::{
        autopilot::{Autopilot, AutopilotMode, AutopilotPolicy, Bounds, Risks},
        position::Phase,
        requests::Requests,
        tuning::Levels,
    },
    settings::commit::CommitLevel,
    usage::harm::Harm,
};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

fn level(level: f64) -> CommitLevel {
    level.try_into().unwrap()
}

fn policy(min: f64, max: f64) -> AutopilotPolicy {
    let bounds = Some(Bounds { min: level(min), max: level(max) });
    AutopilotPolicy {
        cpu: bounds,
        memory: bounds,
        risks: Risks::default(),
        rise_seconds: 86_400,
        soak_seconds: 60,
        tolerate: 0,
    }
}

/// A provider at CPU level 2 whose autopilot has just been turned on.
fn piloted(leases: u64, policy: AutopilotPolicy) -> Provider {
    let mut provider = Provider::new(leases, "2");
    provider.command(&TuningCommand::AutoOn { policy, is_dry_run: false }).unwrap();
    provider
}

fn for_cpu(advised: f64) -> Levels {
    Levels { cpu: Some(level(advised)), ..Levels::default() }
}

fn for_memory(advised: f64) -> Levels {
    Levels { memory: Some(level(advised)), ..Levels::default() }
}

impl Provider {
    /// Lets `seconds` pass, and then lets the autopilot decide. With `harm`, a pod has just been evicted from a
    /// node that is leased so many times over.
    fn steer(&mut self, seconds: u64, advised: Levels, harm: Option<f64>) {
        self.pass(seconds);
        let now = self.leases[0].now;
        let harm = harm.map(|overcommit| Harm { at: now, description: "a pod was evicted".into(), overcommit });
        let leases = self.observed();
        let settings = self.settings();
        let situation =
            Situation { advised, harm: harm.as_ref(), leases: &leases, settings: &settings, can_resize: true, now };
        if let Some(decided) = autopilot::next(&self.tuning, &situation) {
            self.tuning = decided;
        }
        self.pass(0);
    }

    /// Steers once an hour for some `days`.
    fn steer_for(&mut self, days: u64, advised: Levels) {
        for _ in 0..24 * days {
            self.steer(HOUR, advised, None);
        }
    }

    fn autopilot(&self) -> &Autopilot {
        self.tuning.autopilot.as_ref().unwrap()
    }

    /// What the autopilot has done since it was first turned on.
    fn actions(&self) -> Vec<&str> {
        self.autopilot().decisions[1..].iter().map(|decision| decision.action.as_str()).collect()
    }
}

#[test]
fn it_rises_a_step_a_day_up_to_its_bound_and_restarts_no_pod() {
    let mut provider = piloted(5, policy(1.0, 3.5));
    let pods = provider.pods();
    provider.steer_for(3, Levels::default());
    assert_eq!(provider.actions(), [""; 0], "there is too little history");
    provider.steer(0, for_cpu(8.0), None);
    assert_eq!(provider.millicores(), [400, 500, 500, 500, 500]);
    provider.steer(DAY - 1, for_cpu(8.0), None);
    assert_eq!(provider.actions().len(), 1);
    provider.steer_for(9, for_cpu(8.0));
    let rises = ["raised cpu from 2 to 2.5", "raised cpu from 2.5 to 3.1", "raised cpu from 3.1 to 3.5"];
    assert_eq!(provider.actions(), rises);
    assert_eq!(provider.autopilot().decisions[1].reason, "the advice is 8");
    assert_eq!((provider.millicores(), provider.pods()), (vec![286; 5], pods));
}

#[test]
fn it_goes_down_at_once_even_in_the_middle_of_a_rise_and_waits_for_no_pod() {
    let mut provider = piloted(5, policy(1.25, 4.0));
    provider.steer(0, for_cpu(8.0), None);
    provider.pod(1).size.allocated = Some(Requests::default());
    provider.steer(1, for_cpu(1.0), None);
    assert_eq!(provider.actions(), ["raised cpu from 2 to 2.5", "lowered cpu from 2.5 to 1.25"]);
    assert_eq!((provider.phase(), provider.millicores()), (Phase::Done, vec![800; 5]));
}

#[test]
fn advice_that_wavers_does_not_make_it_oscillate() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut provider = piloted(1, policy(1.0, 10.0));
        for _ in 0..24 * 30 {
            provider.steer(HOUR, for_cpu(CommitLevel::rounded_down(3.85 + 0.3 * rng.f64()).into()), None);
        }
        let actions = provider.actions();
        assert!(
            actions.len() <= 5 && actions.iter().filter(|action| action.starts_with("lowered")).count() <= 1,
            "{actions:?}"
        );
    }

    // A dip each night or each week is far outside the margin. It keeps the level down for as long as it comes back.
    for hours_apart in [24, 7 * 24] {
        let mut provider = piloted(1, policy(1.0, 2.5));
        for hour in 0..24 * 40 {
            provider.steer(HOUR, for_cpu(if hour % hours_apart == 23 { 2.2 } else { 4.0 }), None);
        }
        assert_eq!(provider.actions(), ["raised cpu from 2 to 2.5", "lowered cpu from 2.5 to 2.05"]);
        provider.steer_for(9, for_cpu(4.0));
        assert_eq!(provider.tuning.levels, for_cpu(2.5));
    }
}

#[test]
fn harm_halves_the_overcommit_of_memory_once_and_keeps_it_under_that_level_for_two_weeks() {
    let mut provider = piloted(1, policy(1.0, 2.0));
    provider.steer_for(10, for_memory(9.0));
    let rises = provider.actions().len();
    provider.steer(1, for_memory(9.0), Some(1.9));
    provider.steer(60, for_memory(9.0), Some(1.4));
    provider.steer(HOUR, for_memory(9.0), Some(1.9));
    assert_eq!(provider.actions()[rises..], ["lowered memory from 2 to 1.5"]);
    assert_eq!(provider.autopilot().decisions.last().unwrap().reason, "a pod was evicted");
    assert_eq!(provider.tuning.levels, for_memory(1.5));

    provider.steer(3 * DAY - 2 * HOUR, for_memory(9.0), None);
    assert_eq!(provider.tuning.levels, for_memory(1.5));
    provider.steer_for(10, for_memory(9.0));
    assert_eq!(provider.tuning.levels, for_memory(1.75));
    provider.steer_for(4, for_memory(9.0));
    assert_eq!(provider.tuning.levels, for_memory(2.0));

    // A node that is sold within the lower level shows that this is too high as well.
    provider.steer(1, for_memory(9.0), Some(1.9));
    provider.steer(HOUR, for_memory(9.0), Some(1.4));
    assert_eq!(provider.tuning.levels, for_memory(1.25));
}

#[test]
fn going_down_raises_requests_only_as_far_as_the_node_has_room() {
    let mut provider = piloted(8, policy(1.25, 4.0));
    provider.cpus = 5;
    provider.steer(0, for_cpu(1.0), None);
    assert_eq!((provider.phase(), provider.millicores()), (Phase::Done, vec![800, 800, 800, 500, 500, 500, 500, 500]));
}

#[test]
fn a_manual_change_takes_the_place_of_a_rise() {
    let mut provider = piloted(2, policy(1.0, 4.0));
    provider.steer(0, for_cpu(8.0), None);
    provider.apply("1.25", false);
    provider.steer_for(1, for_cpu(8.0));
    assert_eq!((provider.autopilot().mode, provider.millicores()), (AutopilotMode::Paused, vec![800; 2]));
}

#[test]
fn a_rise_that_hurts_a_pod_is_undone_and_not_tried_again_soon() {
    let mut provider = piloted(3, policy(1.0, 4.0));
    provider.steer(0, for_cpu(8.0), None);
    provider.pod(0).restarts += 1;
    provider.steer(1, for_cpu(8.0), None);
    assert_eq!((provider.phase(), provider.millicores()), (Phase::Aborted, vec![500; 3]));
    provider.steer_for(2, for_cpu(8.0));
    assert_eq!(provider.actions(), ["raised cpu from 2 to 2.5", "undid the last rise"]);
}

#[test]
fn a_manual_command_pauses_it_until_it_is_resumed() {
    let mut provider = piloted(1, policy(1.0, 4.0));
    provider.apply("6", false);
    assert_eq!(provider.autopilot().mode, AutopilotMode::Paused);
    assert!(provider.command(&TuningCommand::AutoResume).is_err(), "the operator's change is under way");
    provider.steer_for(2, for_cpu(3.0));
    assert_eq!(provider.tuning.levels, for_cpu(6.0));
    provider.command(&TuningCommand::AutoResume).unwrap();
    provider.steer(0, Levels::default(), None);
    provider.command(&TuningCommand::Pause).unwrap();
    provider.command(&TuningCommand::AutoOff).unwrap();
    assert_eq!(provider.actions(), ["paused", "turned on", "lowered cpu from 6 to 4", "paused", "turned off"]);
    assert!(provider.command(&TuningCommand::AutoResume).is_err());
}

#[test]
fn a_dry_run_records_what_it_would_do_and_changes_nothing() {
    let mut provider = Provider::new(1, "2");
    provider.command(&TuningCommand::AutoOn { policy: policy(1.0, 3.0), is_dry_run: true }).unwrap();
    provider.steer_for(5, for_cpu(8.0));
    assert_eq!(provider.actions(), ["would raise cpu from 2 to 2.5", "would raise cpu from 2.5 to 3"]);
    assert_eq!((provider.tuning.levels, &provider.tuning.change), (Levels::default(), &None));

    provider.command(&TuningCommand::AutoOn { policy: policy(1.0, 3.0), is_dry_run: false }).unwrap();
    provider.steer(0, for_cpu(8.0), None);
    assert_eq!(provider.tuning.levels, for_cpu(2.5));
}
