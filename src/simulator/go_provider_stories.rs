//! Sequences in which the Go provider comes back beside the daemon.

use super::{
    event::{
        Drift,
        Event::{self, *},
        Hardening, NodeEvent, Nodes, Sequence, Variation,
    },
    search::story,
    stories::deploy,
    tenant_file::{Edit, Image, WEB},
    world::World,
};

/// The world after these parts of a sequence, which must keep every invariant.
#[track_caller]
fn play(parts: &[&[Event]]) -> World {
    let sequence = Sequence { variations: Vec::new(), events: parts.concat() };
    World::play(&sequence).unwrap_or_else(|_| panic!("{}", story(sequence).unwrap()))
}

/// Whether the pod template of `web` has a field that the Go provider does not write.
fn has_our_template(world: &World) -> bool {
    let (_, workload) = world.wire.cluster.workload(&world.namespace, WEB).unwrap();
    !workload["spec"]["template"]["spec"]["enableServiceLinks"].is_null()
}

#[test]
fn its_edits_stay_until_it_stops_but_for_those_of_the_isolation() {
    let rewritten = [
        deploy(WEB, Edit::Add),
        Settle,
        GoProviderReturns,
        Settle,
        Event::Drift(Drift::RemoveField(WEB, Hardening::EnableServiceLinks)),
        // An invariant fails unless this one is repaired.
        Event::Drift(Drift::WidenPolicy),
        Minutes(30),
    ];
    let world = play(&[&rewritten]);
    assert_eq!((world.phase(), has_our_template(&world)), ("Running", false));
    assert_eq!(world.message(), "an edit of Deployment web is not undone while the Go provider runs beside Leasehold");

    let world = play(&[&rewritten, &[GoProviderStops, Settle]]);
    assert_eq!((world.message().as_str(), has_our_template(&world)), ("", true));
}

#[test]
fn commands_still_act_beside_it() {
    let beside = [deploy(WEB, Edit::Add), Settle, GoProviderReturns, Settle];
    for commands in [vec![deploy(WEB, Edit::NewImage(Image::Good))], vec![Suspend, Settle, Resume]] {
        let world = play(&[&beside, &commands, &[Settle]]);
        assert_eq!((world.phase(), world.message().as_str()), ("Running", ""));
    }
}

#[test]
fn an_edit_is_undone_if_it_leaves_a_service_waiting_for_a_lost_node() {
    let edit = Event::Drift(Drift::RemoveField(WEB, Hardening::EnableServiceLinks));
    let lost = Node(Nodes::Of(WEB), NodeEvent::Lose);
    let events = vec![deploy(WEB, Edit::Add), Settle, lost, GoProviderReturns, edit, Settle];
    let world = World::play(&Sequence { variations: vec![Variation::SeveralNodes], events }).unwrap();
    assert!(has_our_template(&world));
}
