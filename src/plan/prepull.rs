//! Image proofs: pods that pull an update's new images, without running them, before any pod is stopped.

use serde_json::{Value, json};

use super::desired::stamped;
use crate::{
    base::json::{at, compact, put},
    builder::{
        Builder, Object,
        labels::{self, PREPULL},
        object::Kind,
        secret,
    },
    lease::dns::{MAX_LABEL_CHARS, fit_label},
    manifest::service::Service,
    observed::{lease::Observed, running::Target},
    record::{template::RESTART_ANNOTATION, tenancy::LeaseRecord},
};

/// The runtime mounts its own /proc, so no image can put a program here.
const NO_PROGRAM: &str = "/proc/leasehold-image-proof";

pub(crate) struct Prepull {
    pub service: String,
    pub pod: Object,
    /// The new registry login. The running pods keep theirs until the proof has passed.
    pub secret: Option<Object>,
}

/// A proof for each service whose workload does not pull as the target does yet.
pub(crate) fn needed(
    builder: &Builder<'_>,
    target: &Target<'_>,
    observed: &Observed,
    record: &LeaseRecord,
) -> Vec<Prepull> {
    let pull = |template: &Value| {
        let paths: [&[&str]; 3] = [
            &["spec", "containers", "0", "image"],
            &["spec", "imagePullSecrets"],
            &["metadata", "annotations", RESTART_ANNOTATION],
        ];
        paths.map(|path| at(template, path).clone())
    };
    let prepulls = target.services.iter().filter_map(|(service, pinned)| {
        let live = observed.of_service(&service.name, Kind::is_workload).next().map(|(_, live)| live);
        if live.and_then(|live| live.workload.as_ref()).is_some_and(|workload| workload.template == pinned.digest) {
            return None;
        }
        let template = pinned.template();
        // On a first deploy there is no pod to protect.
        let is_new = live.map_or(record.status.deployed.is_some(), |live| {
            let ([image, login, restart], [old_image, old_login, old_restart]) =
                (pull(&template), pull(at(&live.json(), &["spec", "template"])));
            image != old_image || login != old_login || (restart != old_restart && !restart.is_null())
        });
        is_new.then(|| build(builder, service, &template, record.spec.revision))
    });
    prepulls.collect()
}

fn build(builder: &Builder<'_>, service: &Service, template: &Value, revision: u32) -> Prepull {
    let name = fit_label(format!("{}-proof-{revision}", service.name), MAX_LABEL_CHARS);
    let secret =
        service.registry_login().map(|login| stamped(builder.object(Kind::Secret, &name, secret::content(login))));
    let (spec, container) = (at(template, &["spec"]), at(template, &["spec", "containers", "0"]));

    // Beside the running pod, the proof also warms the cache of the node that the new pod is likely to get.
    let beside = json!({"labelSelector": {"matchLabels": {labels::SERVICE: service.name}}, "topologyKey": "kubernetes.io/hostname"});
    let mut affinity = at(spec, &["affinity"]).clone();
    put(
        &mut affinity,
        &["podAffinity", "preferredDuringSchedulingIgnoredDuringExecution"],
        json!([{"weight": 100, "podAffinityTerm": beside}]),
    );
    let spec = compact(json!({
        "affinity": affinity,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": at(spec, &["securityContext"]),
        "imagePullSecrets": if secret.is_some() { json!([{"name": name}]) } else { at(spec, &["imagePullSecrets"]).clone() },
        "containers": [{
            "name": "proof",
            "image": at(container, &["image"]),
            "imagePullPolicy": at(container, &["imagePullPolicy"]),
            "command": [NO_PROGRAM],
            "securityContext": at(container, &["securityContext"]),
            // It must fit on a node that is sold out.
            "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}},
        }],
    }));
    let pod = builder.object(Kind::Pod, name, json!({"spec": spec})).labelled([(PREPULL, service.name.clone())]);
    Prepull { service: service.name.clone(), pod, secret }
}
