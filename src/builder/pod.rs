//! A service's pod template. Any change to it restarts the service, so it holds nothing about other
//! services, hosts or the manifest's version.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Builder, env, labels, metadata, names, placement, policy, resources, volumes};
use crate::{
    base::{
        diagnostic::ServiceNotes,
        json::{compact, non_empty},
    },
    manifest::service::Service,
    settings::value::Seccomp,
};

pub(crate) fn template(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Value {
    let pods = &builder.settings.pods;
    let placement = placement::decide(builder, service, notes);
    let has_account = !service.read_permissions().is_empty();
    let pull_secret = match service.registry_login() {
        Some(_) => Some(names::registry_secret(&service.name)),
        None => non_empty(&pods.pull_secret).map(Into::into),
    };
    let ports: BTreeSet<_> = service.exposes().iter().map(|expose| (expose.port, expose.proto)).collect();
    let ports: Vec<_> =
        ports.into_iter().map(|(port, protocol)| json!({"containerPort": port, "protocol": protocol})).collect();
    let mut template = compact(json!({
        "metadata": {"labels": labels::selector(&builder.namespace, &service.name)},
        "spec": {
            "affinity": placement.affinity,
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
            "volumes": volumes::pod_volumes(service).into_iter().chain(metadata::volume(builder.settings)).collect::<Vec<_>>(),
            "containers": [{
                "name": service.name,
                "image": service.image.trim(),
                "imagePullPolicy": "IfNotPresent",
                "command": env::words(builder, service.command()),
                "args": env::words(builder, service.args()),
                "env": env::variables(builder, service),
                "ports": ports,
                "resources": resources::requirements(&service.resources, &builder.settings.commit, placement.gpu_resource),
                "securityContext": {"runAsNonRoot": false, "privileged": false, "allowPrivilegeEscalation": false},
                "volumeMounts": volumes::mounts(service).into_iter().chain(metadata::mount(builder.settings)).collect::<Vec<_>>(),
            }],
        },
    }));
    policy::shape(builder, service, &mut template);
    template
}
