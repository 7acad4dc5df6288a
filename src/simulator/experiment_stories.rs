//! Sequences with experiments and background analyses that are worth playing on every run.

use super::{
    event::{
        self,
        Event::{self, *},
        Fault, Variation,
    },
    stories::{deploy, play_with},
    tenant_file::{Edit, Image, Strategy, WEB},
    world::World,
};
use crate::{builder::object::Kind, intake::rollout_control::RolloutCommand};

/// The world after `web` has been updated by `strategy` and `events` have followed, which must keep every invariant.
#[track_caller]
fn update(strategy: Strategy, events: &[Event]) -> World {
    let start = [deploy(WEB, Edit::Strategy(strategy)), Settle, deploy(WEB, Edit::NewEnv)];
    play_with(&[Variation::GatewayApi], &[&start, events].concat())
}

/// The names of the lease's Deployments that want pods.
fn deployments(world: &World) -> Vec<&str> {
    let all = world.wire.cluster.list(Kind::Deployment, &world.namespace);
    all.filter(|(_, deployment)| deployment["spec"]["replicas"] != 0).map(|(name, _)| name).collect()
}

const DURING_EXPERIMENT: [&str; 3] = ["web", "web-baseline", "web-candidate"];
const AFTER_EXPERIMENT: [&str; 2] = ["web", "web-canary"];

#[test]
fn an_experiment_lasts_its_time_and_then_makes_way_for_the_canary() {
    let world = update(Strategy::Experiment, &[Minutes(9)]);
    assert_eq!((deployments(&world), world.share_of_newest(WEB)), (DURING_EXPERIMENT.into(), 0));
    let world = update(Strategy::Experiment, &[Minutes(12)]);
    assert_eq!((deployments(&world), world.share_of_newest(WEB)), (AFTER_EXPERIMENT.into(), 30));
}

#[test]
fn an_experiments_traffic_comes_on_top_of_the_canarys() {
    let started = [Settle, Steer(RolloutCommand::Promote), Settle];
    assert_eq!(update(Strategy::WeightedExperiment, &started).share_of_newest(WEB), 30);
    let world = update(Strategy::WeightedExperiment, &[&started[..], &[Minutes(15)]].concat());
    assert_eq!((world.phase(), deployments(&world)), ("Running", vec!["web"]));
}

#[test]
fn a_worse_candidate_fails_the_update_before_the_time_is_up() {
    let world = update(Strategy::FailingExperiment, &[Settle]);
    assert_eq!((world.revision_states(), deployments(&world)), (vec!["deployed", "failed"], vec!["web"]));
    assert!(
        world.message().contains("the candidate failed 20 of 20 requests, and the baseline 0"),
        "{}",
        world.message()
    );
}

#[test]
fn a_candidate_that_does_not_start_fails_the_update() {
    for image in [Image::Crashing, Image::NeverReady] {
        let world = update(Strategy::Experiment, &[Settle, deploy(WEB, Edit::NewImage(image)), Minutes(15)]);
        assert_eq!((world.phase(), deployments(&world)), ("Failed", vec!["web"]), "{image:?}");
    }
}

#[test]
fn neither_a_suspension_nor_a_pause_counts_towards_an_experiments_time() {
    let breaks = [[Suspend, Resume], [Steer(RolloutCommand::Pause), Steer(RolloutCommand::Resume)]];
    for [stop, go_on] in breaks {
        let interrupted = [Minutes(5), stop, Minutes(60), go_on, Minutes(3)];
        assert_eq!(deployments(&update(Strategy::Experiment, &interrupted)), DURING_EXPERIMENT);
        let finished = [&interrupted[..], &[Minutes(10)]].concat();
        assert_eq!(deployments(&update(Strategy::Experiment, &finished)), AFTER_EXPERIMENT);
    }
}

#[test]
fn an_experiment_that_no_daemon_has_measured_does_not_pass_by_its_time_alone() {
    let unmeasured = [Settle, Outage(60), Settle];
    assert_eq!(deployments(&update(Strategy::Experiment, &unmeasured)), DURING_EXPERIMENT);
    assert_eq!(
        deployments(&update(Strategy::Experiment, &[&unmeasured[..], &[Minutes(10)]].concat())),
        AFTER_EXPERIMENT
    );
}

#[test]
fn a_third_version_gets_an_experiment_of_its_own() {
    let world = update(Strategy::Experiment, &[Minutes(8), deploy(WEB, Edit::NewEnv), Minutes(8)]);
    assert_eq!(deployments(&world), DURING_EXPERIMENT);
    let mut candidates =
        world.wire.cluster.pods_in(&world.namespace).filter(|pod| pod.experiment_side() == Some("candidate"));
    assert_eq!(candidates.next().unwrap().template.version, world.newest_version(WEB));
    assert!(candidates.next().is_none());
}

#[test]
fn a_promotion_ends_an_experiment_and_new_steps_remove_it() {
    let promoted = update(Strategy::Experiment, &[Settle, Steer(RolloutCommand::Promote), Settle]);
    assert_eq!((deployments(&promoted), promoted.share_of_newest(WEB)), (AFTER_EXPERIMENT.into(), 30));
    let skipped = update(Strategy::Experiment, &[Settle, Steer(RolloutCommand::PromoteFully), Settle]);
    assert_eq!((skipped.phase(), deployments(&skipped)), ("Running", vec!["web"]));
    let changed = update(Strategy::Experiment, &[Settle, deploy(WEB, Edit::Strategy(Strategy::ManualCanary)), Settle]);
    assert_eq!((deployments(&changed), changed.share_of_newest(WEB)), (AFTER_EXPERIMENT.into(), 20));
}

#[test]
fn the_daemon_may_be_killed_at_any_write_of_an_experiment() {
    let writes_before = update(Strategy::Experiment, &[]).wire.writes;
    let writes = update(Strategy::Experiment, &[Minutes(20)]).wire.writes - writes_before;
    for skipped in 0..writes {
        let world = update(Strategy::Experiment, &[FailWrite(skipped, Fault::KilledAfter), Minutes(20)]);
        assert_eq!((deployments(&world), world.share_of_newest(WEB)), (AFTER_EXPERIMENT.into(), 30), "write {skipped}");
    }
}

#[test]
fn a_background_analysis_begins_at_its_step_and_fails_the_update_from_there() {
    assert_eq!(update(Strategy::FailingBackground, &[Minutes(30)]).share_of_newest(WEB), 20);
    let world = update(Strategy::FailingBackground, &[Settle, Steer(RolloutCommand::Promote), Settle]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Failed", 0));
    assert!(world.message().contains("metric 1 of its background analysis failed"), "{}", world.message());
    assert_eq!(update(Strategy::PassingBackground, &[Minutes(15)]).phase(), "Running");
}

#[test]
fn the_plan_of_an_experiment_has_its_two_sides() {
    let world = play_with(&[], &[deploy(WEB, Edit::Add), Settle]);
    insta::assert_snapshot!(world.plan_text(&[(WEB, Edit::Strategy(Strategy::Experiment)), (WEB, Edit::NewEnv)]));
}

#[test]
fn the_baseline_and_not_the_candidate_stands_in_for_stable_pods_that_are_down() {
    let world =
        update(Strategy::Experiment, &[Settle, Drift(event::Drift::Scale(WEB, 0)), Refuse(Kind::Deployment), Settle]);
    assert_eq!((deployments(&world), world.share_of_newest(WEB)), (vec!["web-baseline", "web-candidate"], 0));
}
