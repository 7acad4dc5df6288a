//! A service's volumes: claims for the persistent ones, `emptyDir`s for the rest.

use serde_json::{Value, json};

use super::resources::quantity;
use crate::{
    builder::names,
    manifest::{
        resources::Volume,
        service::{Mount, Service},
    },
};

/// The service's persistent volumes.
pub(crate) fn persistent(service: &Service) -> impl Iterator<Item = &Volume> {
    service.resources.storage.iter().filter(|volume| volume.is_persistent())
}

/// The storage class to ask for; `None` for the cluster's default.
pub(crate) fn storage_class(volume: &Volume) -> Option<&str> {
    volume.class().filter(|class| !matches!(*class, "default" | ""))
}

/// The service's mounts that have a path.
pub(in crate::builder) fn mounted(service: &Service) -> impl Iterator<Item = &Mount> {
    service.mounts().iter().filter(|mount| !mount.path.is_empty())
}

/// Whether the pod has a volume for `volume`. An ephemeral volume with no mount is only a share of the node's disk.
pub(in crate::builder) fn is_in_pod(service: &Service, volume: &Volume) -> bool {
    !volume.is_ephemeral() || mounted(service).any(|mount| mount.name == volume.name)
}

/// The `volumeClaimTemplates` of the service's StatefulSet.
pub(crate) fn claim_templates(service: &Service) -> Vec<Value> {
    let template = |volume: &Volume| {
        json!({
            "metadata": {"name": names::volume(&service.name, &volume.name)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "volumeMode": "Filesystem",
                "storageClassName": storage_class(volume),
                "resources": {"requests": {"storage": quantity(volume.size)}},
            },
        })
    };
    persistent(service).map(template).collect()
}

/// How the name of each persistent volume's claims starts. Kubernetes adds a `-` and the pod's ordinal.
pub(crate) fn claim_prefixes(service: &Service) -> impl Iterator<Item = String> {
    persistent(service)
        .map(|volume| format!("{}-{}", names::volume(&service.name, &volume.name), names::workload(service)))
}

/// The pod's `emptyDir` volumes.
pub(super) fn pod_volumes(service: &Service) -> Vec<Value> {
    let temporary =
        service.resources.storage.iter().filter(|volume| !volume.is_persistent() && is_in_pod(service, volume));
    let volume = |volume: &Volume| {
        json!({
            "name": names::volume(&service.name, &volume.name),
            "emptyDir": {"medium": volume.is_ram().then_some("Memory"), "sizeLimit": quantity(volume.size)},
        })
    };
    temporary.map(volume).collect()
}

/// The container's `volumeMounts`.
pub(super) fn mounts(service: &Service) -> Vec<Value> {
    let mount = |mount: &Mount| {
        json!({
            "name": names::volume(&service.name, &mount.name),
            "mountPath": mount.path,
            "readOnly": mount.read_only.then_some(true),
        })
    };
    mounted(service).map(mount).collect()
}
