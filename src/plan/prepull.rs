//! Image pre-pulls: pods that pull an update's new images, without running them, before any pod is stopped.

use serde_json::{Value, json};

use super::desired::stamped;
use crate::{
    base::json::{at, compact, items_at, put},
    builder::{
        Builder, Object,
        labels::{self, PREPULL},
        object::Kind,
        secret,
    },
    lease::dns::{MAX_LABEL_CHARS, fit_label},
    manifest::service::{Service, ServiceName},
    observed::{lease::Observed, limit_range::Bounds, running::Target},
    record::{template::RESTART_ANNOTATION, tenancy::LeaseRecord},
    resources::amounts::Resource,
};

/// The command of a pre-pull's container. The runtime mounts its own /proc, so no image can put a program here.
const NO_PROGRAM: &str = "/proc/leasehold-image-proof";

/// The limits of a pre-pull where a LimitRange leaves the choice. They suffice for the runtime to set up a container.
const USUAL_LIMITS: [(Resource, i64); 3] =
    [(Resource::Cpu, 50), (Resource::Memory, 64 << 20), (Resource::EphemeralStorage, 1 << 20)];

/// The objects that pull one service's new image.
pub(super) struct Prepull {
    pub service: ServiceName,
    pub pod: Object,
    /// The new registry login. The running pods keep theirs until the pre-pull has passed.
    pub secret: Option<Object>,
}

/// A pre-pull for each service whose workload does not pull as the target does yet.
pub(super) fn needed(
    builder: &Builder<'_>,
    target: &Target<'_>,
    observed: &Observed,
    record: &LeaseRecord,
) -> Vec<Prepull> {
    let mut prepulls = Vec::new();
    for (service, pinned) in &target.services {
        let live = observed.of_service(&service.name, Kind::is_workload).next().map(|(_, live)| live);
        if live.and_then(|live| live.workload.as_ref()).is_some_and(|workload| workload.template == pinned.id) {
            continue;
        }
        // A canary starts only once its pre-pull has passed, and that pod may have been swept up since.
        if record.status.rollouts.contains_key(&service.name) {
            continue;
        }
        let template = pinned.template();
        let is_needed = match live {
            Some(live) => pulls_anew(&template, at(&live.json(), &["spec", "template"])),
            // On a first deploy there is no pod to protect.
            None => record.status.deployed.is_some(),
        };
        if is_needed {
            prepulls.push(build(builder, service, &template, record.spec.revision, observed));
        }
    }
    prepulls
}

/// Whether the `new` pod template has another image, sidecar image or login than the `old` one, or comes from another
/// restart.
fn pulls_anew(new: &Value, old: &Value) -> bool {
    const RESTART: [&str; 3] = ["metadata", "annotations", RESTART_ANNOTATION];
    let differs = |path: &[&str]| at(new, path) != at(old, path);
    let is_new = |path: &[&str]| differs(path) && !at(new, path).is_null();
    differs(&["spec", "containers", "0", "image"])
        || differs(&["spec", "imagePullSecrets"])
        || is_new(&["spec", "initContainers", "0", "image"])
        || is_new(&["spec", "containers", "1", "image"])
        || is_new(&RESTART)
}

/// Builds the pre-pull of the image in `template`.
fn build(builder: &Builder<'_>, service: &Service, template: &Value, revision: u32, observed: &Observed) -> Prepull {
    let name = fit_label(format!("{}-proof-{revision}", service.name), MAX_LABEL_CHARS);
    let secret =
        service.registry_login().map(|login| stamped(builder.object(Kind::Secret, &name, secret::content(login))));
    let of_pod = |field: &str| at(template, &["spec", field]);
    let of_container = |field: &str| at(template, &["spec", "containers", "0", field]);

    // Beside the running pod, the pre-pull also warms the cache of the node that the new pod is likely to get.
    let beside_running_pod = json!({
        "labelSelector": {"matchLabels": {labels::SERVICE: service.name}},
        "topologyKey": labels::NODE_TOPOLOGY,
    });
    let mut affinity = of_pod("affinity").clone();
    put(
        &mut affinity,
        &["podAffinity", "preferredDuringSchedulingIgnoredDuringExecution"],
        json!([{"weight": 100, "podAffinityTerm": beside_running_pod}]),
    );
    // It is no member of an interconnect group, whose pods may be on every node that suits it.
    if let Some(affinity) = affinity.as_object_mut()
        && affinity
            .get("podAntiAffinity")
            .is_some_and(|apart| apart.get("requiredDuringSchedulingIgnoredDuringExecution").is_some())
    {
        affinity.remove("podAntiAffinity");
    }
    // No container has a program, so the attestation sidecar's needs no privilege.
    let pull = |name: &str, container: &Value| {
        json!({
            "name": name,
            "image": at(container, &["image"]),
            "imagePullPolicy": at(container, &["imagePullPolicy"]),
            "command": [NO_PROGRAM],
            "securityContext": of_container("securityContext"),
            "resources": resources(observed),
        })
    };
    let names = ["proof", "attestation"];
    let containers: Value = names
        .into_iter()
        .zip(items_at(template, &["spec", "containers"]))
        .map(|(name, container)| pull(name, container))
        .collect();
    let pull_secrets = if secret.is_some() { json!([{"name": name}]) } else { of_pod("imagePullSecrets").clone() };
    let spec = compact(json!({
        "affinity": affinity,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": of_pod("securityContext"),
        // A runtime class can have nodes and an image store of its own.
        "runtimeClassName": of_pod("runtimeClassName"),
        "imagePullSecrets": pull_secrets,
        "initContainers": sidecar_trial(template, observed),
        "containers": containers,
    }));
    let pod = builder.object(Kind::Pod, name, json!({"spec": spec})).labelled([(PREPULL, service.name.to_string())]);
    Prepull { service: service.name.clone(), pod, secret }
}

/// The init containers that try the sidecar's image, if `template` has one. The service's image is pulled only after they
/// have ended well, so its pull vouches for both.
fn sidecar_trial(template: &Value, observed: &Observed) -> Option<Value> {
    let sidecar = template.pointer("/spec/initContainers/0")?;
    Some(json!([{
        "name": "sidecar",
        "image": at(sidecar, &["image"]),
        "imagePullPolicy": at(sidecar, &["imagePullPolicy"]),
        "command": ["leasehold", "--version"],
        "securityContext": at(sidecar, &["securityContext"]),
        "resources": resources(observed),
    }]))
}

/// The requests and limits of a pre-pull. It must fit on a node that is sold out, so it requests only what the lease's
/// LimitRanges demand.
fn resources(observed: &Observed) -> Value {
    let mut resources = json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}});
    for (resource, usual_limit) in USUAL_LIMITS {
        let of_each_range = observed.limit_ranges.values().filter_map(|range| range.0.get(&resource).copied());
        let Some(bounds) = of_each_range.reduce(Bounds::and) else { continue };
        let limit = usual_limit.max(bounds.min).min(bounds.max);
        let request = if bounds.has_ratio { limit } else { bounds.min };
        let suffix = if resource == Resource::Cpu { "m" } else { "" };
        put(&mut resources, &["requests", resource.as_str()], format!("{request}{suffix}"));
        put(&mut resources, &["limits", resource.as_str()], format!("{limit}{suffix}"));
    }
    resources
}
