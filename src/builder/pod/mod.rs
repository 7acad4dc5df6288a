//! A service's pod template. Any change to it restarts the service, so it holds nothing about other
//! services, hosts or the manifest's version.

pub(crate) mod attestation;
pub(crate) mod env;
pub(crate) mod files;
pub(super) mod interconnect;
pub(crate) mod placement;
mod policy;
pub(crate) mod resources;
pub(crate) mod volumes;

use std::collections::BTreeSet;

use attestation::Sidecar;
use resources::Footprint;
use serde_json::{Value, json};

use super::{context::Builder, labels, metadata, names};
use crate::{
    base::{
        json::{compact, non_empty, put},
        notes::ServiceNotes,
    },
    manifest::service::Service,
    settings::value::Seccomp,
};

/// Renders the pod template of `service`, and notes what it asks of a node that cannot be honoured.
pub(crate) fn template(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Value {
    let pods = &builder.settings.pods;
    let placement = placement::decide(builder, service, notes);
    let has_account = !service.read_permissions().is_empty();
    let pull_secret = match service.registry_login() {
        Some(_) => Some(names::registry_secret(&service.name)),
        None => non_empty(&pods.pull_secret).map(Into::into),
    };
    let mut pod_volumes = volumes::pod_volumes(service);
    pod_volumes.extend(metadata::volume(builder.settings));
    // A restart renders a manifest again that may have been accepted with no sidecar.
    let has_sidecar = is_attested(builder, service) && !attestation::clashes_with(service);
    let sidecar = if has_sidecar { placement.kata_class.map(Sidecar) } else { None };
    let mut containers = vec![container(builder, service, placement.gpu_resource, sidecar)];
    containers.extend(sidecar.map(|sidecar| sidecar.container(&pods.attestation_image)));

    let mut template = json!({
        "metadata": {"labels": labels::selector(&builder.namespace, &service.name)},
        "spec": {
            "automountServiceAccountToken": has_account,
            "serviceAccountName": has_account.then_some(&service.name),
            // The API server copies each of the two names into the other, so apply can only remove both.
            "serviceAccount": has_account.then_some(&service.name),
            // Otherwise a service `db` puts `DB_PORT=tcp://…` into its siblings' env.
            "enableServiceLinks": false,
            "imagePullSecrets": pull_secret.map(|name| [json!({"name": name})]),
            "runtimeClassName": placement.runtime_class,
            "securityContext": {
                "runAsNonRoot": false,
                "seccompProfile": (pods.seccomp == Seccomp::RuntimeDefault).then(|| json!({"type": "RuntimeDefault"})),
            },
            "volumes": pod_volumes,
        },
    });
    // `json!` would copy these two, which are most of the template, and admission renders a template for every service.
    put(&mut template, &["spec", "affinity"], placement.affinity);
    put(&mut template, &["spec", "containers"], containers);

    let mut template = compact(template);
    interconnect::apply(builder, service, &mut template);
    policy::apply(builder, service, &mut template);
    template
}

/// Whether `service` asks for attestation, and the provider has the sidecar.
pub(super) fn is_attested(builder: &Builder<'_>, service: &Service) -> bool {
    !builder.settings.pods.attestation_image.is_empty() && builder.tee_of(service).is_some_and(|tee| tee.attestation)
}

/// The service's own container. `gpu_resource` is the extended resource that its GPUs are requested as.
fn container(builder: &Builder<'_>, service: &Service, gpu_resource: Option<&str>, sidecar: Option<Sidecar>) -> Value {
    let mut requests = Footprint::of(&service.resources, &builder.settings.commit);
    let mut limits = Footprint::leased(&service.resources);
    if let Some(sidecar) = sidecar {
        requests = sidecar.service_requests(requests, limits);
        limits = sidecar.service_limits(limits);
    }
    let distinct_ports: BTreeSet<_> = service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect();
    let ports: Vec<Value> = distinct_ports
        .into_iter()
        .map(|(port, protocol)| json!({"containerPort": port, "protocol": protocol}))
        .collect();
    let mut mounts = volumes::mounts(service);
    mounts.extend(metadata::mount(builder.settings));
    json!({
        "name": service.name,
        "image": service.image.trim(),
        "imagePullPolicy": "IfNotPresent",
        "command": env::words(builder, service.command()),
        "args": env::words(builder, service.args()),
        "env": env::variables(builder, service, gpu_resource.is_some_and(|name| name.starts_with("nvidia.com/"))),
        "ports": ports,
        "resources": resources::requirements(requests, limits, gpu_resource),
        "securityContext": {"runAsNonRoot": false, "privileged": false, "allowPrivilegeEscalation": false},
        "volumeMounts": mounts,
    })
}
