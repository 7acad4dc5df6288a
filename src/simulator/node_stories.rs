//! Sequences on a cluster with three nodes, which are cordoned, drained and lost, and with slow pulls and swept pods.

use super::{
    event::{
        self,
        Event::{self, *},
        Hardening, Lease,
        NodeEvent::{Announce, Cordon, Drain, Lose, Mend},
        Nodes, Sequence, Variation,
    },
    search::story,
    stories::{after_paused_canary, deploy, leases_with_a_route},
    tenant_file::{DB, Edit, Hook, Image, Job, Strategy, WEB, WEB_API},
    world::World,
};

const MEND_ALL: Event = Node(Nodes::All, Mend);

/// The world after these parts of a sequence, which must keep every invariant.
#[track_caller]
fn play(parts: &[&[Event]]) -> World {
    let sequence = Sequence { variations: vec![Variation::SeveralNodes], events: parts.concat() };
    World::play(&sequence).unwrap_or_else(|_| panic!("{}", story(sequence).unwrap()))
}

/// The uid and the node of each pod of `service` that gets traffic.
fn serving(world: &World, service: &str) -> Vec<(String, String)> {
    let pods =
        world.wire.cluster.pods_in(&world.namespace).filter(|pod| pod.is_serving() && pod.service() == Some(service));
    pods.map(|pod| (pod.uid.clone(), pod.node.clone().unwrap())).collect()
}

#[test]
fn an_update_with_no_node_to_go_to_waits_for_hours_and_the_old_pod_serves() {
    let cordoned = [deploy(WEB, Edit::Add), Settle, Node(Nodes::All, Cordon), Settle];
    let update = [deploy(WEB, Edit::NewImage(Image::Good)), Minutes(180)];
    let world = play(&[&cordoned, &update]);
    assert_eq!((world.phase(), serving(&world, WEB)), ("Deploying", serving(&play(&[&cordoned]), WEB)));
    assert!(
        world.message().contains("would have no node") && world.message().contains("is cordoned"),
        "{}",
        world.message()
    );

    let world = play(&[&cordoned, &update, &[MEND_ALL, Settle]]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn an_update_goes_to_another_node_if_only_its_own_is_cordoned() {
    let world =
        play(&[&[deploy(WEB, Edit::Add), Settle, Node(Nodes::Of(WEB), Cordon), deploy(WEB, Edit::NewEnv), Settle]]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn an_update_on_full_nodes_takes_the_room_that_its_sibling_gives_up() {
    let full = [Deploy(vec![(WEB, Edit::Replicas(5)), (DB, Edit::Add)]), Settle];
    let swap = [Deploy(vec![(WEB, Edit::Replicas(4)), (DB, Edit::Replicas(2)), (DB, Edit::NewEnv)]), Settle];
    let world = play(&[&full, &swap]);
    assert_eq!((world.revision_states(), serving(&world, DB).len()), (vec!["superseded", "deployed"], 2));
}

#[test]
fn a_failed_update_goes_back_to_an_adopted_template_that_has_no_affinity() {
    let world = play(&[&[Adopt(vec![(WEB, Edit::Add)]), deploy(WEB, Edit::NewImage(Image::Crashing)), Settle]]);
    assert_eq!((world.phase(), serving(&world, WEB).len()), ("Failed", 1));
}

#[test]
fn the_way_back_gets_the_room_of_a_service_that_only_the_failed_revision_has() {
    let adopted = Adopt(vec![(DB, Edit::AddVolume), (WEB, Edit::Replicas(2))]);
    let update = Deploy(vec![(WEB, Edit::NewEnv), (WEB_API, Edit::NewImage(Image::Crashing)), (DB, Edit::NewEnv)]);
    let world = play(&[&[adopted, update, Settle]]);
    assert_eq!((world.phase(), serving(&world, WEB).len(), world.share_of_newest(WEB)), ("Failed", 2, 0));
}

#[test]
fn a_pod_on_a_lost_node_does_not_hold_up_an_update_before_or_after_its_eviction() {
    for pause in [Settle, Minutes(12)] {
        let world = play(&[&[
            deploy(WEB, Edit::Add),
            Settle,
            Node(Nodes::Of(WEB), Lose),
            pause,
            deploy(WEB, Edit::NewEnv),
            Settle,
        ]]);
        assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
    }
}

#[test]
fn a_volume_on_a_lost_node_gets_no_second_writer_and_holds_up_only_its_own_update() {
    let lost = [deploy(DB, Edit::AddVolume), Settle, Node(Nodes::Of(DB), Lose), Minutes(12)];
    let own_update = [deploy(DB, Edit::NewEnv), Minutes(180)];
    let world = play(&[&lost, &own_update]);
    assert_eq!((world.revision_states(), serving(&world, DB)), (vec!["deployed", "pending"], vec![]));
    let message = world.message();
    assert!(
        message.contains("may still be writing") && message.contains("out-of-service=nodeshutdown:NoExecute"),
        "{message}"
    );
    assert_eq!(play(&[&lost, &own_update, &[MEND_ALL, Settle]]).phase(), "Running");

    let world = play(&[&lost, &[deploy(WEB, Edit::NewEnv), Settle]]);
    assert_eq!((world.revision_states(), world.share_of_newest(WEB)), (vec!["superseded", "deployed"], 100));
}

#[test]
fn a_closed_lease_with_a_pod_on_a_lost_node_leaves_its_hostname_to_its_owners_next() {
    let closed = [deploy(WEB, Edit::AcceptHost), Settle, Node(Nodes::Of(WEB), Lose), Close(Lease::Main)];
    let world = play(&[&closed, &[RivalDeploys(Lease::Twin), Settle]]);
    assert_eq!((world.phase(), leases_with_a_route(&world)), ("Closing", vec![Lease::Twin]));
    assert_eq!(play(&[&closed, &[Settle, MEND_ALL, Settle]]).phase(), "Closed");
}

#[test]
fn a_drain_begins_at_its_time_and_moves_every_replica() {
    let running = [deploy(WEB, Edit::Replicas(3)), Settle];
    let before = serving(&play(&[&running]), WEB);
    let announced = [Node(Nodes::Of(WEB), Announce), Minutes(3)];
    let world = play(&[&running, &announced]);
    assert!(
        serving(&world, WEB) == before && world.message().contains("is drained from 2030-01-01T00:10:"),
        "{}",
        world.message()
    );

    let world = play(&[&running, &announced, &[Minutes(12)]]);
    let after = serving(&world, WEB);
    assert!(after.len() == 3 && after.iter().all(|(_, node)| *node != before[0].1), "{after:?}");
    assert_eq!(after.iter().filter(|pod| before.contains(pod)).count(), 2);
}

#[test]
fn a_drain_leaves_a_pod_that_fits_nowhere_else() {
    let cordoned = [deploy(WEB, Edit::Add), Settle, Node(Nodes::All, Cordon), Settle];
    let world = play(&[&cordoned, &[Node(Nodes::Of(WEB), Drain), Minutes(45)]]);
    assert_eq!(serving(&world, WEB), serving(&play(&[&cordoned]), WEB));
}

#[test]
fn a_reset_connection_in_a_long_pull_fails_nothing_although_replicas_pull_in_turn_for_over_an_hour() {
    let update = [deploy(WEB, Edit::Replicas(6)), Settle, deploy(WEB, Edit::NewImage(Image::PullIsReset)), Minutes(65)];
    assert_eq!(play(&[&update]).revision_states(), ["deployed", "pending"]);
    let world = play(&[&update, &[Minutes(60)]]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Running", 100));
}

#[test]
fn a_sweep_of_finished_pods_neither_fails_nor_repeats_a_prepull() {
    let canary =
        after_paused_canary(&[deploy(WEB, Edit::NewImage(Image::Good)), Minutes(12), SweepFinishedPods, Minutes(12)]);
    let world = play(&[&canary]);
    assert_eq!((world.phase(), world.share_of_newest(WEB)), ("Deploying", 20));

    let update = Deploy(vec![(WEB, Edit::NewImage(Image::SlowToPull)), (WEB, Edit::Job(Hook::Upgrade, Job::Slow))]);
    let world = play(&[&[deploy(WEB, Edit::Add), Settle, update, Minutes(12), SweepFinishedPods, Settle]]);
    assert!(world.wire.cluster.pods.iter().all(|pod| pod.owner.is_some()), "the image is pre-pulled again");
}

#[test]
fn a_way_back_that_waits_for_room_goes_on_as_soon_as_a_node_returns() {
    let interrupted = [deploy(WEB, Edit::NewEnv), Rounds(2), Node(Nodes::Of(WEB), Lose)];
    let world = play(&[
        &[Adopt(vec![(DB, Edit::AddVolume), (WEB, Edit::Replicas(2))])],
        &interrupted,
        &[deploy(WEB, Edit::NewImage(Image::Crashing)), Settle, MEND_ALL, Settle],
    ]);
    assert_eq!((world.phase(), serving(&world, WEB).len()), ("Failed", 2));
}

#[test]
fn an_edited_deployment_does_not_wait_for_its_pod_on_a_lost_node_while_its_repair_waits_for_a_job() {
    let world = play(&[
        &[deploy(DB, Edit::Job(Hook::Provision, Job::Slow)), Settle, Node(Nodes::Of(WEB), Lose)],
        &[deploy(DB, Edit::Strategy(Strategy::ManualCanary))],
        &[Drift(event::Drift::RemoveField(WEB, Hardening::AutomountServiceAccountToken)), Settle],
    ]);
    assert_eq!(serving(&world, WEB).len(), 1);
}

#[test]
fn a_way_back_whose_room_was_sold_keeps_serving_and_goes_on_once_that_is_free() {
    let adopted = Adopt(vec![(DB, Edit::AddVolume), (WEB, Edit::Replicas(2))]);
    let smaller = Deploy(vec![
        (WEB, Edit::Remove),
        (WEB_API, Edit::Job(Hook::Provision, Job::Hang)),
        (WEB, Edit::NewImage(Image::SlowToStart)),
    ]);
    let sold = [adopted, smaller, Settle, RivalDeploys(Lease::Stranger), Minutes(45)];
    let waiting = play(&[&sold]);
    assert_eq!((waiting.phase(), serving(&waiting, WEB).len()), ("Failed", 1));
    assert!(waiting.message().contains("would have no node"), "{}", waiting.message());
    assert_eq!(serving(&play(&[&sold, &[Close(Lease::Stranger), Minutes(5)]]), WEB).len(), 2);
}
