//! The checks that every provider makes on a manifest, and our limits on its size.

use std::{cmp::Ordering, collections::HashSet};

use super::{
    limits::{MAX_EXPOSES, MAX_GPU_ALTERNATIVES, MAX_LEASE_BYTES, MAX_REPLICAS, MAX_SERVICES},
    model::Manifest,
    service::{Expose, Service},
    source_map::SourceMap,
};
use crate::{
    base::{
        diagnostic::{Diagnostic, ServicePart, quote, suggest},
        notes::{Notes, ServiceNotes},
    },
    lease::dns,
};

/// Notes the faults of the manifest's services in `all`, each at its place in `map`.
pub(crate) fn services(manifest: &Manifest, map: &SourceMap, all: &mut Notes) {
    let mut hosts = HashSet::new();
    for (group_index, group) in manifest.groups.iter().enumerate() {
        let mut found = Notes::default();
        let mut previous = None;
        for (index, service) in group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut found };
            if let Some(previous) = previous {
                check_order(previous, service, notes);
            }
            check_service(service, notes);
            check_exposes(service, &mut hosts, notes);
            previous = Some(service);
        }
        all.add_all(found.into_vec(), |diagnostic| map.locate(group_index, diagnostic));
    }
}

/// Returns the faults of the manifest as a whole.
pub(crate) fn whole(manifest: &Manifest) -> Vec<Diagnostic> {
    let mut found = Notes::default();
    let mut names = HashSet::new();
    for group in &manifest.groups {
        if !names.insert(&group.name) {
            found.push(Diagnostic::error(format!("two groups are called {}", quote(&group.name)), "rename one"));
        }
        if group.services.is_empty() {
            found.push(Diagnostic::error(format!("group {} has no services", quote(&group.name)), "add one"));
        }
    }
    let services = || manifest.groups.iter().flat_map(|group| &group.services);
    if manifest.groups.is_empty() {
        found.push(Diagnostic::error("nothing is deployed: there are no groups", "deploy a service to a placement"));
    } else if !services().flat_map(Service::exposes).any(|expose| expose.global) {
        let fix = "expose at least one port with `to: [{global: true}]`";
        found.push(Diagnostic::error("no service is global, and providers refuse such a manifest", fix));
    }
    // Each of these becomes two objects.
    let hosts: usize = services().flat_map(Service::exposes).map(|expose| expose.hosts().len()).sum();
    let leased = services().flat_map(Service::exposes).filter(|expose| expose.has_leased_ip()).count();
    let gpus: usize = services().map(|service| service.resources.gpu.attributes.len()).sum();
    for (count, max, what) in [
        (hosts, MAX_EXPOSES, "hosts"),
        (leased, MAX_EXPOSES, "ports on leased IPs"),
        (gpus, MAX_GPU_ALTERNATIVES, "GPU alternatives"),
    ] {
        if count > max {
            let message = format!("the services together have more than the limit of {max} {what}");
            found.push(Diagnostic::error(message, "use fewer"));
        }
    }
    found.into_vec()
}

/// Refuses a lease whose manifest and pod templates take `bytes` or more, if that is above [`MAX_LEASE_BYTES`].
pub(crate) fn check_lease_size(bytes: usize) -> Result<(), Diagnostic> {
    if bytes <= MAX_LEASE_BYTES {
        return Ok(());
    }
    let message = format!(
        "the lease is too large for its record: the manifest and its pod templates take at least {} KiB, and the limit is {} KiB",
        bytes.div_ceil(1 << 10),
        MAX_LEASE_BYTES >> 10,
    );
    let fix = "use fewer services and ports, or move large env values and arguments into the image";
    Err(Diagnostic::error(message, fix))
}

/// Makes the error for more than [`MAX_SERVICES`] services.
pub(crate) fn too_many_services() -> Diagnostic {
    Diagnostic::error(format!("more than the limit of {MAX_SERVICES} services are deployed"), "split the deployment")
}

/// Checks that a service's name sorts after that of the one before it.
fn check_order(previous: &Service, service: &Service, notes: &mut ServiceNotes<'_>) {
    match previous.name.cmp(&service.name) {
        Ordering::Less => {}
        Ordering::Equal => notes.error(ServicePart::Name, "the name is used twice", "rename one"),
        Ordering::Greater => notes.error(ServicePart::Name, "is out of order", "sort the services by name"),
    }
}

fn check_service(service: &Service, notes: &mut ServiceNotes<'_>) {
    if !dns::is_service_name(&service.name) {
        let mended = service.name.to_lowercase().replace(['_', '.', ' '], "-");
        let fix = if dns::is_service_name(&mended) {
            format!("write {} wherever the service is named", quote(&mended))
        } else {
            "use lower-case letters, digits and `-`; start with a letter and do not end with `-`".into()
        };
        notes.error(ServicePart::Name, "the name is invalid", fix);
    }
    if service.image.trim().is_empty() {
        notes.error(ServicePart::Image, "the image is empty", "name one, such as `nginx:1.27`");
    }
    if !(1..=MAX_REPLICAS).contains(&service.count) {
        notes.error(
            ServicePart::Count,
            format!("`count` must be from 1 to {MAX_REPLICAS}"),
            "write a number in that range",
        );
    }
    if service.resources.id == 0 {
        notes.error(ServicePart::Name, "`resources.id` is 0", "give the id of its unit in the group spec");
    }
    if service.resources.storage.is_empty() {
        notes.error(ServicePart::Name, "has no storage", "give it at least one volume");
    }
    for (index, _) in service.env().iter().enumerate().filter(|(_, entry)| !is_env_name(entry.name())) {
        // With its `=` forgotten, the whole entry is the name, so the name is not quoted.
        let fix = "write `NAME=value`, where NAME has only letters, digits, `-`, `.` and `_`, and no digit first";
        notes.error(ServicePart::Env(index), format!("env entry {} has an invalid name", index + 1), fix);
    }
}

fn is_env_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && name != "."
        && !name.starts_with("..")
}

/// Checks a service's ports and hosts. `taken` collects the hosts of the whole manifest.
fn check_exposes<'a>(service: &'a Service, taken: &mut HashSet<&'a str>, notes: &mut ServiceNotes<'_>) {
    let exposes = service.exposes();
    let host_count: usize = exposes.iter().map(|expose| expose.hosts().len()).sum();
    if exposes.len() > MAX_EXPOSES || host_count > MAX_EXPOSES {
        notes.error(
            ServicePart::Name,
            format!("exposes more than the limit of {MAX_EXPOSES} ports or hosts"),
            "expose fewer",
        );
        return;
    }
    if !exposes.is_sorted_by_key(Expose::sort_key) {
        notes.error(
            ServicePart::Expose(0),
            "the exposes are out of order",
            "sort them by service, port, proto, then global first",
        );
    }
    for (index, expose) in exposes.iter().enumerate() {
        if !(1..=65535).contains(&expose.port) || expose.external_port > 65535 {
            notes.error(ServicePart::Expose(index), "a port must be from 1 to 65535", "write one in that range");
        }
        for (position, host) in expose.hosts().iter().enumerate() {
            let part = ServicePart::Host(index, position);
            if !dns::is_subdomain(host) {
                notes.error(part, format!("{} is not a valid hostname", quote(host)), fix_for_host(host));
            } else if !taken.insert(host) {
                let fix = "accept a host once: on one port, with one `to` item, in one placement";
                notes.error(part, format!("hostname {} is duplicated", quote(host)), fix);
            }
        }
    }
}

/// Says how to write `host`, which is no DNS name.
fn fix_for_host(host: &str) -> String {
    const RULE: &str = "a lower-case DNS name, with no scheme, port, path or wildcard";
    let without_scheme = host.split_once("://").map_or(host, |(_, rest)| rest);
    let name = without_scheme.split([':', '/']).next().unwrap_or_default().trim().trim_end_matches('.').to_lowercase();
    if dns::is_subdomain(&name) && !host.contains('@') {
        format!("write {}: {RULE}", quote(&name))
    } else {
        format!("write {RULE}")
    }
}

/// Checks that every mount names a volume, and has a path of its own.
pub(crate) fn check_mounts(service: &Service, notes: &mut ServiceNotes<'_>) {
    // Each service gets its own suggestions, so they must be cheap.
    const MAX_SUGGESTED_VOLUMES: usize = 8;
    let mut unknown_mounts = 0;
    let volumes: HashSet<&str> = service.resources.storage.iter().map(|volume| volume.name.as_str()).collect();
    let mut paths = HashSet::new();
    for (index, mount) in service.mounts().iter().enumerate() {
        if !volumes.contains(mount.name.as_str()) {
            unknown_mounts += 1;
            let suggested = if unknown_mounts <= MAX_SUGGESTED_VOLUMES { MAX_SUGGESTED_VOLUMES } else { 0 };
            let names = service.resources.storage.iter().take(suggested).map(|volume| volume.name.as_str());
            let fix = suggest(&mount.name, names, "add a volume with that `name` to the profile's `storage`");
            notes.error(
                ServicePart::Mount(index),
                format!("mounts {}, which is not one of its volumes", quote(&mount.name)),
                fix,
            );
        } else if !mount.path.is_empty() && !paths.insert(&mount.path) {
            notes.error(
                ServicePart::Mount(index),
                format!("mount {} is already in use", quote(&mount.path)),
                "choose another path",
            );
        }
    }
}
