//! The answers about one lease, in a cluster that acts at once.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    answer::EncodedAnswer, error::MetadataError, files, query::Question, routes::Route, snapshot::LeaseSnapshot,
};
use crate::{
    builder::{GpuChoice, GpuVendor, labels, object::Kind},
    intake::request::LeaseCommand,
    manifest::metadata_files::VARIABLES,
    observed::{
        chain::ChainFacts,
        node::{NodeTraits, NodeTrouble},
        object::LiveObject,
        pod::Pod,
    },
    record::maintenance::Maintenance,
    simulator::instant::{World, sdl},
};

const OPENAPI: &str = include_str!("../../proto/leasehold/metadata/v1/openapi.json");

/// A lease of these `services`, whose pods are named `SERVICE-RANK` and have addresses.
fn lease(services: &Value) -> World {
    let mut world = World::new(&[("pod-metadata-url", "http://metadata.test")]);
    world.deploy(services).unwrap();
    for (number, pod) in world.observed.pods.values_mut().enumerate() {
        Arc::make_mut(pod).ip = format!("10.0.0.{number}").parse().ok();
    }
    world
}

fn edit_pod(world: &mut World, name: &str, edit: impl FnOnce(&mut Pod)) {
    edit(Arc::make_mut(world.observed.pods.get_mut(name).unwrap()));
}

fn answer(world: &World, pod: &str, path: &str) -> Result<EncodedAnswer, MetadataError> {
    let pod = &world.observed.pods[pod];
    let snapshot = LeaseSnapshot::of(Arc::new(world.observed.clone()), &world.settings);
    let (question, _) = Question::parse(&format!("/v1/{path}").parse().unwrap(), pod)?;
    if question.route == Route::Files {
        files::answer(&question, &snapshot, pod, None)
    } else {
        snapshot.answer(&question, pod)
    }
}

fn ask(world: &World, pod: &str, path: &str) -> Result<String, MetadataError> {
    answer(world, pod, path).map(|answer| answer.text())
}

fn document(world: &World, pod: &str, path: &str) -> Value {
    serde_json::from_str(&ask(world, pod, path).unwrap()).unwrap()
}

/// The values of some variables of `/v1/env`, with a dash for one that is left out.
fn variables(world: &World, pod: &str, query: &str, names: &str) -> Result<String, MetadataError> {
    let lines = ask(world, pod, &format!("env?{query}"))?;
    let value = |name| lines.lines().find_map(|line| line.strip_prefix(&format!("export AKASH_{name}='")));
    let values: Vec<&str> =
        names.split(' ').map(|name| value(name).map_or("-", |value| value.trim_end_matches('\''))).collect();
    Ok(values.join(" ").replace(&format!(".{}.svc.cluster.local", world.id.namespace()), ""))
}

#[test]
fn a_rank_is_its_pod_or_nothing_while_a_lower_one_is_replaced() {
    let mut world = lease(&json!({"db": {"count": 3}}));
    let known = answer(&world, "db-0", "ranks/db/2").unwrap().etag;
    edit_pod(&mut world, "db-1", |pod| pod.deleting = true);
    let pods = [0, 1, 2].map(|rank| ask(&world, "db-0", &format!("ranks/db/{rank}/pod")).unwrap());
    assert_eq!(pods, ["db-0", "", "db-2"]);
    assert_eq!(answer(&world, "db-0", "ranks/db/2").unwrap().etag, known);
    assert_eq!(ask(&world, "db-0", "ranks/db/0?until=all"), Err(MetadataError::PeersMissing));
    assert_eq!(variables(&world, "db-0", "", "WORLD_SIZE PEERS").unwrap(), "3 -");
    for path in ["ranks/db/3", "ranks/db/01", "ranks/web/0", "ranks/db/0/colour"] {
        assert!(matches!(ask(&world, "db-0", path), Err(MetadataError::NotFound(_))), "{path}");
    }
}

#[test]
fn a_head_and_its_workers_are_one_group_or_wait_for_each_other() {
    let mut world = lease(&json!({"head": {}, "worker": {"count": 2}}));
    let names = "RANK WORLD_SIZE FIRST_PEER PEERS";
    let together = variables(&world, "worker-1", "service=head,worker&until=all", names);
    assert_eq!(together.unwrap(), "2 3 head head,10-0-0-1.worker-headless,10-0-0-2.worker-headless");
    assert_eq!(variables(&world, "worker-1", "service=head&until=ready", names).unwrap(), "1 1 head head");
    edit_pod(&mut world, "head-0", |pod| pod.ready = false);
    assert_eq!(variables(&world, "worker-1", "service=head&until=ready", names), Err(MetadataError::PeersMissing));
    assert!(ask(&world, "worker-1", "env?service=head&until=all").is_ok());
    assert!(matches!(ask(&world, "head-0", "env?service=head,head"), Err(MetadataError::BadRequest(_))));
}

/// Gives `web` a canary of `wanted` replicas, with a pod for each of `ranks`.
fn add_canary(world: &mut World, wanted: u32, ranks: &[u32]) {
    let deployment = json!({"metadata": {"labels": {labels::CANARY_OF: "web"}}, "spec": {"replicas": wanted}});
    let live = LiveObject::read(Kind::Deployment, &deployment);
    world.observed.objects.insert((Kind::Deployment, "web-canary".into()), live.into());
    for rank in ranks {
        let name = format!("canary-{rank}");
        let ip = format!("10.0.1.{rank}").parse().ok();
        let pod = Pod {
            name: name.clone(),
            role: crate::builder::role::PodRole::Canary,
            rank: Some(*rank),
            ip,
            ..(*world.observed.pods["web-0"]).clone()
        };
        world.observed.pods.insert(name, pod.into());
    }
}

#[test]
fn a_canary_is_a_group_of_its_own_and_fills_no_stable_rank() {
    let mut world = lease(&json!({"web": {"count": 2}}));
    let names = "CANARY RANK WORLD_SIZE PEERS";
    add_canary(&mut world, 1, &[0]);
    assert_eq!(variables(&world, "canary-0", "until=all", names).unwrap(), "true 0 1 10-0-1-0.web-headless");
    add_canary(&mut world, 2, &[0]);
    for path in ["env?until=all", "peers?until=all", "ranks?until=all", "files?until=all"] {
        assert_eq!(ask(&world, "canary-0", path), Err(MetadataError::PeersMissing), "{path}");
        assert!(ask(&world, "web-1", path).is_ok(), "{path}");
    }
    add_canary(&mut world, 2, &[0, 1]);
    edit_pod(&mut world, "web-0", |pod| pod.deleting = true);
    assert_eq!(ask(&world, "web-1", "peers?until=all"), Err(MetadataError::PeersMissing));
    assert_eq!(ask(&world, "canary-1", "ranks/web/0/pod?until=all").unwrap(), "canary-0");
}

#[test]
fn a_group_keeps_its_size_until_an_update_reaches_its_workload() {
    for (count, image) in [(2, "two"), (4, "two"), (2, "one")] {
        let mut world = lease(&json!({"web": {"count": 3, "image": "one"}}));
        let document = sdl(&json!({"web": {"count": count, "image": image}}));
        world.accept(LeaseCommand::deploy(document, None)).unwrap();
        assert_eq!(variables(&world, "web-2", "until=all", "RANK WORLD_SIZE").unwrap(), "2 3");
    }
}

#[test]
fn an_old_pod_of_a_service_that_restarts_as_one_holds_no_rank() {
    for (policy, is_whole) in [("{}", true), ("{recreate: true}", false)] {
        let mut world = lease(&json!({"web": {"count": 2, "env": [format!("LEASEHOLD_POLICY={policy}")]}}));
        edit_pod(&mut world, "web-0", |pod| pod.template = None);
        assert_eq!(ask(&world, "web-1", "env?until=all").is_ok(), is_whole, "{policy}");
    }
}

#[test]
fn chain_facts_are_absent_without_a_chain_and_passing_blocks_change_no_etag() {
    let mut world = lease(&json!({"web": {}}));
    assert_eq!(document(&world, "web-0", "provider"), json!({"address": world.id.provider().as_str()}));
    assert_eq!(document(&world, "web-0", "deployment"), json!({"owner": world.id.owner().as_str(), "dseq": "1"}));
    assert!(
        ["price", "funds", "chain_state", "height"]
            .iter()
            .all(|key| document(&world, "web-0", "lease").get(key).is_none())
    );

    let paths = ["lease", "lease/funds", "deployment", "deployment/leases/0", "provider", "notices", "files"];
    let mut answers_at = |height, last_height| {
        let mut facts = ChainFacts::ending(&world.id, height);
        facts.funds.as_mut().unwrap().last_height = last_height;
        world.observed.chain = Some(facts.into());
        paths.map(|path| answer(&world, "web-0", path).unwrap())
    };
    let [first, later, topped_up] = [answers_at(10, 1000), answers_at(15, 1000), answers_at(15, 1100)];
    assert!(first.iter().zip(&later).all(|(first, later)| first.etag == later.etag && first.body != later.body));
    assert_ne!(later[0].etag, topped_up[0].etag);
    let shown = ["lease", "deployment", "notices"].map(|path| document(&world, "web-0", path));
    insta::assert_snapshot!(serde_json::to_string_pretty(&shown).unwrap());
}

#[test]
fn a_deployment_that_is_on_chain_has_no_answer_until_it_has_been_read() {
    let chain = [("provider", "akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls"), ("chain-rest", "http://node.test")];
    let mut world = World::new(&chain);
    world
        .submit(LeaseCommand::Deploy {
            document: sdl(&json!({"web": {}})),
            group: None,
            on_chain: true,
            ordered: crate::builder::hardware::OrderedHardware::default(),
        })
        .unwrap();
    assert_eq!(ask(&world, "web-0", "deployment"), Err(MetadataError::ChainUnread));
    let files = document(&world, "web-0", "files");
    assert!(files["files"]["lease.json"].is_string() && files["files"].get("deployment.json").is_none());
}

#[test]
fn a_pod_hears_of_its_own_nodes_maintenance_and_of_a_notice_that_outlasted_the_daemon() {
    let mut world = lease(&json!({"web": {"count": 2}}));
    let kinds = |world: &World, pod, query: &str| {
        let notices = document(world, pod, &format!("notices/notices?{query}"));
        notices.as_array().unwrap().iter().map(|notice| notice["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ask(&world, "web-0", "notices?until=any"), Err(MetadataError::NoNotice));
    edit_pod(&mut world, "web-1", |pod| pod.usage.node = Some("other".into()));
    let maintenance = Maintenance { at: world.now, has_started: false, was_cordoned: false };
    world.observed.troubled_nodes.insert("other".into(), NodeTrouble::Maintenance(maintenance));
    assert_eq!([kinds(&world, "web-0", ""), kinds(&world, "web-1", "")], ["", "maintenance"]);

    world.observed.chain = Some(ChainFacts::ending(&world.id, 10).into());
    world.settle();
    assert_eq!(kinds(&world, "web-1", ""), "maintenance funds reclamation");
    world.observed.chain = None;
    world.settle();
    assert_eq!(kinds(&world, "web-1", "kind=reclamation,funds"), "reclamation funds");

    world.accept(LeaseCommand::Suspend { reason: "abuse".into() }).unwrap();
    let now = world.now;
    edit_pod(&mut world, "web-0", |pod| pod.grace_ends_at = Some(now));
    let suspension =
        json!({"kind": "suspension", "deadline": now, "reason": "the provider has suspended this lease: abuse"});
    assert_eq!(document(&world, "web-0", "notices/notices?kind=suspension"), json!([suspension]));
}

#[test]
fn a_gpu_is_the_one_that_the_node_has_and_places_have_ids_that_only_compare() {
    let models = json!([{"model": "t4"}, {"model": "a100"}]);
    let gpu = json!({"units": 1, "attributes": {"vendor": {"nvidia": models}}});
    let mut world = lease(&json!({"web": {"count": 3, "gpu": gpu}}));
    let gpu = |world: &World| document(world, "web-0", "lease/services/web/resources/gpu");
    assert_eq!(gpu(&world), json!({"vendor": "nvidia", "model": null, "ram": null}));
    edit_pod(&mut world, "web-2", |pod| pod.usage.node = Some("other".into()));
    let gpus = vec![GpuChoice::new(GpuVendor::Nvidia, "a100").with_ram("80Gi")];
    let traits = Arc::new(NodeTraits { zone: Some("eu-west".into()), gpus });
    world.observed.node_traits = [("node".into(), traits.clone()), ("other".into(), traits)].into();
    assert_eq!(gpu(&world), json!({"vendor": "nvidia", "model": "a100", "ram": "80Gi"}));

    let ids = |place| ["web-0", "web-1", "web-2"].map(|pod| ask(&world, pod, &format!("self/{place}")).unwrap());
    let (nodes, zones) = (ids("node"), ids("zone"));
    assert!(nodes[0] == nodes[1] && nodes[1] != nodes[2] && zones[0] == zones[2] && zones[0].len() == 12);
    assert!(!ask(&world, "web-2", "files").unwrap().contains("other"));
}

/// Asserts that `value` has the type, the required fields and no other fields than `schema` says.
fn assert_conforms(value: &Value, schema: &Value, openapi: &Value) {
    let schema = schema["oneOf"].get(usize::from(value.is_null())).unwrap_or(schema);
    let schema = schema["$ref"].as_str().map_or(schema, |path| openapi.pointer(path.trim_start_matches('#')).unwrap());
    let kind = match value {
        Value::Object(fields) => {
            let mut required = schema["required"].as_array().into_iter().flatten();
            assert!(required.all(|key| fields.contains_key(key.as_str().unwrap())), "{value}");
            for (key, field) in fields {
                assert_conforms(
                    field,
                    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]),
                    openapi,
                );
            }
            "object"
        }
        Value::Array(items) => {
            for item in items {
                assert_conforms(item, &schema["items"], openapi);
            }
            "array"
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
    };
    assert!(schema["type"].to_string().contains(kind), "{value} is not a {schema}");
}

#[test]
fn the_openapi_document_has_every_route_with_its_parameters_and_its_fields() {
    let openapi: Value = serde_json::from_str(OPENAPI).unwrap();
    let gpu = json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "t4"}]}}});
    let expose = json!([{"port": 80, "to": [{"global": true}]}, {"port": 22, "to": [{"global": true}]}]);
    let mut world =
        lease(&json!({"web": {"gpu": gpu, "expose": expose}, "db": {"count": 2, "volumes": {"data": "1Gi"}}}));
    edit_pod(&mut world, "db-1", |pod| pod.deleting = true);
    for facts in [None, Some(ChainFacts::ending(&world.id, 10).into())] {
        world.observed.chain = facts;
        for route in Route::ALL {
            let (name, _) = route.description();
            let path = format!("/v1/{name}");
            let operation = &openapi["paths"][path.trim_end_matches('/')]["get"];
            let name_of = |parameter: &Value| {
                openapi.pointer(parameter["$ref"].as_str()?.trim_start_matches('#'))?["name"].as_str()
            };
            let documented: BTreeSet<&str> =
                operation["parameters"].as_array().unwrap().iter().filter_map(name_of).collect();
            assert_eq!(
                documented,
                route.parameters().iter().copied().chain(["wait", "If-None-Match"]).collect(),
                "{path}"
            );
            assert_eq!(openapi["paths"].get(format!("{path}/{{part}}")).is_some(), route.has_parts(), "{path}");
            if let Some(json) = operation["responses"]["200"]["content"].get("application/json") {
                assert_conforms(&document(&world, "web-0", name), &json["schema"], &openapi);
            }
        }
    }
    let exported = document(&world, "web-0", "files")["variables"].take();
    let mut names = exported.as_object().unwrap().keys().filter(|name| *name != "AKASH_FORWARDED_PORT_22_TCP");
    assert!(names.all(|name| VARIABLES.contains(&name.as_str())), "a template must be able to name each of {exported}");
}
