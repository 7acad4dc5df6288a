//! What a policy's `files` does to a lease, in a cluster that acts at once.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    builder::object::Kind,
    intake::{preview, request::LeaseCommand},
    plan::{context::PlanContext, operation::Action},
    simulator::instant::{World, sdl},
};

fn world() -> World {
    World::new(&[("pod-metadata-url", "http://metadata.test"), ("metadata-sidecar-image", "sidecar:1")])
}

/// A service whose policy has these `files`.
fn with_files(files: &Value) -> Value {
    json!({"env": [format!("LEASEHOLD_POLICY={}", json!({"files": files}))]})
}

fn deploy(services: &Value) -> LeaseCommand {
    LeaseCommand::deploy(sdl(services), None)
}

/// Why a lease of `services` is refused, or nothing if it is not.
fn refusal(services: &Value) -> String {
    world().decide(deploy(services)).err().map(|rejection| rejection.to_string()).unwrap_or_default()
}

#[test]
fn files_that_could_never_be_written_are_refused() {
    let template = |text: &str| json!({"templates": {"a": text}});
    let cases = [
        (json!({"path": "akash"}), "no directory to mount at"),
        (json!({"path": "/etc"}), "would hide `/etc/hosts`"),
        (json!({"service": "wbe"}), "did you mean `web`"),
        (json!({"audience": "a b"}), "is no audience"),
        (json!({"audience": "vault"}), "issues no identity tokens"),
        (json!({"templates": {"peers.json": ""}}), "cannot be called"),
        (json!({"templates": {"../a": ""}}), "cannot be called"),
        (template("$(AKASH_RNAK)"), "did you mean `AKASH_RANK`"),
        (template("$(AKASH_PUBLIC_URL)"), "expose a port"),
        (template("$(AKASH_LEASED_IP)"), "expose a port"),
        (template("$(AKASH_FORWARDED_PORT_2222_TCP)"), "did you mean `AKASH_FORWARDED_PORT_22_TCP`"),
        (template("$(AKASH_FORWARDED_PORT_22_TCP) $(AKASH_POD_DNS) $(AKASH_FIRST_PEER)"), ""),
    ];
    for (files, cause) in cases {
        let mut web = with_files(&files);
        web["expose"] = json!([{"port": 22, "as": 2222, "to": [{"global": true}]}]);
        let refusal = refusal(&json!({"web": web}));
        assert!(refusal.contains(cause) && refusal.is_empty() == cause.is_empty(), "{files}: {refusal}");
    }
}

#[test]
fn services_may_wait_in_a_row_but_not_in_a_circle() {
    let after = |service: &str| with_files(&json!({"until": "ready", "service": service}));
    assert_eq!(refusal(&json!({"a": after("b,c"), "b": after("c"), "c": {}})), "");
    assert_eq!(refusal(&json!({"a": after("b"), "b": with_files(&json!({"until": "all", "service": "a"}))})), "");
    for services in [
        json!({"a": with_files(&json!({"until": "ready"}))}),
        json!({"a": after("b,c"), "b": {}, "c": after("d"), "d": after("a")}),
    ] {
        assert!(refusal(&services).contains("would never end"), "{services}");
    }
}

#[test]
fn a_plan_that_adds_files_shows_no_template() {
    let mut world = world();
    world.deploy(&json!({"web": {}})).unwrap();
    let change = world.decide(deploy(&json!({"web": with_files(&json!({"templates": {"a": "hunter2"}}))}))).unwrap();
    let preview =
        preview::preview(&world.observed, &change, &PlanContext::at(world.now, &world.settings, None, &|_| None));
    let fields: Vec<_> = preview.effects.iter().flat_map(|effect| &effect.fields).collect();
    assert!(fields.iter().any(|field| field.path.contains("initContainers")));
    assert!(!fields.iter().any(|field| field.to.contains("hunter2")));
}

#[test]
fn no_pod_stops_for_a_sidecar_that_cannot_be_pulled() {
    let mut world = world();
    world.deploy(&json!({"web": {}})).unwrap();
    let serving = world.pods("web");
    world.accept(deploy(&json!({"web": with_files(&json!({}))}))).unwrap();
    let prepull = world.plan().graph.actions().find_map(|action| match action {
        Action::Create { object, .. } if object.kind == Kind::Pod => Some(object.clone()),
        _ => None,
    });
    let prepull = prepull.unwrap();
    assert_eq!(prepull.body["spec"]["initContainers"][0]["image"], "sidecar:1");

    while !world.observed.pods.contains_key(&prepull.name) {
        assert!(world.step());
    }
    let pod = Arc::make_mut(world.observed.pods.get_mut(&prepull.name).unwrap());
    pod.pulled = false;
    pod.has_ended = false;
    pod.state = "Init:ErrImagePull".into();
    pod.detail = "sidecar:1: not found".into();
    world.settle();
    assert_eq!((world.states(), world.pods("web")), (vec!["deployed", "failed"], serving));
}
