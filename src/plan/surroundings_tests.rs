//! Plans that depend on more than the lease's manifest: on LimitRanges, on watches, on earlier plans and on a restore.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{context::PlanContext, operation::Action, planner, result::Plan};
use crate::{
    base::{rejection::Rejection, time::add_duration},
    builder::{network_policy, object::Kind},
    intake::request::LeaseCommand,
    observed::{limit_range::LimitRange, unsynced::Unsynced},
    record::{
        checkpoint::{CHECKPOINT_ANNOTATION, Provenance},
        membership::Membership,
        tenancy::LeaseRecord,
    },
    rollout::fleet_ramp,
    settings::Settings,
    simulator::instant::{World, sdl},
    status::summary,
};

fn running(settings: &[(&str, &str)], services: &Value) -> World {
    let mut world = World::new(settings);
    world.deploy(services).unwrap();
    world.log.clear();
    world
}

fn plan_with(world: &World, settings: &Settings, edit: impl FnOnce(&mut PlanContext<'_>)) -> Plan {
    let mut context = PlanContext::at(world.now, settings, None, &|_| None);
    edit(&mut context);
    planner::plan(&world.observed, &context)
}

fn ids(plan: &Plan) -> Vec<String> {
    plan.graph.actions().map(Action::id).collect()
}

/// The spec of the pod that pre-pulls a new image for `web`, in a namespace with a LimitRange for each of `limits`.
fn prepull_spec(web: &Value, limits: &[Value]) -> Value {
    let mut world = running(&[], &json!({"web": web}));
    for (number, item) in limits.iter().enumerate() {
        let range = LimitRange::read(&json!({"spec": {"limits": [item]}}));
        world.observed.limit_ranges.insert(number.to_string(), Arc::new(range));
    }
    let mut new = web.clone();
    new["image"] = "two".into();
    world.accept(LeaseCommand::deploy(sdl(&json!({"web": new})), None)).unwrap();
    let pod = world.plan().graph.actions().find_map(|action| match action {
        Action::Create { object, .. } if object.kind == Kind::Pod => Some(object.body["spec"].clone()),
        _ => None,
    });
    pod.unwrap()
}

#[test]
fn a_prepull_requests_only_what_the_limit_ranges_demand() {
    let resources = |limits: &[Value]| prepull_spec(&json!({}), limits)["containers"][0]["resources"].take();
    let free = json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}});
    assert_eq!(resources(&[]), free);
    assert_eq!(resources(&[json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}})]), free);
    assert_eq!(
        resources(&[
            json!({"type": "Container", "min": {"cpu": "10m"}}),
            json!({"type": "Pod", "min": {"cpu": "100m"}, "max": {"memory": "32Mi"}}),
        ]),
        json!({"requests": {"cpu": "100m", "memory": "0"}, "limits": {"cpu": "100m", "memory": "33554432"}}),
    );
    assert_eq!(
        resources(&[json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}})])["requests"]["cpu"],
        "50m"
    );
}

#[test]
fn a_prepull_runs_in_its_services_runtime_class() {
    let with_gpu = json!({"gpu": {"units": 1, "attributes": {"vendor": {"nvidia": null}}}});
    assert_eq!(prepull_spec(&with_gpu, &[])["runtimeClassName"], "nvidia");
    assert_eq!(prepull_spec(&json!({}), &[])["runtimeClassName"], Value::Null);
}

#[test]
fn objects_that_are_in_place_are_not_built_again_until_one_changes() {
    let mut world = running(&[], &json!({"web": {}}));
    let found = world.plan().objects_in_place;
    // Objects that were built from these settings would differ, so an empty plan has built none.
    let other = Settings::from_pairs([("deployment-ingress-domain", "other.test")]).unwrap();
    let plan_again = |world: &World| plan_with(world, &other, |context| context.objects_in_place.clone_from(&found));
    world.observed.pods.clear();
    assert!(plan_again(&world).graph.is_empty());
    world.observed.objects.remove(&(Kind::Service, "web".into()));
    assert!(ids(&plan_again(&world)).contains(&"create/Service/web".into()));
}

#[test]
fn a_policy_keeps_the_addresses_that_cannot_be_listed_and_is_still_repaired() {
    let mut world = World::new(&[]);
    let without_dns_cache = world.settings.clone();
    world.settings.network.node_local_dns.push([169, 254, 25, 10].into());
    world.deploy(&json!({"web": {}})).unwrap();
    let plan = |world: &World, lacks_addresses| {
        ids(&plan_with(world, &without_dns_cache, |context| context.unsynced.lacks_addresses = lacks_addresses))
    };
    let update = [format!("update/NetworkPolicy/{}", network_policy::BASE)];
    assert_eq!(plan(&world, false), update);
    assert_eq!(plan(&world, true), [""; 0]);

    let key = (Kind::NetworkPolicy, network_policy::BASE.to_owned());
    world.stored.get_mut(&key).unwrap()["spec"]["egress"] = json!([{}]);
    world.refresh(&key);
    Arc::make_mut(world.observed.objects.get_mut(&key).unwrap()).settled = false;
    assert_eq!(plan(&world, true), update);
}

#[test]
fn no_pod_starts_while_its_isolation_is_not_known_and_a_suspension_still_stops_it() {
    let policies = Unsynced { kinds: [Kind::NetworkPolicy].into(), ..Unsynced::default() };
    let nodes = Unsynced { lacks_nodes: true, ..Unsynced::default() };
    for (unsynced, wait) in [(policies, "await-watch/Watch/networkpolicies"), (nodes, "await-watch/Watch/nodes")] {
        let mut world = running(&[], &json!({"web": {}}));
        let plan =
            |world: &World| ids(&plan_with(world, &world.settings, |context| context.unsynced = unsynced.clone()));
        let document = sdl(&json!({"web": {"count": 2}}));
        world.accept(LeaseCommand::deploy(document, None)).unwrap();
        let update = plan(&world);
        assert!(update.contains(&wait.into()) && !update.contains(&"update/Deployment/web".into()), "{update:?}");

        world.accept(LeaseCommand::Suspend { reason: String::new() }).unwrap();
        assert_eq!(plan(&world), ["amend/Deployment/web"]);
    }
}

/// The `Tenancy` that the API server would give for `record`, with this uid, generation and status.
fn tenancy(record: &LeaseRecord, uid: &str, generation: i64, status: &Value, checkpoint: Option<&str>) -> Value {
    let annotations = json!({CHECKPOINT_ANNOTATION: checkpoint});
    let name = record.spec.lease.namespace();
    let metadata = json!({"name": name, "uid": uid, "generation": generation, "annotations": annotations});
    json!({"metadata": metadata, "spec": record.spec, "status": status})
}

#[test]
fn an_old_record_is_held_however_it_comes_back() {
    let mut world = running(&[], &json!({"web": {}}));
    let old = LeaseRecord { uid: "first".into(), ..world.record().clone() };
    world.deploy(&json!({"web": {"image": "two"}})).unwrap();
    let checkpoint = old.checkpoint_for_backup();
    let ways = [
        ("created", tenancy(&old, "second", 1, &Value::Null, Some(&checkpoint))),
        ("created with its status", tenancy(&old, "second", 1, &json!(old.status), Some(&checkpoint))),
        ("created with no checkpoint", tenancy(&old, "second", 1, &Value::Null, None)),
        ("applied over the newer one", tenancy(&old, "first", 3, &json!(world.record().status), Some(&checkpoint))),
    ];
    for (way, tenancy) in ways {
        world.observed.record = Some(Ok(Arc::new(LeaseRecord::read(&tenancy).unwrap())));
        let plan = world.plan();
        assert!(plan.graph.is_empty() && plan.held.is_some() && plan.ready, "{way}: {plan:?}");
    }
}

#[test]
fn a_held_lease_takes_only_the_commands_that_say_what_should_run() {
    let mut world = running(&[], &json!({"web": {}}));
    let old = world.record().clone();
    world.deploy(&json!({"web": {"image": "two"}})).unwrap();
    let pods = world.pods("web");
    let restore = |world: &mut World, provenance| {
        world.observed.record = Some(Ok(Arc::new(LeaseRecord { provenance, ..old.clone() })));
    };
    restore(&mut world, Provenance::Restored);
    assert!(matches!(world.decide(LeaseCommand::Resume), Err(Rejection::Unavailable(_))));
    let held = Provenance::Held(world.plan().held.unwrap());
    restore(&mut world, held);
    world.settle();
    assert!(summary::message(&world.observed).contains("restored from a backup"));
    for command in
        [LeaseCommand::Restart { services: Vec::new(), pull: false }, LeaseCommand::Rollback { revision: None }]
    {
        assert!(matches!(world.decide(command), Err(Rejection::Conflict(_))));
    }

    world.deploy(&json!({"web": {"image": "two"}})).unwrap();
    assert_eq!((world.states().last(), world.pods("web")), (Some(&"deployed"), pods));
}

#[test]
fn a_budget_that_has_allowed_no_eviction_for_too_long_is_widened_until_the_replica_is_back() {
    let mut world = running(&[], &json!({"web": {"count": 3}, "single": {}}));
    let key = (Kind::PodDisruptionBudget, "web".to_owned());
    assert_eq!(world.stored.keys().filter(|key| key.0 == Kind::PodDisruptionBudget).collect::<Vec<_>>(), [&key]);
    let allowed_after = |world: &mut World, healthy: u32, minutes: u64| {
        let exhausted = json!({"type": "DisruptionAllowed", "status": "False", "lastTransitionTime": world.now, "reason": "", "message": ""});
        let conditions = Vec::from_iter((healthy < 3).then_some(exhausted));
        world.stored.get_mut(&key).unwrap()["status"] =
            json!({"expectedPods": 3, "currentHealthy": healthy, "conditions": conditions});
        world.refresh(&key);
        world.now = add_duration(world.now, Duration::from_mins(minutes));
        world.step();
        world.stored[&key]["spec"]["maxUnavailable"].clone()
    };
    assert_eq!(
        [(2, 29), (2, 30), (3, 0)].map(|(healthy, minutes)| allowed_after(&mut world, healthy, minutes)),
        [1, 2, 1]
    );
}

#[test]
fn service_lb_takes_no_address_from_a_service_that_has_one() {
    let mut world = running(&[("deployment-service-type", "LoadBalancer")], &json!({"served": {}, "waiting": {}}));
    let key = |name: &str| (Kind::Service, name.to_owned());
    world.stored.get_mut(&key("served")).unwrap()["status"] =
        json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    world.refresh(&key("served"));
    world.settings.routing.has_service_lb = true;
    world.settle();
    let class = |name| world.stored[&key(name)]["spec"]["loadBalancerClass"].clone();
    assert_eq!([class("served"), class("waiting")], [Value::Null, json!("leasehold.dev/none")]);
}

#[test]
fn a_budget_that_a_waiting_update_drops_goes_when_it_would_have_been_widened() {
    let mut world = running(&[], &json!({"web": {"count": 2}}));
    let key = (Kind::PodDisruptionBudget, "web".to_owned());
    world.deploy(&json!({"web": {"image": "slow"}})).unwrap();
    let exhausted = json!({"type": "DisruptionAllowed", "status": "False", "lastTransitionTime": world.now, "reason": "", "message": ""});
    world.stored.get_mut(&key).unwrap()["status"] =
        json!({"expectedPods": 2, "currentHealthy": 1, "conditions": [exhausted]});
    world.refresh(&key);
    world.wait(29 * 60);
    assert!(world.stored.contains_key(&key));
    world.wait(60);
    assert_eq!((world.stored.contains_key(&key), world.states()), (false, vec!["deployed", "pending"]));
}

#[test]
fn a_service_that_restarts_as_one_is_not_updated_while_a_pod_cannot_stop() {
    for (policy, is_held) in [("{}", false), ("{recreate: true}", true)] {
        let web = |version: u32| json!({"web": {"count": 2, "env": [format!("LEASEHOLD_POLICY={policy}"), format!("V={version}")]}});
        let mut world = running(&[], &web(1));
        world.accept(LeaseCommand::deploy(sdl(&web(2)), None)).unwrap();
        let stuck = Arc::make_mut(world.observed.pods.get_mut("web-1").unwrap());
        stuck.deleting = true;
        stuck.grace_ends_at = Some(world.now - Duration::from_hours(1));
        assert_eq!(
            world.plan().obstacle.is_some_and(|obstacle| obstacle.contains("has not stopped")),
            is_held,
            "{policy}"
        );
    }
}

#[test]
fn a_fleet_makes_no_canary_of_a_service_that_restarts_as_one() {
    for (policy, is_ramped) in [("{}", true), ("{recreate: true}", false)] {
        let world = running(&[], &json!({"web": {"env": [format!("LEASEHOLD_POLICY={policy}")]}}));
        let mut spec = world.record().spec.clone();
        spec.fleet = Some(Membership { revision: spec.revision, ..Membership::default() });
        let (service, _) = summary::services(&world.observed)[0];
        assert_eq!(fleet_ramp::policy_of(&spec, service, &world.settings).is_progressive(), is_ramped, "{policy}");
    }
}
