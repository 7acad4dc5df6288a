//! Sequences that are worth playing on every run: each once broke an invariant, or sweeps every point of failure.

use super::{
    event::{
        self,
        Event::{self, *},
        Fault, Hardening, Lease, Sequence, TuneAction, Variation,
    },
    search::story,
    shrink::shrink,
    tenant_file::{DB, Edit, HOST, Hook, Image, Job, Strategy, WEB},
    world::World,
};
use crate::{builder::object::Kind, intake::rollout_control::RolloutCommand};

/// The world after these events, which must keep every invariant.
#[track_caller]
fn play(events: &[Event]) -> World {
    play_with(&[], events)
}

/// The world after these events under these variations, which must keep every invariant.
#[track_caller]
pub(super) fn play_with(variations: &[Variation], events: &[Event]) -> World {
    let sequence = Sequence { variations: variations.to_vec(), events: events.to_vec() };
    World::play(&sequence).unwrap_or_else(|_| panic!("{}", story(sequence).unwrap()))
}

pub(super) fn deploy(service: &'static str, edit: Edit) -> Event {
    Deploy(vec![(service, edit)])
}

/// These events, after a canary of `web` has reached its first manual pause.
pub(super) fn after_paused_canary(events: &[Event]) -> Vec<Event> {
    let start = [deploy(WEB, Edit::Strategy(Strategy::ManualCanary)), Settle, deploy(WEB, Edit::NewEnv), Settle];
    [&start, events].concat()
}

/// The leases that route the hostname which they compete for.
pub(super) fn leases_with_a_route(world: &World) -> Vec<Lease> {
    let has_route = |lease: &Lease| world.wire.cluster.routed_hosts(&lease.id().namespace()).any(|host| host == HOST);
    [Lease::Main, Lease::Twin, Lease::Stranger].into_iter().filter(has_route).collect()
}

#[test]
fn a_lease_that_is_resumed_after_a_long_suspension_is_not_closed_on_chain() {
    let world = play(&[deploy(WEB, Edit::NewImage(Image::SlowToStart)), Settle, Suspend, Minutes(45), Resume, Settle]);
    assert_eq!(world.phase(), "Running");
}

#[test]
fn a_suspension_stops_the_sibling_of_a_failed_or_aborted_provision_job() {
    let failed = [deploy(DB, Edit::Job(Hook::Provision, Job::Fail)), Settle];
    let aborted = [deploy(DB, Edit::Job(Hook::Provision, Job::Hang)), Settle, Steer(RolloutCommand::Abort), Settle];
    for start in [&failed[..], &aborted] {
        assert_eq!(play(start).serving_services(), [WEB]);
        assert_eq!(play(&[start, &[Suspend, Settle]].concat()).serving_services(), [""; 0]);
        assert_eq!(play(&[start, &[Suspend, Settle, Resume, Settle]].concat()).serving_services(), [WEB]);
    }
}

#[test]
fn a_suspension_does_not_skip_a_provision_job() {
    let world = play(&[deploy(WEB, Edit::Job(Hook::Provision, Job::Fail)), Suspend, Settle, Resume, Settle]);
    assert_eq!((world.phase(), world.serving_services()), ("Failed", vec![]));
}

#[test]
fn a_resumed_lease_serves_while_its_update_waits_for_a_pull() {
    let update = deploy(WEB, Edit::NewImage(Image::SlowToPull));
    let world = play(&[deploy(WEB, Edit::Add), Settle, update, Settle, Suspend, Settle, Resume, Settle]);
    assert_eq!((world.phase(), world.serving_services()), ("Deploying", vec![WEB]));
}

#[test]
fn a_resume_starts_a_service_that_a_paused_update_removes() {
    let first = Deploy(vec![(WEB, Edit::Strategy(Strategy::ManualCanary)), (DB, Edit::Add)]);
    let update = Deploy(vec![(WEB, Edit::NewEnv), (DB, Edit::Remove)]);
    let resumed = [first, Settle, update, Settle, Suspend, Settle, Resume, Settle];
    assert!(play(&resumed).serving_services().contains(&DB));
    let world = play(&[&resumed[..], &[Steer(RolloutCommand::PromoteFully), Settle]].concat());
    assert_eq!((world.phase(), world.serving_services()), ("Running", vec![WEB]));
}

#[test]
fn a_promotion_that_is_sent_again_ends_one_pause() {
    let world = play(&after_paused_canary(&[Steer(RolloutCommand::Promote), Settle, SendAgain(0), Settle]));
    assert_eq!(world.share_of_newest(WEB), 50);
    let world = play(&after_paused_canary(&[
        Steer(RolloutCommand::Pause),
        FailWrite(0, Fault::ReplyLost),
        Steer(RolloutCommand::Promote),
        Settle,
    ]));
    assert_eq!(world.share_of_newest(WEB), 20);
}

#[test]
fn a_manifest_that_is_sent_again_just_after_an_abort_starts_at_the_first_step() {
    let aborted = [Steer(RolloutCommand::Promote), Settle, Steer(RolloutCommand::Abort), Rounds(1)];
    for again in [Deploy(Vec::new()), Retry] {
        let world = play(&after_paused_canary(&[&aborted[..], &[again, Settle]].concat()));
        assert_eq!((world.revision_states(), world.share_of_newest(WEB)), (vec!["deployed", "failed", "pending"], 20));
    }
}

#[test]
fn a_canary_is_at_the_same_step_after_a_suspension_of_any_length() {
    let suspension = [Suspend, Minutes(25 * 60), Resume, Settle];
    let world = play(&after_paused_canary(&suspension));
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Deploying", 20));
    let promotions = [Steer(RolloutCommand::Promote), Settle, Steer(RolloutCommand::Promote), Settle];
    let world = play(&after_paused_canary(&[&suspension[..], &promotions].concat()));
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn a_suspension_does_not_count_towards_a_timed_pause() {
    let start = [deploy(WEB, Edit::Strategy(Strategy::TimedCanary)), Settle, deploy(WEB, Edit::NewEnv), Minutes(3)];
    let resumed = [&start[..], &[Suspend, Minutes(45), Resume, Minutes(3)]].concat();
    assert_eq!(play(&resumed).share_of_newest(WEB), 30);
    assert_eq!(play(&[&resumed[..], &[Minutes(5)]].concat()).share_of_newest(WEB), 100);
}

#[test]
fn a_canary_waits_for_the_old_pods_to_come_back_and_not_for_broken_ones() {
    let first = Deploy(vec![(WEB, Edit::NewImage(Image::SlowToStart)), (WEB, Edit::Strategy(Strategy::ManualCanary))]);
    let update = deploy(WEB, Edit::NewImage(Image::Good));
    let world = play(&[first.clone(), Settle, Suspend, Settle, Resume, update.clone(), Settle]);
    assert_eq!(world.share_of_newest(WEB), 20);
    let world = play(&[first, Settle, StartCrashing(WEB), Settle, update, Settle]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn each_removed_false_field_is_put_back() {
    for field in Hardening::ALL {
        let world = play(&[
            deploy(WEB, Edit::Add),
            Settle,
            Drift(event::Drift::RemoveField(WEB, field)),
            Settle,
            RestartDaemon,
        ]);
        let (parent, name) = field.place();
        let deployment = world.wire.cluster.get(Kind::Deployment, &world.namespace, WEB).unwrap();
        assert_eq!(deployment.pointer(parent).unwrap()[name], false);
    }
}

#[test]
fn a_verdict_that_loses_a_race_with_a_deploy_leaves_no_event() {
    let broken = deploy(WEB, Edit::Job(Hook::Provision, Job::Hang));
    let corrected = deploy(WEB, Edit::Job(Hook::Provision, Job::Pass));
    let world = play(&[broken, Steer(RolloutCommand::Abort), SlowReconcile, corrected, Settle]);
    assert_eq!(world.revision_states(), ["superseded", "deployed"]);
}

#[test]
fn a_migrated_hostname_leaves_a_lease_whose_update_is_paused() {
    let start = [deploy(WEB, Edit::AcceptHost), Settle];
    let migration = after_paused_canary(&[RivalDeploys(Lease::Twin), Settle, MigrateHostTo(Lease::Twin), Settle]);
    let world = play(&[&start[..], &migration].concat());
    assert_eq!(leases_with_a_route(&world), [Lease::Twin]);
}

#[test]
fn a_migrated_hostname_leaves_the_canary_of_a_lease_that_has_lost_a_revision() {
    let start = [deploy(WEB, Edit::AcceptHost), Settle];
    let migration = [LoseRevision(0), RivalDeploys(Lease::Twin), MigrateHostTo(Lease::Twin), Settle];
    let world = play(&[&start[..], &after_paused_canary(&migration)].concat());
    assert_eq!(leases_with_a_route(&world), [Lease::Twin]);
}

#[test]
fn a_migrated_hostname_leaves_a_lease_whose_provision_job_failed() {
    let failed = [Deploy(vec![(WEB, Edit::AcceptHost), (WEB, Edit::Job(Hook::Provision, Job::Fail))]), Settle];
    assert_eq!(leases_with_a_route(&play(&failed)), [Lease::Main]);
    let migration = [RivalDeploys(Lease::Twin), Settle, MigrateHostTo(Lease::Twin), Settle];
    assert_eq!(leases_with_a_route(&play(&[&failed[..], &migration].concat())), [Lease::Twin]);
}

#[test]
fn an_adopted_lease_that_has_lost_its_revision_keeps_its_pods() {
    let adopted = [Adopt(vec![(DB, Edit::AddVolume)]), Settle];
    let again = play(&[&adopted[..], &[LoseRevision(0), Settle, Deploy(Vec::new()), Settle]].concat());
    let uids = |world: &World| world.wire.cluster.pods.iter().map(|pod| pod.uid.clone()).collect::<Vec<_>>();
    assert_eq!((again.phase(), uids(&again)), ("Running", uids(&play(&adopted))));
}

#[test]
fn the_plan_of_a_canary_has_its_steps_and_the_pods_that_go_in_the_end() {
    let first = Deploy(vec![(WEB, Edit::Strategy(Strategy::ManualCanary)), (WEB, Edit::Replicas(2)), (DB, Edit::Add)]);
    insta::assert_snapshot!(play(&[first, Settle]).plan_text(&[(WEB, Edit::NewEnv)]));
}

#[test]
fn a_canary_that_has_lost_the_old_revision_waits_until_its_manifest_is_sent_again() {
    let lost = after_paused_canary(&[LoseRevision(1), Settle]);
    assert_eq!(play(&lost).share_of_newest(WEB), 20);
    let world = play(&[&lost[..], &[Deploy(Vec::new()), Settle]].concat());
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn an_abort_ends_an_update_whose_old_revision_is_lost() {
    let world = play(&after_paused_canary(&[LoseRevision(1), Settle, Steer(RolloutCommand::Abort), Settle]));
    assert_eq!(world.revision_states(), ["deployed", "failed"]);
}

#[test]
fn a_restart_does_not_bring_a_failed_version_back_when_the_deployed_revision_is_lost() {
    let failed = [deploy(WEB, Edit::Add), Settle, deploy(WEB, Edit::NewImage(Image::Missing)), Minutes(12)];
    let world = play(&[&failed[..], &[LoseRevision(1), Settle, Restart(None), Settle]].concat());
    assert_eq!((world.revision_states(), world.serving_services()), (vec!["deployed", "failed"], vec![WEB]));
}

#[test]
fn a_restart_does_not_start_the_rest_of_a_revision_that_failed_in_part() {
    let update = Deploy(vec![(WEB, Edit::AddVolume), (DB, Edit::Job(Hook::Provision, Job::Hang))]);
    let aborted = [deploy(WEB, Edit::Add), Settle, update, Settle, Steer(RolloutCommand::Abort), Settle];
    let world = play(&[&aborted[..], &[Restart(Some(WEB)), Settle]].concat());
    assert_eq!((world.revision_states(), world.serving_services()), (vec!["deployed", "failed"], vec![WEB]));
}

/// A life with a job, a volume, a canary, a suspension, a failed update, a change of levels and a close.
fn whole_life() -> Vec<Event> {
    let first = vec![
        (WEB, Edit::Strategy(Strategy::ManualCanary)),
        (WEB, Edit::AcceptHost),
        (DB, Edit::AddVolume),
        (DB, Edit::Job(Hook::Provision, Job::Pass)),
    ];
    let steps = [
        Deploy(first),
        deploy(WEB, Edit::NewImage(Image::Good)),
        Steer(RolloutCommand::Promote),
        Suspend,
        Resume,
        Steer(RolloutCommand::Promote),
        deploy(DB, Edit::NewImage(Image::Missing)),
        Tune(TuneAction::Apply { cpu: 3, allow_restarts: false }),
        Close(Lease::Main),
    ];
    steps.into_iter().flat_map(|step| [step, Settle]).collect()
}

/// Plays the whole life once for each of its writes, with that write meeting the `fault`.
fn sweep(fault: Fault) {
    let life = whole_life();
    for write in 0..play(&life).wire.writes {
        let world = play(&[&[FailWrite(write, fault)], life.as_slice()].concat());
        let outcome = (world.phase(), world.revision_states(), world.wire.cluster.is_active(&world.namespace));
        assert_eq!(outcome, ("Closed", vec!["superseded", "deployed", "failed"], false), "at write {write}");
    }
}

#[test]
fn a_whole_life_ends_the_same_whichever_write_is_refused() {
    sweep(Fault::Unavailable);
}

#[test]
fn a_whole_life_ends_the_same_whichever_reply_is_lost() {
    sweep(Fault::ReplyLost);
}

/// To be killed after one write is to be killed before the next.
#[test]
fn a_whole_life_ends_the_same_wherever_the_daemon_is_killed() {
    sweep(Fault::KilledAfter);
}

#[test]
fn shrinking_keeps_only_what_the_failure_needs() {
    let fails = |sequence: &Sequence| {
        let has_volume = |event: &Event| matches!(event, Deploy(edits) if edits.contains(&(DB, Edit::AddVolume)));
        sequence.events.iter().skip_while(|event| !has_volume(event)).any(|event| *event == Suspend)
    };
    let shrunk = shrink(Sequence { variations: vec![Variation::GatewayApi], events: whole_life() }, fails);
    assert_eq!(shrunk.to_string(), "  1. the tenant deploys: db has a volume\n  2. the operator suspends the lease\n");
}

#[test]
fn a_failed_revision_stays_failed_after_a_restore_and_the_way_back_is_known() {
    let failed = [deploy(WEB, Edit::AddNodePort), Settle, deploy(WEB, Edit::NewImage(Image::Crashing)), Minutes(12)];
    let world = play(&[&failed[..], &[Restore, Minutes(12)]].concat());
    assert_eq!((world.revision_states(), world.serving_services()), (vec!["deployed", "failed"], vec![WEB]));
    assert_eq!(play(&[&failed[..], &[Restore, Rollback(None), Settle]].concat()).phase(), "Running");
}

#[test]
fn a_paused_canary_is_at_the_same_step_after_a_restore() {
    let world = play(&after_paused_canary(&[Restore, Minutes(12)]));
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Deploying", 20));
    let world = play(&after_paused_canary(&[Restore, Steer(RolloutCommand::Promote), Settle]));
    assert_eq!(world.share_of_newest(WEB), 50);
}

#[test]
fn an_old_backup_undoes_no_update_suspension_or_resumption() {
    let first = [deploy(WEB, Edit::Add), Settle];
    let since_backup: [&[Event]; 4] = [
        &[BackUp, deploy(WEB, Edit::NewEnv)],
        &[BackUp, deploy(WEB, Edit::AddNodePort)],
        &[BackUp, Suspend],
        &[Suspend, Settle, BackUp, Resume],
    ];
    for events in since_backup {
        let world = play(&[&first, events, &[RestoreOldBackup]].concat());
        assert!(world.reached.contains("an old backup is held"), "{events:?}");
    }
}

#[test]
fn an_update_that_needs_a_broken_watch_waits_for_it_and_does_not_fail() {
    let start =
        [deploy(WEB, Edit::Add), Settle, BreakWatch(Kind::Service), deploy(WEB, Edit::AddNodePort), Minutes(45)];
    let world = play(&start);
    assert_eq!((world.phase(), world.serving_services()), ("Deploying", vec![WEB]));
    assert_eq!(play(&[&start[..], &[MendWatch, Settle]].concat()).phase(), "Running");
    assert_eq!(play(&[&start[..], &[Suspend, Settle]].concat()).serving_services(), [""; 0]);
    assert_eq!(play(&[&start[..], &[Close(Lease::Main), Settle]].concat()).phase(), "Closed");
}

#[test]
fn a_broken_watch_does_not_stop_an_update_that_has_no_use_for_it() {
    for kind in [Kind::Certificate, Kind::Job, Kind::Ingress] {
        let world = play(&[deploy(WEB, Edit::Add), Settle, BreakWatch(kind), deploy(WEB, Edit::NewEnv), Settle]);
        assert_eq!(world.revision_states(), ["superseded", "deployed"], "{kind}");
    }
}

#[test]
fn a_backup_from_the_start_of_an_update_does_not_bring_it_back_after_an_abort() {
    let update = [deploy(WEB, Edit::Strategy(Strategy::ManualCanary)), Settle, deploy(WEB, Edit::NewEnv), BackUp];
    let world = play(&[&update[..], &[Settle, Steer(RolloutCommand::Abort), RestoreOldBackup]].concat());
    assert!(world.reached.contains("an old backup is held"));
}

#[test]
fn a_backup_from_the_middle_of_a_first_deploy_does_not_bring_a_dropped_hostname_back() {
    let world = play(&[deploy(WEB, Edit::AcceptHost), BackUp, deploy(WEB, Edit::DropHost), RestoreOldBackup]);
    assert!(world.reached.contains("an old backup is held"));
}

#[test]
fn a_job_that_began_before_a_restore_still_fails_its_revision_and_does_not_run_again() {
    let world = play(&[deploy(WEB, Edit::Job(Hook::Provision, Job::Hang)), Restore, Minutes(45)]);
    assert_eq!(world.revision_states(), ["failed"]);
}

#[test]
fn a_lease_whose_verdict_waits_for_a_watch_is_kept_isolated() {
    let start = [BreakWatch(Kind::ProviderHost), deploy(WEB, Edit::NewImage(Image::Unstartable)), Settle];
    let world = play(&[&start[..], &[Drift(event::Drift::Delete(Kind::NetworkPolicy)), Settle]].concat());
    assert_eq!(world.revision_states(), ["pending"]);
}

#[test]
fn an_adopted_service_keeps_its_pods_when_all_revisions_are_lost_after_a_siblings_update() {
    let updated = [Adopt(Vec::new()), deploy(DB, Edit::Add), Settle];
    let world = play(&[&updated[..], &[LoseRevision(0), LoseRevision(1), Settle, Deploy(Vec::new()), Settle]].concat());
    assert_eq!(world.phase(), "Running");
}

#[test]
fn a_hostname_does_not_leave_a_held_lease_until_that_is_deployed_again() {
    let hanging = Deploy(vec![(DB, Edit::Add), (WEB, Edit::Job(Hook::Provision, Job::Hang)), (WEB, Edit::AcceptHost)]);
    let held = [hanging, Restore, RivalDeploys(Lease::Twin), MigrateHostTo(Lease::Twin), Settle];
    let world = play(&held);
    assert!(world.reached.contains("a restored lease is held"));
    assert_eq!(leases_with_a_route(&world), [Lease::Main]);

    let world = play(&[&held[..], &[Deploy(Vec::new()), Settle, MigrateHostTo(Lease::Twin), Settle]].concat());
    assert_eq!(leases_with_a_route(&world), [Lease::Twin]);
}

#[test]
fn a_canary_keeps_its_share_while_a_new_daemon_cannot_see_its_route() {
    let unseen = after_paused_canary(&[BreakWatch(Kind::Ingress), RestartDaemon, Minutes(12)]);
    assert_eq!(play(&unseen).share_of_newest(WEB), 20);
    let resumed = play(&[&unseen[..], &[Suspend, Settle, Resume, Settle]].concat());
    assert_eq!(resumed.serving_services(), [WEB]);
    let promoted = play(&[&unseen[..], &[MendWatch, Settle, Steer(RolloutCommand::Promote), Settle]].concat());
    assert_eq!(promoted.share_of_newest(WEB), 50);
}

#[test]
fn a_close_whose_job_runs_goes_on_after_a_restore() {
    let closing = [deploy(WEB, Edit::Job(Hook::Close, Job::Hang)), Settle, Close(Lease::Main)];
    let world = play(&[&closing[..], &[Restore, Minutes(45)]].concat());
    assert_eq!((world.phase(), world.serving_services()), ("Closed", vec![]));
}

#[test]
fn a_backup_from_the_start_of_an_update_does_not_run_its_upgrade_job_again() {
    let update = Deploy(vec![(WEB, Edit::Job(Hook::Upgrade, Job::Pass)), (WEB, Edit::NewEnv)]);
    let world = play(&[deploy(WEB, Edit::Add), Settle, update, BackUp, Settle, RestoreOldBackup]);
    assert!(world.reached.contains("an old backup is held"));
}

#[test]
fn a_backup_of_a_canary_is_not_trusted_while_its_routes_cannot_be_seen() {
    let since_backup = [BackUp, Steer(RolloutCommand::PromoteFully), Minutes(12), BreakWatch(Kind::Ingress)];
    let world = play(&after_paused_canary(&[&since_backup[..], &[RestoreOldBackup]].concat()));
    assert!(world.reached.contains("an old backup is held"));
}

#[test]
fn a_canary_loses_its_traffic_although_a_new_host_waits_for_an_upgrade_job() {
    let canary = Deploy(vec![(WEB, Edit::NewImage(Image::Good)), (WEB, Edit::Strategy(Strategy::TimedCanary))]);
    let edits = [Edit::Job(Hook::Upgrade, Job::Hang), Edit::Strategy(Strategy::BlueGreen), Edit::AcceptHost];
    let blue_green = Deploy(edits.map(|edit| (WEB, edit)).into());
    let world = play(&[deploy(WEB, Edit::Add), Settle, canary, Settle, blue_green, Settle]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Deploying", 0));
}

#[test]
fn a_suspended_lease_is_kept_isolated_while_its_job_cannot_be_stopped() {
    let update = Deploy(vec![(WEB, Edit::NewEnv), (WEB, Edit::Job(Hook::Upgrade, Job::Hang))]);
    let exposed = [BreakWatch(Kind::Job), Drift(event::Drift::Delete(Kind::NetworkPolicy)), Suspend, Settle];
    let world = play(&[&[deploy(WEB, Edit::Add), Settle, update, Settle][..], &exposed].concat());
    assert_ne!(world.wire.cluster.list(Kind::NetworkPolicy, &world.namespace).count(), 0);
}

#[test]
fn a_canary_keeps_its_step_if_another_version_is_taken_back_before_it_begins() {
    let taken_back = [deploy(WEB, Edit::NewImage(Image::Good)), Rollback(Some(2)), Settle];
    let promoted = after_paused_canary(&[Steer(RolloutCommand::Promote), Settle]);
    let version = play(&promoted).newest_version(WEB);
    assert_eq!(play(&[&promoted[..], &taken_back].concat()).share_of(WEB, &version), 50);
}

#[test]
fn replicas_that_restart_together_never_run_two_versions_at_once() {
    for storage in [Edit::Add, Edit::AddVolume] {
        let first = Deploy(vec![(WEB, Edit::Strategy(Strategy::Recreate)), (WEB, Edit::Replicas(3)), (WEB, storage)]);
        let start = [first, Settle, deploy(WEB, Edit::NewEnv)];
        let versions = |last: Event| {
            let world = play(&[&start[..], &[last]].concat());
            let namespace = Lease::Main.id().namespace();
            let pods: Vec<_> = world.wire.cluster.pods_in(&namespace).map(|pod| pod.template.version.clone()).collect();
            assert!(pods.iter().all(|version| *version == pods[0]), "{pods:?}");
            assert!(world.phase() != "Running" || pods.len() == 3, "it runs with {pods:?}");
            pods
        };
        let mut seen: Vec<_> =
            (0..20).map(|rounds| versions(Rounds(rounds)).pop()).chain([versions(Settle).pop()]).flatten().collect();
        seen.dedup();
        assert_eq!(seen.len(), 2);
    }
}

#[test]
fn a_retiring_canary_says_that_it_waits_for_the_watch_of_its_route() {
    let update = Deploy(vec![(WEB, Edit::NewImage(Image::Good)), (WEB, Edit::Strategy(Strategy::TimedCanary))]);
    let third = [deploy(WEB, Edit::NewImage(Image::Missing)), Rounds(1), BreakWatch(Kind::Ingress), Minutes(45)];
    let world = play(&[&[deploy(WEB, Edit::Add), Settle, update, Settle], &third[..]].concat());
    assert!(world.message().contains("cannot watch ingresses"), "{}", world.message());
}

#[test]
fn a_canary_that_starts_beside_a_starting_stable_pod_gets_only_its_share() {
    let update = Deploy(vec![
        (WEB, Edit::NewEnv),
        (WEB, Edit::Strategy(Strategy::FailingAnalysis)),
        (DB, Edit::NewImage(Image::PullIsReset)),
    ]);
    let edit = Drift(event::Drift::RemoveField(WEB, Hardening::AutomountServiceAccountToken));
    let world = play(&[deploy(WEB, Edit::NewImage(Image::SlowToStart)), Settle, update, edit, Minutes(45)]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Failed", 0));
}

#[test]
fn an_adopted_service_keeps_its_pods_when_all_revisions_are_lost_during_a_siblings_canary() {
    let update = Deploy(vec![(WEB, Edit::Strategy(Strategy::TimedCanary)), (WEB, Edit::NewEnv)]);
    let updating = [Adopt(vec![(DB, Edit::AddVolume)]), update, Settle];
    let lost = [LoseRevision(0), LoseRevision(1), Settle, Deploy(Vec::new()), Minutes(15)];
    assert_eq!(play(&[&updating[..], &lost].concat()).phase(), "Running");
}
