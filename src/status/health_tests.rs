//! What is said of leases at a glance, and the names and filters that find them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    filter::LeaseFilter,
    health::{self, Health},
    names::{Fit, LeaseName},
    top::{Grouping, SortKey, TalliedLease, Top},
};
use crate::{
    builder::object::Kind, intake::request::LeaseCommand, lease::LeaseNamespace, observed::object::LiveObject,
    simulator::instant::World, usage::sample::Sample,
};

fn running(services: &Value) -> World {
    let mut world = World::new(&[]);
    world.deploy(services).unwrap();
    world
}

/// The lease's state, whether it serves, and the reason. What is stored for kubectl must be the same.
fn glance(world: &mut World) -> String {
    world.settle();
    let health = Health::of(&world.observed, &world.settings, world.now);
    let status = &world.record().status;
    assert_eq!([status.serving.as_str(), &status.reason], [health.serving.as_str(), &health.concern.reason]);
    format!("{} {} {}", status.phase, status.serving, status.reason).trim_end().into()
}

fn message(world: &World) -> String {
    Health::of(&world.observed, &world.settings, world.now).message(&world.observed)
}

#[test]
fn a_failed_update_that_serves_is_told_from_a_lease_that_is_down() {
    let mut world = running(&json!({"web": {}}));
    assert_eq!(glance(&mut world), "Running serving");
    world.deploy(&json!({"web": {"image": "missing"}})).unwrap();
    assert_eq!(glance(&mut world), "Failed serving UpdateFailed");
    world.submit(LeaseCommand::Suspend { reason: String::new() }).unwrap();
    assert_eq!(glance(&mut world), "Suspended down");

    assert_eq!(glance(&mut running(&json!({"web": {"image": "missing"}}))), "Failed down ImagePull");
    assert_eq!(glance(&mut running(&json!({"web": {"image": "loading"}}))), "Deploying down");
    let mut crashing = running(&json!({"db": {}, "web": {"image": "crashing"}}));
    assert_eq!(glance(&mut crashing), "Failed partial Crashing");
    assert_eq!(
        message(&crashing),
        "revision 1 failed: service web: its container has been restarted 3 times, and has stopped again: exit code 1"
    );
}

#[test]
fn an_oom_kill_is_named_between_restarts_and_for_a_quarter_of_an_hour() {
    let mut world = running(&json!({"web": {}}));
    let pod = Arc::make_mut(world.observed.pods.get_mut("web-0").unwrap());
    pod.restarts = 1;
    pod.last_stop = Some((world.now, "OOMKilled".into()));
    assert_eq!(glance(&mut world), "Running serving OOMKilled");
    assert!(
        message(&world)
            .starts_with("pod web-0 was killed at 2030-01-01T00:00:01Z for lack of memory, with a limit of ")
    );

    world.now = health::changes_at(&world.observed, world.now).unwrap();
    assert_eq!(world.now.to_string(), "2030-01-01T00:15:01Z");
    assert_eq!(glance(&mut world), "Running serving");
    assert_eq!(health::changes_at(&world.observed, world.now), None);
}

#[test]
fn pods_that_a_policy_denies_are_named_without_the_env_values_that_it_quotes() {
    let mut world = running(&json!({"web": {"env": ["PASSWORD=hunter2hunter2"]}}));
    let key = (Kind::Deployment, "web".to_owned());
    let mut deployment = world.stored[&key].clone();
    let denial = "pods is forbidden: ValidatingAdmissionPolicy 'x' denied hunter2hunter2";
    deployment["status"] = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "message": denial}]});
    world.observed.objects.insert(key, Arc::new(LiveObject::read(Kind::Deployment, &deployment)));
    world.observed.pods.clear();
    assert_eq!(Health::of(&world.observed, &world.settings, world.now).concern.reason, "PodsRefused");
    assert!(message(&world).contains("ValidatingAdmissionPolicy 'x' denied") && !message(&world).contains("hunter2"));
}

#[test]
fn only_a_finalizer_that_kubernetes_does_not_remove_itself_holds_a_close() {
    let held_by = |finalizers: &str| {
        let message = format!("Some content in the namespace has finalizers remaining: {finalizers}");
        let condition = json!({"type": "NamespaceFinalizersRemaining", "status": "True", "message": message});
        let metadata = json!({"deletionTimestamp": "2030-01-01T00:00:00Z"});
        LiveObject::read(Kind::Namespace, &json!({"metadata": metadata, "status": {"conditions": [condition]}})).held_by
    };
    assert_eq!(held_by("kubernetes.io/pvc-protection in 1 resource instances"), None);
    assert_eq!(
        held_by("kubernetes.io/pvc-protection in 1 resource instances, example.com/hold in 2 resource instances")
            .as_deref(),
        Some("the finalizer example.com/hold on an object in it")
    );
}

fn shop() -> World {
    let global = json!([{"global": true}]);
    let expose = json!([{"port": 80, "accept": ["shop.example.com"], "to": global}, {"port": 22, "to": global}]);
    running(&json!({"web": {"image": "acme/shop:1", "count": 2, "cpu": 2, "expose": expose}}))
}

#[test]
fn a_lease_is_found_by_each_name_that_it_has_and_by_no_other() {
    let world = shop();
    let owner = world.id.owner();
    let dseq = world.id.dseq();
    let port = world.record().status.node_ports[0].number;
    let fit = |name: &str| LeaseName::parse(name).unwrap().fit(&world.observed);
    let own = [
        world.id.to_string(),
        world.id.namespace(),
        format!(" {dseq} "),
        format!("{dseq}/1/1"),
        format!("{owner}/{dseq}"),
        world.id.order().to_string(),
        format!("akash1q...{}/{dseq}/1/1", owner.as_str().get(40..).unwrap()),
        "shop.example.com".into(),
        "https://Shop.Example.com:443/a/b/c/d".into(),
        "shop.example.com/a/b/c/d".into(),
        world.id.generated_host("web", "ingress.test"),
    ];
    for name in own {
        assert_eq!(fit(&name), Some(Fit::Exact), "{name}");
    }
    for name in [
        format!(":{port}"),
        format!("provider.test:{port}"),
        format!("192.0.2.1:{port}"),
        format!("[2001:db8::1]:{port}"),
    ] {
        assert_eq!(fit(&name), Some(Fit::NodePort), "{name}");
    }
    let others = [
        format!("{dseq}/1/2"),
        format!("{}/{dseq}", world.id.provider()),
        "example.com".into(),
        ":80".into(),
        "192.0.2.1".into(),
    ];
    for name in others {
        assert_eq!(fit(&name), None, "{name}");
    }
    for name in ["", "web", "1/x", "1/1/1/1", "a/b/c/d/e", owner.as_str(), "…/1"] {
        assert!(LeaseName::parse(name).is_err(), "{name}");
    }
}

#[test]
fn a_filter_selects_a_lease_only_if_each_condition_holds() {
    let world = shop();
    let owner = world.id.owner().as_str();
    let selects = |owner: &str, states: &[&str], node: &str, image: &str| {
        let states: Vec<String> = states.iter().map(ToString::to_string).collect();
        LeaseFilter::parse(owner, &states, node, image).map(|filter| filter.selects(&world.observed)).ok()
    };
    assert_eq!(selects(owner, &["failed", "RUNNING"], "node", "docker.io/acme/*"), Some(true));
    assert_eq!(selects("", &["serving"], "", ""), Some(true));
    assert_eq!(selects(world.id.provider().as_str(), &[], "", ""), Some(false));
    assert_eq!(selects(owner, &["down", "Failed"], "", ""), Some(false));
    assert_eq!(selects(owner, &[], "other", ""), Some(false));
    assert_eq!(selects(owner, &[], "", "acme/shop:2"), Some(false));
    assert_eq!([selects("akash1", &[], "", ""), selects("", &["up"], "", "")], [None, None]);

    let mut closed = shop();
    closed.submit(LeaseCommand::Close { reason: String::new(), is_unpaid: false }).unwrap();
    let selects_closed =
        |state: &str| LeaseFilter::parse("", &[state.into()], "", "").unwrap().selects(&closed.observed);
    assert_eq!(["down", "Closed"].map(selects_closed), [false, true]);
}

#[test]
fn top_shares_a_leases_price_among_its_nodes_and_loses_none_of_it() {
    let mut spread = shop();
    Arc::make_mut(spread.observed.pods.get_mut("web-1").unwrap()).usage.node = Some("other".into());
    let mut suspended = shop().with_dseq(2);
    suspended.observed.pods.clear();
    let namespace = LeaseNamespace::of(&spread.id);
    let mut sample = Sample::default();
    let measured = json!({"metadata": {"namespace": namespace.as_str(), "name": "web-1"}, "containers": [{"usage": {"cpu": "1500m"}}]});
    sample.add_pod(serde_json::from_value(measured).unwrap());

    let price = "3uact".parse().unwrap();
    let rows = |grouping| {
        let mut top = Top::new(grouping);
        for world in [&spread, &suspended] {
            let lease = TalliedLease {
                id: &world.id,
                namespace: &namespace,
                observed: &world.observed,
                price: Some(&price),
                sample: &sample,
            };
            top.add(&lease, None);
        }
        assert_eq!((top.total.leases, top.total.price.amount_of("uact").floor()), (2, 6));
        let rows = top.into_sorted(SortKey::parse("cpu").unwrap()).into_iter();
        rows.map(|(name, tally)| format!("{name}: {} for {}", tally.leased.millicores, tally.price.amount_of("uact")))
            .collect::<Vec<_>>()
    };
    assert_eq!(rows(Grouping::Node), ["other: 2000 for 1.5", ": 4000 for 3", "node: 2000 for 1.5"]);
    assert_eq!(rows(Grouping::Owner), [format!("{}: 8000 for 6", spread.id.owner())]);
}
