//! Plans a deploy and an update of random manifests under random settings, and looks at every pod that is planned.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::{
    builder::{Object, hardware::OrderedHardware, labels, object::Kind},
    capacity::ledger::Ledger,
    intake::request::LeaseCommand,
    plan::operation::Action,
    sdl::{Document, sample::sdl},
    simulator::instant::World,
};

const KATA_CLASSES: [&str; 4] =
    ["kata-qemu-snp", "kata-qemu-tdx", "kata-qemu-nvidia-gpu-snp", "kata-qemu-nvidia-gpu-tdx"];
const SIDECAR_NAME: &str = "akash-attestation-sidecar";
const SIDECAR_IMAGE: &str = "sidecar:1";
/// A word in each text that a tenant chooses.
const TENANTS: &str = "tenants";
/// More reconciles than any command here needs.
const MAX_RECONCILES: usize = 20;

const POLICIES: [&str; 7] = [
    "{}",
    "{surge: 1, spread: replicas}",
    "{canary: [{weight: 50}, {analysis: [{job: {command: [tenants]}}]}]}",
    "{blueGreen: {promote: manual}}",
    "{jobs: {upgrade: [{command: [tenants], image: tenants-job}]}}",
    "{jobs: {close: [{command: [tenants]}]}}",
    "{files: {}, drain: 5s}",
];

#[derive(Debug, Clone)]
struct ServiceCase {
    /// The service's `params.tee`, as a manifest has it.
    tee: Value,
    policy: &'static str,
    has_gpu: bool,
    has_volume: bool,
}

#[derive(Debug, Clone)]
struct Case {
    names: [&'static str; 3],
    services: Vec<ServiceCase>,
    ordered_tee: Option<&'static str>,
    /// Whether the update still has the `tee` of the first manifest, and comes with its order.
    update_repeats_tee: bool,
    /// The settings of the deploy, and those of the update.
    settings: [Vec<(&'static str, &'static str)>; 2],
}

fn settings() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let one_of =
        |name: &'static str, values: &'static [&'static str]| select(values).prop_map(move |value| (name, value));
    vec![
        one_of("attestation-sidecar-image", &["", SIDECAR_IMAGE, SIDECAR_IMAGE]),
        one_of("tee-platform", &["auto", "snp", "tdx"]),
        one_of("deployment-runtime-class", &["none", "gvisor", "kata-qemu-snp"]),
        one_of("gpu-runtime-class", &["none", "nvidia"]),
        one_of("deployment-network-policies-enabled", &["true", "false"]),
        one_of("cpu-commit-level", &["1", "8"]),
        one_of("admission", &["false"]),
        one_of("gpu-surge-allowance", &["100"]),
        one_of("pod-metadata-url", &["http://metadata.test"]),
        one_of("metadata-sidecar-image", &["leasehold"]),
    ]
}

fn case() -> impl Strategy<Value = Case> {
    let tees = vec![
        Value::Null,
        Value::Null,
        Value::Null,
        json!({"type": "cpu", "attestation": true}),
        json!({"type": "cpu", "attestation": false}),
    ];
    let service = (select(tees), select(&POLICIES[..]), any::<bool>(), prop::bool::weighted(0.2))
        .prop_map(|(tee, policy, has_gpu, has_volume)| ServiceCase { tee, policy, has_gpu, has_volume });
    let names = prop_oneof![9 => Just(["a", "b", "c"]), 1 => Just([SIDECAR_NAME, "b", "c"])];
    (
        names,
        vec(service, 1..=3),
        select(&[None, None, Some("cpu"), Some("cpu-gpu")][..]),
        any::<bool>(),
        [settings(), settings()],
    )
        .prop_map(|(names, services, ordered_tee, update_repeats_tee, settings)| Case {
            names,
            services,
            ordered_tee,
            update_repeats_tee,
            settings,
        })
}

impl Case {
    fn is_confidential(&self) -> bool {
        self.ordered_tee.is_some() || self.services.iter().any(|service| !service.tee.is_null())
    }

    fn deploy(&self, version: u32, has_tee: bool) -> LeaseCommand {
        let mut services = json!({});
        for (name, service) in self.names.iter().zip(&self.services) {
            let env = [format!("ATTESTATION_MOCK={TENANTS}"), format!("LEASEHOLD_POLICY={}", service.policy)];
            services[name] =
                json!({"image": format!("{TENANTS}:{version}"), "command": [TENANTS], "env": env, "count": 2});
            if service.has_gpu {
                services[name]["gpu"] = json!({"units": 1, "attributes": {"vendor": {"nvidia": null}}});
            }
            if service.has_volume {
                services[name]["volumes"] = json!({TENANTS: "1Gi"});
            }
        }
        let mut manifest: Value =
            Document::parse(sdl(&services).as_bytes()).unwrap().manifest().to_json().parse().unwrap();
        let mut ordered = OrderedHardware::default();
        if has_tee {
            ordered.tee_type = self.ordered_tee.map(Into::into);
            for (index, service) in self.services.iter().enumerate().filter(|(_, service)| !service.tee.is_null()) {
                manifest[0]["services"][index]["params"]["tee"] = service.tee.clone();
            }
        }
        LeaseCommand::Deploy { document: manifest.to_string(), group: None, on_chain: true, ordered }
    }

    /// Every object that is planned from the deploy to the close. A manifest that is refused adds none.
    fn planned_objects(&self) -> Vec<Object> {
        let mut world = World::new(&self.settings[0]);
        let mut objects = Vec::new();
        let mut run = |world: &mut World, command| {
            let is_accepted = world.admit(command, &Ledger::default()).is_ok();
            for _ in 0..MAX_RECONCILES {
                objects.extend(world.plan().graph.actions().filter_map(written_object).cloned());
                if !world.step() {
                    break;
                }
                pass_jobs(world);
            }
            is_accepted
        };
        if run(&mut world, self.deploy(1, true)) {
            world.settings = World::new(&self.settings[1]).settings;
            run(&mut world, self.deploy(2, self.update_repeats_tee));
            run(&mut world, LeaseCommand::Close { reason: String::new(), is_unpaid: false });
        }
        objects
    }
}

/// Lets every job succeed, so that what waits for one is planned too.
fn pass_jobs(world: &mut World) {
    for (_, job) in world.observed.objects.iter_mut().filter(|((kind, _), _)| *kind == Kind::Job) {
        let job = Arc::make_mut(job);
        job.outcome = Some(Ok(()));
        job.ended_at.get_or_insert(world.now);
    }
}

fn written_object(action: &Action) -> Option<&Object> {
    match action {
        Action::Create { object, .. } | Action::Update(object) => Some(object),
        _ => None,
    }
}

/// What an object's pods are for, and their spec, if it has any.
fn pods_of(object: &Object) -> Option<(&'static str, &Value)> {
    let template = &object.body["spec"]["template"];
    match object.kind {
        Kind::Pod => Some(("pre-pull", &object.body["spec"])),
        Kind::Job => Some(("job", &template["spec"])),
        Kind::StatefulSet => Some(("stateful", &template["spec"])),
        Kind::Deployment if template["metadata"]["labels"][labels::CANARY] == "true" => {
            Some(("canary", &template["spec"]))
        }
        Kind::Deployment => Some(("stateless", &template["spec"])),
        _ => None,
    }
}

fn privileged_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    let containers = ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    containers.filter(|container| container["securityContext"]["privileged"] == true)
}

#[test]
fn no_container_is_privileged_outside_kata_and_no_pod_of_a_confidential_group_is_outside_it() {
    let cases = if std::env::var_os("LEASEHOLD_FULL").is_some() { 5000 } else { 200 };
    let config =
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(83), failure_persistence: None, ..ProptestConfig::default() };
    let confidential_uses = RefCell::new(BTreeSet::new());
    let sidecars = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&case(), |case| {
        let objects = case.planned_objects();
        let mut has_sidecar = false;
        for (used_for, spec) in objects.iter().filter_map(pods_of) {
            let is_in_kata = KATA_CLASSES.iter().any(|class| spec["runtimeClassName"] == *class);
            if case.is_confidential() {
                prop_assert!(is_in_kata, "a {used_for} pod is outside the TEE: {spec}");
                confidential_uses.borrow_mut().insert(used_for);
            }
            for container in privileged_containers(spec) {
                prop_assert!(is_in_kata && case.is_confidential(), "a {used_for} pod is privileged: {spec}");
                prop_assert!(container["name"] == SIDECAR_NAME && container["image"] == SIDECAR_IMAGE);
                sidecars.borrow_mut().insert(container.to_string());
                has_sidecar = true;
            }
        }
        let namespaces = objects.iter().filter(|object| object.kind == Kind::Namespace);
        let mut levels = namespaces.map(|namespace| &namespace.body["metadata"]["labels"][labels::POD_SECURITY]);
        prop_assert_eq!(levels.any(|level| level != "baseline"), has_sidecar);
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(confidential_uses.take(), ["canary", "job", "pre-pull", "stateful", "stateless"].into());
    // One sidecar is for pods with GPUs and one for those without, whatever else a tenant writes.
    let sidecars = sidecars.take();
    assert!(sidecars.len() == 2 && sidecars.iter().all(|sidecar| !sidecar.contains(TENANTS)), "{sidecars:#?}");
}
