//! A service's volumes: claims for the persistent ones, `emptyDir`s for the rest.

use serde_json::{Value, json};

use super::{names, resources::quantity};
use crate::manifest::{resources::Volume, service::Mount, service::Service};

pub(crate) fn persistent(service: &Service) -> impl Iterator<Item = &Volume> {
    service.resources.storage.iter().filter(|volume| volume.is_persistent())
}

/// The class to ask for; `None` for the cluster's default.
pub(crate) fn storage_class(volume: &Volume) -> Option<&str> {
    volume.class().filter(|class| !matches!(*class, "default" | ""))
}

pub(super) fn mounted(service: &Service) -> impl Iterator<Item = &Mount> {
    service.mounts().iter().filter(|mount| !mount.path.is_empty())
}

/// Whether the pod has a volume for it. An ephemeral volume with no mount is only a share of the node's disk.
pub(super) fn is_made(service: &Service, volume: &Volume) -> bool {
    !volume.is_ephemeral() || mounted(service).any(|mount| mount.name == volume.name)
}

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

/// Kubernetes names each claim by one of these and the pod's ordinal.
pub(crate) fn claim_prefixes(service: &Service) -> impl Iterator<Item = String> {
    persistent(service)
        .map(|volume| format!("{}-{}", names::volume(&service.name, &volume.name), names::workload(service)))
}

pub(super) fn pod_volumes(service: &Service) -> Vec<Value> {
    let temporary =
        service.resources.storage.iter().filter(|volume| !volume.is_persistent() && is_made(service, volume));
    let volume = |volume: &Volume| {
        json!({
            "name": names::volume(&service.name, &volume.name),
            "emptyDir": {"medium": volume.is_ram().then_some("Memory"), "sizeLimit": quantity(volume.size)},
        })
    };
    temporary.map(volume).collect()
}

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
