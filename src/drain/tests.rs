//! The commands on one node, and the survey of one lease's pods. Whole drains are played by `crate::simulator`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    command::{self, DrainCommand, NodeChange},
    survey::{DrainState, MoveState, Survey, Surveyor},
};
use crate::{
    base::{json::put, rejection::Rejection, time::add_duration},
    capacity::{
        lease_allocation,
        ledger::Ledger,
        ledger_object::LedgerObject,
        tests::{node, nvidia_runtime_class},
    },
    lease::LeaseNamespace,
    observed::node::Node,
    simulator::instant::World,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const DRAIN_NOW: DrainCommand = DrainCommand::Drain(None);

fn apply(node: &mut Value, change: Option<NodeChange>) {
    let patch = change.unwrap().patch();
    put(node, &["metadata", "annotations"], patch["metadata"]["annotations"].clone());
    node["metadata"]["annotations"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    put(node, &["spec"], patch["spec"].clone());
}

fn order(node: &mut Value, command: DrainCommand) {
    apply(node, command::decide(command, &Node::read(node), NOW).unwrap());
}

/// Whether the node is cordoned, and whether its maintenance has started, if it has one.
fn state(node: &Value) -> (bool, Option<bool>) {
    let node = Node::read(node);
    (node.is_cordoned, node.maintenance().map(|maintenance| maintenance.has_started))
}

#[test]
fn an_announced_drain_cordons_at_its_time_and_cannot_be_put_off_then() {
    let mut node = node("n", &Value::Null, &Value::Null);
    let at = add_duration(NOW, Duration::from_hours(1));
    order(&mut node, DrainCommand::Drain(Some(at)));
    assert_eq!((state(&node), command::due(&Node::read(&node), NOW)), ((false, Some(false)), None));

    let start = command::due(&Node::read(&node), at);
    apply(&mut node, start);
    assert_eq!(state(&node), (true, Some(true)));
    assert_eq!(command::decide(DRAIN_NOW, &Node::read(&node), NOW).unwrap(), None);
    assert!(matches!(
        command::decide(DrainCommand::Drain(Some(at)), &Node::read(&node), NOW),
        Err(Rejection::Conflict(_))
    ));
}

#[test]
fn the_end_of_a_drain_leaves_a_cordon_that_was_there_before_it() {
    for was_cordoned in [false, true] {
        let mut node = node("n", &Value::Null, &Value::Null);
        node["spec"]["unschedulable"] = was_cordoned.into();
        order(&mut node, DRAIN_NOW);
        order(&mut node, DrainCommand::Undrain);
        assert_eq!(state(&node), (was_cordoned, None));
    }
}

#[test]
fn uncordoning_the_node_ends_its_drain() {
    let mut node = node("n", &Value::Null, &Value::Null);
    order(&mut node, DRAIN_NOW);
    node["spec"]["unschedulable"] = Value::Null;
    let end = command::due(&Node::read(&node), NOW);
    assert_eq!(end, Some(NodeChange { maintenance: None, is_cordoned: false }));
}

/// The survey of a draining node that has a T4 and all of the lease's pods, beside a node with these CPUs and no GPU.
fn survey(world: &World, other_cpus: u32) -> Survey {
    let labels = json!({"akash.network/capabilities.gpu.vendor.nvidia.model.t4": "1"});
    let mut drained = node("node", &json!({"nvidia.com/gpu": "1"}), &labels);
    order(&mut drained, DRAIN_NOW);
    let drained = Arc::new(Node::read(&drained));
    let other = Node::read(&node("other", &json!({"cpu": other_cpus.to_string()}), &Value::Null));

    let mut ledger = Ledger::default();
    ledger.set_object("node", Some(LedgerObject::Node(drained.clone())));
    ledger.set_object("other", Some(LedgerObject::Node(other.into())));
    ledger.set_object("nvidia", Some(nvidia_runtime_class()));
    let namespace = LeaseNamespace::of(&world.id);
    ledger.set_allocation(
        &namespace,
        lease_allocation::of(&world.observed, ledger.claims_of(&namespace), &world.settings),
    );
    let leases = [(namespace, Arc::new(world.observed.clone()))];
    Surveyor { leases: &leases, ledger: &ledger, settings: &world.settings, now: world.now }.survey(&drained)
}

fn running(services: &Value) -> World {
    let mut world = World::new(&[]);
    world.deploy(services).unwrap();
    world
}

#[test]
fn the_survey_says_what_ties_each_pod_and_what_its_move_costs() {
    let policy = r#"LEASEHOLD_POLICY={"readiness": {"http": "/"}, "drain": "5s"}"#;
    let world = running(&json!({
        "careful": {"count": 2, "cpu": "100m", "env": [policy]},
        "plain": {"count": 2, "cpu": "100m"},
        "single": {"cpu": "100m"},
        "train": {"cpu": "100m", "gpu": {"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "t4"}]}}}},
    }));
    let lines = survey(&world, 4).moves.into_iter().map(|found| {
        format!("{} | {} | {} | {:?}", found.pod.name, found.ties.join(", "), found.downtime, found.state)
    });
    insta::assert_snapshot!(lines.collect::<Vec<_>>().join("\n"));
}

#[test]
fn two_pods_are_not_both_promised_the_room_for_one() {
    let world = running(&json!({"a": {"cpu": 2}, "b": {"cpu": 2}}));
    let found = survey(&world, 3);
    assert_eq!((found.state, found.movable().count()), (DrainState::Draining, 1));
    assert!(matches!(&found.moves[1].state, MoveState::Blocked(cause) if cause.contains("cpu is 1 short")));
    assert_eq!(survey(&world, 1).state, DrainState::Blocked);
}

#[test]
fn a_replica_waits_for_an_unready_sibling_but_not_for_ever_even_if_that_flaps() {
    let mut world = running(&json!({"web": {"count": 2}}));
    Arc::make_mut(world.observed.pods.get_mut("web-1").unwrap()).ready = false;
    let movable = |world: &World| survey(world, 4).movable().map(|found| found.pod.name.clone()).collect::<Vec<_>>();
    assert_eq!(movable(&world), ["web-1"]);
    world.now = add_duration(world.now, world.settings.policies.max_disruption_wait);
    Arc::make_mut(world.observed.pods.get_mut("web-1").unwrap()).progressed = world.now;
    assert_eq!(movable(&world), ["web-0", "web-1"]);
}
