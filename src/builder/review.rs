//! What a valid manifest can still ask for that Kubernetes refuses, or that we do not provide.

use std::collections::HashMap;

use super::{Builder, env, names, placement::storage_class_label, ports, rbac::PERMISSIONS, volumes};
use crate::{
    base::diagnostic::{Part, ServiceNotes, quote},
    lease::dns,
    manifest::{group_spec, resources::Volume, service::Service, validate},
};

/// Above what any real file has; it keeps the checks on volumes quick.
const MAX_VOLUMES: usize = 64;

pub(super) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    if service.name.len() > dns::MAX_LABEL_CHARS {
        notes.error(Part::Name, "the name is longer than the 63 characters of a DNS label", "shorten it");
    }
    if service.image.trim().contains(char::is_whitespace) {
        notes.warn(Part::Image, "the image has a space in it, so it cannot be pulled", "write `NAME:TAG`");
    }
    if service.registry_login().is_some() && names::registry_secret(&service.name) == builder.settings.pods.pull_secret
    {
        notes.error(Part::Name, "its registry Secret would have the name of the provider's", "rename the service");
    }
    group_spec::check_replica(&service.resources, notes);
    env::review(builder, service, notes);
    crate::builder::policy_review::review(builder, service, notes);
    check_ports(service, notes);
    check_volumes(service, notes);
    check_features(builder, service, notes);
}

fn check_ports(service: &Service, notes: &mut ServiceNotes<'_>) {
    for (index, expose) in service.exposes().iter().enumerate().filter(|(_, expose)| expose.is_ingress()) {
        if let Some((cause, fix)) = expose.http_options.next_cases_fault() {
            notes.error(Part::Expose(index), cause, fix);
        }
    }
    for port in ports::internal(service).into_iter().filter(|port| port.number != port.external) {
        if service.exposes().get(port.index).is_some_and(|expose| !expose.global) {
            let message =
                format!("{} already leads elsewhere, so siblings reach this port at {}", port.external, port.number);
            notes.warn(Part::Expose(port.index), message, "give it another `as`");
        }
    }
}

fn check_volumes(service: &Service, notes: &mut ServiceNotes<'_>) {
    let storage = &service.resources.storage;
    if storage.len().max(service.mounts().len()) > MAX_VOLUMES {
        return notes.error(Part::Name, format!("has more than the limit of {MAX_VOLUMES} volumes"), "use fewer");
    }
    validate::check_mounts(service, notes);
    let is_reserved = |path: &str| std::path::Path::new(path).starts_with(crate::builder::metadata::TOKEN_DIRECTORY);
    for (index, _) in service.mounts().iter().enumerate().filter(|(_, mount)| is_reserved(&mount.path)) {
        notes.error(Part::Mount(index), "this path is reserved for the metadata service's token", "choose another");
    }
    let mut by_name: HashMap<&str, &Volume> = HashMap::new();
    for (index, volume) in storage.iter().enumerate() {
        let (part, name) = (Part::Volume(index), quote(&volume.name));
        let twin = by_name.insert(&volume.name, volume);
        if twin.is_some_and(|twin| volumes::is_made(service, twin) && volumes::is_made(service, volume)) {
            notes.error(part, format!("two volumes are called {name}"), "give each its own `name`");
        }
        if !volume.is_ephemeral() && volumes::mounted(service).all(|mount| mount.name != volume.name) {
            notes.warn(
                part,
                format!("volume {name} is paid for but not mounted"),
                "give it a `mount` under `params.storage`",
            );
        }
        match volume.class().filter(|class| !class.is_empty()) {
            Some(class) if volume.is_ephemeral() => {
                let message = format!("class {} is not honoured, as volume {name} is not persistent", quote(class));
                notes.warn(part, message, "write `persistent: true`, or remove `class`");
            }
            Some(class) if !dns::is_subdomain(class) || storage_class_label(class).is_none() => {
                notes.error(
                    part,
                    format!("{} cannot be a storage class", quote(class)),
                    "write `beta1`, `beta2`, `beta3` or `default`",
                );
            }
            _ => {}
        }
    }
}

fn check_features(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    if let Some(tee) = service.tee() {
        if !matches!(tee.kind.as_str(), "cpu" | "cpu-gpu") {
            notes.error(Part::Tee, format!("unknown tee type {}", quote(&tee.kind)), "write `cpu` or `cpu-gpu`");
        } else if tee.attestation {
            let message =
                "the attestation sidecar is not provided: the pod runs in a TEE, but nothing serves its quote";
            notes.warn(
                Part::Tee,
                message,
                "attest from inside your own image, or choose a provider that has the sidecar",
            );
        }
    }
    if !service.interconnect_group.is_empty() {
        let message = "GPU interconnect is not provided: the pods get their GPUs and the ordinary pod network";
        notes.warn(Part::Gpu, message, "remove `interconnect`, or choose a provider that has it");
    }
    let permissions = service.read_permissions();
    if let Some(unknown) = permissions.iter().find(|name| !PERMISSIONS.contains(&name.as_str())) {
        let fix = format!("choose among {}", PERMISSIONS.join(", "));
        notes.warn(Part::Permissions, format!("permission {} grants nothing", quote(unknown)), fix);
    }
    let network = &builder.settings.network;
    if !permissions.is_empty() && network.policies && network.api_servers.is_empty() {
        let message = "its permissions are of no use while the network policies keep it from the API server";
        notes.warn(Part::Permissions, message, "set --api-server-endpoints");
    }
}
