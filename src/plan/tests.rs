//! The planner's decisions, each tried on one lease in a cluster that acts at once.

use std::{sync::Arc, time::Duration};

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::operation::{Action, Existing, Operation, Subject};
use crate::{
    base::{rejection::Rejection, time::add_duration},
    builder::object::Kind,
    intake::request::{LeaseCommand, OutsideAction},
    observed::{chain::ChainFacts, event::Event, lease::StoredRevision, pod::Pod},
    record::{revision::Revision, tenancy::LeaseRecord},
    settings::Settings,
    simulator::instant::{World, sdl},
    status::summary::{self, LeaseState},
};

/// A world in which `services` are deployed, with an empty log.
fn running(services: &Value) -> World {
    let mut world = World::new(&[]);
    world.deploy(services).unwrap();
    assert_eq!(world.states(), ["deployed"]);
    world.log.clear();
    world
}

fn image(world: &World, kind: Kind, service: &str) -> Value {
    world.stored[&(kind, service.into())]["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

/// The reason why the last revision failed.
fn failure(world: &World) -> &str {
    &world.record().status.revisions.last().unwrap().failure.as_ref().unwrap().reason
}

fn service() -> impl Strategy<Value = Value> {
    let expose = (select(&[22, 80, 443][..]), any::<bool>(), any::<bool>()).prop_map(|(port, udp, global)| {
        json!({"port": port, "proto": if udp { "udp" } else { "tcp" }, "to": [{"global": global}]})
    });
    let volumes = select(vec![json!({}), json!({}), json!({"a": "1Gi"}), json!({"a": "1Gi", "b": "1Gi"})]);
    (select(&["one", "two"][..]), vec("[AB]=[01]", 0..2), vec(expose, 0..3), 1..3, volumes, any::<[bool; 2]>())
        .prop_map(|(image, env, exposes, count, volumes, [login, reads])| {
            json!({
                "image": image, "env": env, "expose": exposes, "count": count, "volumes": volumes,
                "credentials": login.then(|| json!({"host": "r.test", "username": "me", "password": image})),
                "params": {"permissions": {"read": reads.then_some(["logs"])}},
            })
        })
}

fn services() -> impl Strategy<Value = Value> {
    (btree_map("[a-c]", service(), 0..3), vec(select(&["x.test", "y.test"][..]), 0..2)).prop_map(
        |(mut services, hosts)| {
            services
                .insert("front".into(), json!({"expose": [{"port": 80, "accept": hosts, "to": [{"global": true}]}]}));
            Value::from_iter(services)
        },
    )
}

/// The stored objects, less the node ports that the cluster picked for them.
fn without_node_ports(world: &World) -> Vec<Value> {
    let mut objects: Vec<Value> = world.stored.values().cloned().collect();
    let ports = objects.iter_mut().filter_map(|object| object.pointer_mut("/spec/ports")?.as_array_mut()).flatten();
    for port in ports {
        port.as_object_mut().unwrap().remove("nodePort");
    }
    objects
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_update_ends_where_a_fresh_deploy_does_and_then_plans_nothing(
        first in services(),
        second in services(),
        steps_between in 0..5,
        gateway: bool,
    ) {
        let settings = [("ingress-mode", if gateway { "gateway-api" } else { "ingress" }), ("cpu-commit-level", "1.5")];
        let mut updated = World::new(&settings);
        let mut fresh = World::new(&settings);
        updated.accept(LeaseCommand::deploy(sdl(&first), None)).unwrap();
        for _ in 0..steps_between { updated.step(); }
        let before = updated.pods("front");
        match updated.deploy(&second) {
            Err(Rejection::Conflict(cause)) => prop_assume!(!cause.contains("cannot be removed")),
            other => other.unwrap(),
        }
        fresh.deploy(&second).unwrap();
        prop_assert_eq!(without_node_ports(&updated), without_node_ports(&fresh));
        prop_assert_eq!(updated.observed.pods.keys().collect::<Vec<_>>(), fresh.observed.pods.keys().collect::<Vec<_>>());
        prop_assert_eq!(updated.plan().graph.into_operations(), []);
        prop_assert_eq!(updated.states().pop(), Some("deployed"));
        prop_assert!(before.is_empty() || updated.pods("front") == before);
    }
}

#[test]
fn no_workload_comes_before_its_policies_and_no_route_before_its_claim() {
    let mut world = World::new(&[]);
    let services =
        json!({"web": {"expose": [{"port": 22, "to": [{"global": true}]}, {"port": 80, "to": [{"global": true}]}]}});
    world.accept(LeaseCommand::deploy(sdl(&services), None)).unwrap();
    let graph = world.plan().graph;
    let line = |operation: &Operation| {
        let after: Vec<String> = operation
            .after
            .iter()
            .map(|step| graph.operations()[*step].action.subject().0.to_owned() + &step.to_string())
            .collect();
        format!("{} <- {}", operation.action.id(), after.join(" "))
    };
    insta::assert_snapshot!("first_deploy", graph.operations().iter().map(line).collect::<Vec<_>>().join("\n"));
}

#[test]
fn new_settings_reach_every_object_but_the_pod_template() {
    let mut world = running(&json!({"a": {}, "b": {}}));
    let pods = [world.pods("a"), world.pods("b")];
    let settings =
        [("cpu-commit-level", "4"), ("ingress-mode", "gateway-api"), ("deployment-ingress-domain", "new.test")];
    world.settings = Settings::from_pairs(settings).unwrap();
    world.settle();
    assert_eq!(
        world.stored.keys().filter(|key| key.0.is_route()).map(|key| key.0).collect::<Vec<_>>(),
        [Kind::HttpRoute; 2]
    );
    assert_eq!([world.pods("a"), world.pods("b")], pods);

    world.deploy(&json!({"a": {"env": ["NEW=1"]}, "b": {"count": 2}})).unwrap();
    world.submit(LeaseCommand::Rollback { revision: None }).unwrap();
    assert_eq!((world.pods("a") == pods[0], world.pods("b") == pods[1]), (false, true));
    assert_eq!(world.states(), ["superseded", "superseded", "deployed"]);
}

#[test]
fn nothing_changes_until_every_new_image_is_pulled() {
    let mut world = running(&json!({"a": {}, "b": {}}));
    world.deploy(&json!({"a": {"env": ["NEW=1"]}, "b": {}, "c": {"image": "missing"}})).unwrap();
    assert_eq!(world.log, ["create/Pod/c-proof-2", "delete/Pod/c-proof-2"]);
    assert_eq!((world.states(), failure(&world)), (vec!["deployed", "failed"], "ImagePull"));
}

#[test]
fn what_an_update_drops_stays_until_the_update_is_ready_and_a_failure_goes_back() {
    let mut world = running(&json!({"old": {}, "web": {}}));
    let before = world.stored.clone();
    let old = world.pods("old");
    world.deploy(&json!({"web": {"image": "crashing"}})).unwrap();
    assert_eq!((failure(&world), world.pods("old")), ("Crashing", old));
    assert_eq!(world.stored, before);
}

#[test]
fn a_service_with_a_volume_goes_back_only_if_the_new_container_never_started() {
    let version = |image: &str| json!({"db": {"image": image, "volumes": {"data": "1Gi"}}, "web": {"env": [format!("V={image}")]}});
    let mut world = running(&version("good"));
    world.deploy(&version("unstartable")).unwrap();
    assert_eq!(image(&world, Kind::StatefulSet, "db"), "good");

    world.deploy(&version("crashing")).unwrap();
    assert_eq!(world.record().status.fallback, [("db".into(), 3), ("web".into(), 1)].into());
    assert!(summary::message(&world.observed).contains("db stays on revision 3"));
    world.deploy(&version("missing")).unwrap();
    assert_eq!(image(&world, Kind::StatefulSet, "db"), "crashing");

    world.submit(LeaseCommand::Rollback { revision: None }).unwrap();
    assert_eq!(
        (image(&world, Kind::StatefulSet, "db"), LeaseState::observed(&world.observed)),
        (json!("good"), Some(LeaseState::Running))
    );
}

#[test]
fn going_back_to_the_deployed_template_waits_for_its_pods() {
    let version = |image: &str| json!({"db": {"image": image, "volumes": {"data": "1Gi"}}});
    let mut world = running(&version("good"));
    world.deploy(&version("crashing")).unwrap();
    world.accept(LeaseCommand::Rollback { revision: None }).unwrap();
    assert!(world.plan().graph.actions().any(|action| action.id() == "await-readiness/StatefulSet/db"));
}

#[test]
fn a_replica_on_the_old_template_is_not_replaced_by_one_that_crashes() {
    let version = |image: &str| json!({"db": {"image": image, "count": 2, "volumes": {"data": "1Gi"}}});
    let mut world = running(&version("good"));
    let mut old = world.observed.pods["db-0"].clone();
    world.deploy(&version("crashing")).unwrap();
    let broken = Arc::make_mut(&mut old);
    broken.ready = false;
    broken.restarts = 5;
    broken.state = "CrashLoopBackOff".into();
    world.observed.pods.insert("db-0".into(), old);
    assert_eq!(world.plan().graph.into_operations(), []);
}

#[test]
fn the_end_of_a_long_pull_is_progress() {
    let mut world = running(&json!({"web": {}}));
    world.deploy(&json!({"web": {"image": "slow"}})).unwrap();
    world.now = add_duration(world.now, Duration::from_mins(10));
    Arc::make_mut(world.observed.pods.get_mut("web-proof-2").unwrap()).pulled = true;
    world.step();
    world.observed.pods.remove("web-0");
    assert_eq!((world.states(), world.plan().fault), (vec!["deployed", "pending"], None));
}

#[test]
fn a_lease_that_lost_its_records_keeps_its_pods_and_what_it_can_fall_back_to() {
    let mut world = running(&json!({"web": {}}));
    let pods = world.pods("web");
    world.observed.record = None;
    world.deploy(&json!({"web": {"image": "missing"}})).unwrap();
    assert_eq!((failure(&world), &world.record().status.fallback), ("ImagePull", &[("web".into(), 1)].into()));

    world.observed.record = None;
    world.observed.revisions.clear();
    world.settings = Settings::from_pairs([("cpu-commit-level", "4")]).unwrap();
    world.deploy(&json!({"web": {}})).unwrap();
    assert_eq!((world.states(), world.pods("web")), (vec!["deployed"], pods));
}

#[test]
fn a_sibling_that_was_down_already_does_not_fail_an_update() {
    let mut world = running(&json!({"down": {}, "web": {}}));
    Arc::make_mut(world.observed.pods.get_mut("down-0").unwrap()).ready = false;
    world.refresh(&(Kind::Deployment, "down".into()));
    world.deploy(&json!({"down": {}, "web": {"image": "better"}})).unwrap();
    assert_eq!(
        (world.states(), LeaseState::observed(&world.observed)),
        (vec!["superseded", "deployed"], Some(LeaseState::Degraded))
    );
}

fn event_of_web(severity: &str, reason: &str, message: &str, count: u32) -> Event {
    let pod = json!({"kind": "Pod", "name": "web-0"});
    Event::read(&json!({"type": severity, "reason": reason, "message": message, "count": count, "involvedObject": pod}))
}

#[test]
fn a_pull_that_is_cut_off_fails_a_revision_only_the_third_time() {
    let mut world = World::new(&[]);
    world.deploy(&json!({"web": {"image": "reset"}})).unwrap();
    for (failures, state) in [(1, "pending"), (2, "pending"), (3, "failed")] {
        world.events = vec![
            event_of_web("Normal", "Pulling", "", failures),
            event_of_web("Warning", "Failed", "Failed to pull image: connection reset by peer", failures),
        ];
        world.wait(600);
        assert_eq!(world.states(), [state]);
    }
    assert_eq!(failure(&world), "ImagePull");
}

#[test]
fn a_container_gets_all_the_time_that_its_startup_probe_allows() {
    let policy = r#"LEASEHOLD_POLICY={"startup": {"http": "/health", "period": "10s", "failures": 180}}"#;
    let mut world = World::new(&[]);
    world.deploy(&json!({"web": {"image": "loading", "env": [policy]}})).unwrap();
    world.wait(34 * 60);
    assert_eq!(world.states(), ["pending"]);
    world.wait(2 * 60);
    assert_eq!(failure(&world), "Stalled");
}

#[test]
fn a_shell_in_a_stalled_update_does_not_put_off_its_failure() {
    let mut world = World::new(&[]);
    world.deploy(&json!({"web": {"image": "loading"}})).unwrap();
    for _ in 0..3 {
        world.wait(99);
        world.submit(LeaseCommand::Audit(OutsideAction::Exec)).unwrap();
    }
    assert_eq!(world.states(), ["pending"]);
    world.wait(60);
    assert_eq!(failure(&world), "Stalled");
}

#[test]
fn a_stall_fails_a_revision_but_a_pull_or_an_outage_does_not() {
    let slow = || {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {"image": "slow"}})).unwrap();
        world.wait(299);
        assert_eq!(world.states(), ["pending"]);
        world
    };
    let mut stalled = slow();
    stalled.events.push(event_of_web("Warning", "FailedMount", "", 1));
    stalled.wait(10);
    assert_eq!(failure(&stalled), "Stalled");

    let mut pulling = slow();
    pulling.events.push(event_of_web("Normal", "Pulling", "", 1));
    pulling.wait(1500);
    // Events expire while a pull goes on.
    pulling.events.clear();
    pulling.wait(1500);
    assert_eq!(pulling.states(), ["pending"]);
    pulling.wait(400);
    assert_eq!(failure(&pulling), "TimedOut");

    let mut cut_off = slow();
    cut_off.timeouts_start_at = add_duration(cut_off.now, Duration::from_hours(5));
    cut_off.wait(5 * 3600 + 299);
    assert_eq!(cut_off.states(), ["pending"]);
}

#[test]
fn a_slow_pull_after_an_init_containers_is_no_stall() {
    let state_after = |reasons: &[&str]| {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {"image": "slow"}})).unwrap();
        let event = |reason: &&str| match *reason {
            "Failed" => event_of_web("Warning", reason, "Failed to pull image: connection reset by peer", 1),
            _ => event_of_web("Normal", reason, "", 1),
        };
        world.events = reasons.iter().map(event).collect();
        world.wait(600);
        world.states()[0]
    };
    assert_eq!(state_after(&["Pulled", "Pulling"]), "pending");
    assert_eq!(state_after(&["Pulling", "Failed", "Pulling", "Pulled", "Pulling", "Failed"]), "pending");
    assert_eq!(state_after(&["Pulled", "Pulling", "Failed", "Pulling", "Failed", "Pulling", "Failed"]), "failed");
    assert_eq!(state_after(&["Pulled"]), "failed");
    assert_eq!(state_after(&["Pulled", "Pulling", "Pulled"]), "failed");
}

#[test]
fn the_same_manifest_again_does_nothing_unless_it_failed() {
    let mut world = running(&json!({"web": {}}));
    world.deploy(&json!({"web": {}})).unwrap();
    assert_eq!((world.states().len(), world.log.len()), (1, 0));

    let mut world = World::new(&[]);
    let broken = json!({"web": {"image": "missing"}});
    world.deploy(&broken).unwrap();
    let first = world.pods("web");
    world.deploy(&broken).unwrap();
    assert_eq!(world.states(), ["failed", "failed"]);
    assert_ne!(world.pods("web"), first);
}

#[test]
fn a_volume_may_be_added_but_never_changed_or_dropped() {
    let with = |volumes: Value| json!({"db": {"volumes": volumes}, "web": {}});
    let mut world = running(&with(json!({})));
    world.deploy(&with(json!({"data": "1Gi"}))).unwrap();
    world.deploy(&with(json!({"data": "1Gi", "more": "1Gi"}))).unwrap();
    let workloads: Vec<&String> =
        world.log.iter().filter(|id| id.contains("Deployment") || id.contains("StatefulSet")).collect();
    assert_eq!(
        workloads,
        ["recreate/Deployment/db", "create/StatefulSet/db", "recreate/StatefulSet/db", "create/StatefulSet/db"]
    );

    let refused = [
        (with(json!({"data": "2Gi", "more": "1Gi"})), "`data` cannot change its size or class"),
        (with(json!({"renamed": "1Gi", "more": "1Gi"})), "`data` cannot be removed or renamed"),
        (json!({"web": {}}), "`more` cannot be removed"),
    ];
    for (services, cause) in refused {
        assert!(world.deploy(&services).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn node_ports_survive_their_service_and_their_siblings() {
    let with = |ports: &[u32]| json!({"web": {"expose": ports.iter().map(|port| json!({"port": port, "to": [{"global": true}]})).collect::<Vec<_>>()}});
    let number = |world: &World| world.record().status.node_ports.iter().find(|port| port.port == 443).unwrap().number;
    let mut world = running(&with(&[443]));
    let first = number(&world);
    world.deploy(&with(&[22, 443])).unwrap();
    world.remove(&Existing { subject: Subject::Object(Kind::Service), name: "web-np".into(), uid: String::new() });
    world.settle();
    assert_eq!(number(&world), first);
    assert_eq!(world.stored[&(Kind::Service, "web-np".into())]["spec"]["ports"][1]["nodePort"], first);
}

#[test]
fn history_is_bounded_but_keeps_what_the_lease_can_fall_back_to() {
    let mut world = World::new(&[("revision-history-limit", "3")]);
    world.deploy(&json!({"web": {}})).unwrap();
    for _ in 0..6 {
        world.deploy(&json!({"web": {"image": "missing"}})).unwrap();
    }
    assert_eq!(world.record().spec.revisions.iter().map(|entry| entry.number).collect::<Vec<_>>(), [1, 5, 6, 7]);
    assert_eq!(world.observed.revisions.len(), 4);
}

#[test]
fn piles_of_dead_pods_are_trimmed() {
    let mut world = running(&json!({"web": {}}));
    let pod = world.observed.pods["web-0"].clone();
    for name in (0..5).map(|n| format!("evicted-{n}")) {
        world
            .observed
            .pods
            .insert(name.clone(), Arc::new(Pod { name, has_ended: true, ready: false, ..(*pod).clone() }));
    }
    assert_eq!(
        world.plan().graph.actions().map(Action::id).collect::<Vec<_>>(),
        ["delete/Pod/evicted-3", "delete/Pod/evicted-4"]
    );
}

#[test]
fn a_closed_lease_keeps_its_reason_for_the_retention_and_takes_no_manifest() {
    let mut world = running(&json!({"web": {}}));
    world.submit(LeaseCommand::Close { reason: "unpaid".into(), is_unpaid: true }).unwrap();
    assert!(world.stored.is_empty() && world.observed.revisions.is_empty());
    world.wait(24 * 3600 - 1);
    assert_eq!(
        (LeaseState::observed(&world.observed), summary::message(&world.observed).as_str()),
        (Some(LeaseState::Closed), "unpaid")
    );
    assert!(matches!(world.deploy(&json!({"web": {}})), Err(Rejection::Conflict(_))));
    world.wait(1);
    assert!(world.observed.is_empty());
}

#[test]
fn a_long_grace_is_capped_and_is_taken_back_only_from_a_lease_that_is_not_paid() {
    let policy = |text: &str| json!({"env": [format!("LEASEHOLD_POLICY={text}")]});
    for (is_unpaid, expected) in [(true, vec![("long-0", 35)]), (false, vec![])] {
        let mut world = running(&json!({"long": policy("{grace: 1h, drain: 5s}"), "short": policy("{grace: 5s}")}));
        assert_eq!(world.observed.pods.values().map(|pod| pod.grace_seconds).collect::<Vec<_>>(), [305, 5]);
        world.accept(LeaseCommand::Close { reason: String::new(), is_unpaid }).unwrap();
        let graph = world.plan().graph;
        let mut shortened = Vec::new();
        for Operation { action, after } in graph.operations() {
            if let Action::DeleteWithin { pod, seconds } = action {
                assert!(graph.operations()[after[0]].action.id().starts_with("delete/Namespace/"));
                shortened.push((pod.name.as_str(), *seconds));
            }
        }
        assert_eq!(shortened, expected);
    }
}

#[test]
fn a_notice_has_one_event_however_its_estimate_moves() {
    let mut world = running(&json!({"web": {}}));
    let owed = world.record().status.unpublished_events.len();
    for facts in [Some(10), Some(20), None, Some(30)].map(|height| Some(ChainFacts::ending(&world.id, height?))) {
        world.observed.chain = facts.map(Arc::new);
        world.settle();
    }
    world.submit(LeaseCommand::Suspend { reason: "abuse".into() }).unwrap();
    let events = world.record().status.unpublished_events.iter().skip(owed);
    assert_eq!(
        events.map(|event| format!("{}: {}", event.reason, event.message)).collect::<Vec<_>>(),
        [
            "FundsLow: the deployment's funds run out at block 1000, unless more are deposited; that is at about \
             2030-01-01T01:00:10Z",
            "Reclaiming: the provider is taking the lease back: manifest timeout; its pods may be stopped from \
             2030-01-02T00:00:00Z",
            "Suspended: the provider has suspended this lease: abuse",
        ]
    );
}

#[test]
fn a_lease_whose_record_is_gone_or_newer_is_left_alone() {
    let mut world = running(&json!({"web": {}}));
    let pods = world.pods("web");
    let mut secret = world.observed.revision(1).unwrap().clone().encode("lease").secret;
    let newer = LeaseRecord::read(&json!({"spec": {"format": 2}})).map(Arc::new);
    for record in [Some(newer), None] {
        world.observed.record = record;
        world.wait(100_000);
        assert_eq!(world.log, [""; 0]);
    }
    world.settings = Settings::from_pairs([("cpu-commit-level", "4")]).unwrap();
    world.deploy(&json!({"web": {}})).unwrap();
    assert_eq!((world.pods("web"), world.record().spec.revision), (pods, 2));

    secret["data"]["revision.json"] = data_encoding::BASE64.encode(br#"{"format":2}"#).into();
    assert!(Revision::decode(&secret).is_err_and(|cause| cause.to_string().contains("run the newer release")));
    world.observed.revisions.insert("newer".into(), StoredRevision::read(&secret).into());
    assert!(
        world
            .deploy(&json!({"web": {"image": "other"}}))
            .is_err_and(|cause| cause.to_string().contains("left untouched"))
    );
}

#[test]
fn ranks_fill_the_range_and_only_a_duplicate_or_a_stranded_one_moves() {
    let mut world = World::new(&[("pod-metadata-url", "http://meta.test")]);
    world.deploy(&json!({"web": {"count": 4}})).unwrap();
    let ranks =
        |world: &World| world.observed.pods_of(&"web".into()).map(|pod| pod.rank().unwrap()).collect::<Vec<_>>();
    assert_eq!(ranks(&world), [0, 1, 2, 3]);
    for (name, rank) in [("web-0", Some(7)), ("web-1", Some(3)), ("web-2", None)] {
        Arc::make_mut(world.observed.pods.get_mut(name).unwrap()).rank = rank;
    }
    world.settle();
    assert_eq!(ranks(&world), [1, 3, 0, 2]);
}
