//! What a valid manifest can still ask for that Kubernetes refuses, or that we do not provide.

mod env;
pub(super) mod files;
mod hardware;
pub(super) mod hostnames;
mod image;
mod policy;
pub(super) mod size;

use std::{collections::HashMap, path::Path};

use super::{
    context::Builder,
    kinds::rbac::PERMISSIONS,
    metadata::TOKEN_DIRECTORY,
    names,
    pod::{placement::storage_class_label, volumes},
    ports,
};
use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        notes::ServiceNotes,
    },
    lease::dns,
    manifest::{group_spec, resources::Volume, service::Service, validate},
};

/// Notes the errors and warnings about `service`, other than those of [`hostnames::check`] and [`size::check`].
pub(super) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    if service.name.len() > dns::MAX_LABEL_CHARS {
        notes.error(ServicePart::Name, "the name is longer than the 63 characters of a DNS label", "shorten it");
    }
    image::check(&service.image, "its image", ServicePart::Image, notes);
    if service.registry_login().is_some() && names::registry_secret(&service.name) == builder.settings.pods.pull_secret
    {
        notes.error(
            ServicePart::Name,
            "its registry Secret would have the name of the provider's",
            "rename the service",
        );
    }
    group_spec::check_replica(&service.resources, notes);
    env::check(builder, service, notes);
    policy::check(builder, service, notes);
    check_ports(service, notes);
    check_volumes(service, notes);
    hardware::check(builder, service, notes);
    check_permissions(builder, service, notes);
}

fn check_ports(service: &Service, notes: &mut ServiceNotes<'_>) {
    for (index, expose) in service.exposes().iter().enumerate().filter(|(_, expose)| expose.is_ingress()) {
        if let Some((cause, fix)) = expose.http_options.next_cases_fault() {
            notes.error(ServicePart::Expose(index), cause, fix);
        }
    }
    for port in ports::internal(service).into_iter().filter(|port| port.number != port.external) {
        if service.exposes().get(port.index).is_some_and(|expose| !expose.global) {
            let message =
                format!("{} already leads elsewhere, so siblings reach this port at {}", port.external, port.number);
            notes.warn(ServicePart::Expose(port.index), message, "give it another `as`");
        }
    }
}

fn check_volumes(service: &Service, notes: &mut ServiceNotes<'_>) {
    let storage = &service.resources.storage;
    validate::check_mounts(service, notes);
    let is_reserved = |path: &str| Path::new(path).starts_with(TOKEN_DIRECTORY);
    for (index, _) in service.mounts().iter().enumerate().filter(|(_, mount)| is_reserved(&mount.path)) {
        notes.error(
            ServicePart::Mount(index),
            "this path is reserved for the metadata service's token",
            "choose another",
        );
    }
    let mut by_name: HashMap<&str, &Volume> = HashMap::new();
    for (index, volume) in storage.iter().enumerate() {
        let part = ServicePart::Volume(index);
        let name = quote(&volume.name);
        let namesake = by_name.insert(&volume.name, volume);
        if namesake.is_some_and(|namesake| volumes::is_in_pod(service, namesake) && volumes::is_in_pod(service, volume))
        {
            notes.error(part, format!("two volumes are called {name}"), "give each its own `name`");
        }
        if !volume.is_ephemeral() && volumes::mounted(service).all(|mount| mount.name != volume.name) {
            notes.warn(
                part,
                format!("volume {name} is paid for but not mounted"),
                "give it a `mount` under `params.storage`",
            );
        }
        check_storage_class(volume, part, notes);
    }
}

fn check_storage_class(volume: &Volume, part: ServicePart, notes: &mut ServiceNotes<'_>) {
    let Some(class) = volume.class().filter(|class| !class.is_empty()) else { return };
    if volume.is_ephemeral() {
        let message =
            format!("class {} is not honoured, as volume {} is not persistent", quote(class), quote(&volume.name));
        let fix =
            "write `attributes: {persistent: true, class: beta3}` for a disk, or `attributes: {class: ram}` for memory";
        notes.warn(part, message, fix);
    } else if !dns::is_subdomain(class) || storage_class_label(class).is_none() {
        let message = format!("{} cannot be a storage class", quote(class));
        notes.error(
            part,
            message,
            "write `attributes: {persistent: true, class: beta3}` for NVMe, with beta2 for an SSD or beta1 for an HDD",
        );
    }
}

fn check_permissions(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let permissions = service.read_permissions();
    if let Some(unknown) = permissions.iter().find(|name| !PERMISSIONS.contains(&name.as_str())) {
        let fix = format!("choose among {}", PERMISSIONS.join(", "));
        notes.warn(ServicePart::Permissions, format!("permission {} grants nothing", quote(unknown)), fix);
    }
    let network = &builder.settings.network;
    if !permissions.is_empty() && network.policies && network.api_servers.is_empty() {
        let message = "its permissions are of no use while the network policies keep it from the API server";
        notes.warn(ServicePart::Permissions, message, "set --api-server-endpoints");
    }
}
