//! Reads an SDL's top level.

use std::{
    collections::{BTreeMap, HashSet},
    ops::RangeInclusive,
    time::Duration,
};

use super::{
    compute::{self, ComputeProfile},
    hints,
    placement::{self, PlacementProfile},
    service::{self, DeclaredService},
};
use crate::{
    base::{
        diagnostic::{Span, quote},
        document::{
            MAX_EXPANSION_BYTES,
            reader::{DocumentReader, Field},
        },
    },
    manifest::MAX_REPLICAS,
};

/// The reclamation windows that the market module's default parameters allow.
const USUAL_RECLAMATION_WINDOWS: RangeInclusive<Duration> = Duration::from_hours(1)..=Duration::from_hours(720);

/// An SDL's definitions by name, and the `deployment` entries that combine them.
#[derive(Default)]
pub(super) struct Sections<'n> {
    /// Whether the SDL is of version 2.0, and not 2.1 or later.
    pub is_first_version: bool,
    pub services: BTreeMap<&'n str, DeclaredService<'n>>,
    pub profiles: BTreeMap<&'n str, ComputeProfile>,
    pub placements: BTreeMap<&'n str, PlacementProfile<'n>>,
    pub deployments: Vec<DeploymentEntry<'n>>,
    /// Where faults of the deployment as a whole are reported.
    pub deployment_span: Span,
    /// Whether every section is there, so that a name that is not found really is undefined.
    pub complete: bool,
    /// The shortest notice of a reclamation that the tenant accepts, if it asks for any.
    pub min_window: Option<Duration>,
}

/// An entry of `deployment`: one service in one placement.
pub(super) struct DeploymentEntry<'n> {
    pub service: Reference<'n>,
    pub placement: Reference<'n>,
    pub profile: Reference<'n>,
    pub count: u32,
    pub count_span: Span,
}

/// A use of a name that another section defines.
#[derive(Clone, Copy)]
pub(super) struct Reference<'n> {
    pub name: &'n str,
    pub span: Span,
}

/// An entry of `endpoints`, which names a leased IP.
struct DeclaredEndpoint {
    span: Span,
    is_used: bool,
}

/// Reads every section of an SDL. The names in `deployment` are not looked up yet.
pub(super) fn read<'n>(reader: &mut DocumentReader, root: Field<'n>) -> Sections<'n> {
    const KEYS: [&str; 7] = ["version", "services", "profiles", "deployment", "endpoints", "reclamation", "include"];
    if root.is_null() {
        reader.error(root.span(), "the file is empty", "give an SDL or a manifest");
        return Sections::default();
    }
    if root.entries().get("apiVersion").is_some() && root.entries().get("kind").is_some() {
        let fix = "write an SDL, in which each container is a service; `sdl-examples/web.yaml` is one to start from";
        reader.error(root.span(), "this is a Kubernetes object, not an SDL", fix);
        return Sections::default();
    }
    let top = reader.strict_fields(root, &KEYS);
    let version = reader.require(top, "version");
    let services = reader.require(top, "services");
    let profiles = reader.require(top, "profiles");
    let deployment = reader.require(top, "deployment");
    let profiles = reader.fields(profiles, &["compute", "placement"]);
    let compute = reader.require(profiles, "compute");
    let placements = reader.require(profiles, "placement");

    let deployments = deployment_entries(reader, deployment, placements.and_then(hints::first_name));
    let used_profiles: HashSet<&str> = deployments.iter().map(|entry| entry.profile.name).collect();
    let is_unused = |profile: &str| !used_profiles.is_empty() && !used_profiles.contains(profile);
    let is_usable = |section: Option<Field<'_>>| section.is_some_and(|field| !field.is_list());
    let Some(declared) = declared_services(reader, services) else { return Sections::default() };
    let mut sections = Sections {
        is_first_version: is_first_version(reader, version),
        services: declared,
        profiles: by_name(reader, compute, |reader, field| {
            reader.lenient_if(is_unused(field.key), |reader| compute::read(reader, field))
        }),
        placements: by_name(reader, placements, |reader, field| placement::read(reader, field, is_unused)),
        deployments,
        deployment_span: deployment.unwrap_or(root).span(),
        complete: [services, compute, placements, deployment].into_iter().all(is_usable)
            && !deployment.is_some_and(|field| field.entries().iter().any(lacks_placement)),
        min_window: None,
    };
    check_endpoints(reader, top.get("endpoints"), &sections);
    sections.min_window = min_window(reader, top.get("reclamation"));
    if let Some((_, span)) = reader.texts(top.get("include")).first() {
        reader.warn(*span, "`include` has no effect", "copy the content into this file");
    }
    sections
}

/// Reads `services`, or refuses the file as soon as they would make too large a manifest.
fn declared_services<'n>(
    reader: &mut DocumentReader,
    section: Option<Field<'n>>,
) -> Option<BTreeMap<&'n str, DeclaredService<'n>>> {
    // A service that is read takes this much memory, however little the file says of it.
    const MIN_SERVICE_WEIGHT: usize = 512;
    let mut services = BTreeMap::new();
    let mut weight = 0;
    for field in reader.map(section).iter() {
        let declared = service::read(reader, field);
        weight += declared.weight().max(MIN_SERVICE_WEIGHT);
        if weight > MAX_EXPANSION_BYTES {
            refuse_as_too_large(reader, field.key_span());
            return None;
        }
        services.insert(field.key, declared);
    }
    Some(services)
}

/// Notes that the manifest would weigh more than [`MAX_EXPANSION_BYTES`].
pub(super) fn refuse_as_too_large(reader: &mut DocumentReader, span: Span) {
    let fix =
        "use fewer services and ports, where each item of a port's `to` counts as a port; or split the deployment";
    reader.error(span, "the manifest would be larger than the limit of 4 MiB", fix);
}

/// Reads a section that maps names to definitions.
fn by_name<'n, T>(
    reader: &mut DocumentReader,
    section: Option<Field<'n>>,
    read: impl Fn(&mut DocumentReader, Field<'n>) -> T,
) -> BTreeMap<&'n str, T> {
    reader.map(section).iter().map(|field| (field.key, read(reader, field))).collect()
}

/// Checks the SDL's `version`, and returns whether it is 2.0.
fn is_first_version(reader: &mut DocumentReader, field: Option<Field<'_>>) -> bool {
    let Some(field) = field else { return false };
    let Some(text) = reader.text(field) else { return false };
    let numbers: Result<Vec<u32>, _> = text.trim().trim_start_matches('v').split('.').map(str::parse).collect();
    match numbers.as_deref() {
        Ok([2] | [2, 0] | [2, 0, 0]) => return true,
        Ok([2, 1] | [2, 1, 0]) => {}
        Ok(later @ ([_] | [_, _] | [_, _, _])) if later > [2, 1].as_slice() => {
            reader.warn(field.span(), format!("version {} is read as 2.1", quote(text)), "write `version: \"2.1\"`");
        }
        _ => reader.error(field.span(), format!("unsupported version {}", quote(text)), "write \"2.0\" or \"2.1\""),
    }
    false
}

/// Whether a service's entry under `deployment` has its `profile` or `count` where its placements should be.
fn lacks_placement(service: Field<'_>) -> bool {
    ["profile", "count"].into_iter().any(|key| service.entries().get(key).and_then(Field::scalar).is_some())
}

/// Reads `deployment`, which maps each service to its placements. `some_placement` is for the examples in fixes.
fn deployment_entries<'n>(
    reader: &mut DocumentReader,
    deployment: Option<Field<'n>>,
    some_placement: Option<&str>,
) -> Vec<DeploymentEntry<'n>> {
    let mut entries = Vec::new();
    for service in reader.map(deployment).iter() {
        if lacks_placement(service) {
            let written = |key| service.entries().get(key).and_then(hints::word);
            let count = written("count").and_then(|count| count.parse().ok()).unwrap_or(1);
            let form = hints::deployment_of(service.key, some_placement, written("profile"), count);
            let message = format!("a placement's name is missing between {} and its `profile`", quote(service.key));
            reader.error(service.key_span(), message, format!("write `{form}`"));
            continue;
        }
        for placement in reader.map(service).iter() {
            if let Some(entry) = deployment_entry(reader, service, placement) {
                entries.push(entry);
            }
        }
    }
    entries
}

fn deployment_entry<'n>(
    reader: &mut DocumentReader,
    service: Field<'n>,
    placement: Field<'n>,
) -> Option<DeploymentEntry<'n>> {
    let fields = reader.fields(placement, &["profile", "count"]);
    let profile = reader.require(fields, "profile");
    let count = reader.require(fields, "count");
    let replicas = reader.number(count, 1..=MAX_REPLICAS).unwrap_or(1);
    let profile = profile?;
    Some(DeploymentEntry {
        service: Reference { name: service.key, span: service.key_span() },
        placement: Reference { name: placement.key, span: placement.key_span() },
        profile: Reference { name: reader.text(profile)?, span: profile.span() },
        count: replicas,
        count_span: count.unwrap_or(placement).span(),
    })
}

/// Checks that the leased IPs under `endpoints` are valid, and are exactly those that the services use.
fn check_endpoints(reader: &mut DocumentReader, field: Option<Field<'_>>, sections: &Sections<'_>) {
    let mut declared = BTreeMap::new();
    for endpoint in reader.map(field).iter() {
        declared.insert(endpoint.key, DeclaredEndpoint { span: endpoint.key_span(), is_used: false });
        check_endpoint(reader, endpoint);
    }
    let targets = sections.services.values().flat_map(|service| &service.targets);
    for target in targets.filter(|target| !target.expose.ip.is_empty()) {
        let name = target.expose.ip.as_str();
        if let Some(endpoint) = declared.get_mut(name) {
            endpoint.is_used = true;
        } else {
            let fix =
                reader.notes.suggest(name, declared.keys().copied(), "declare it under `endpoints`, with `kind: ip`");
            reader.error(target.ip_span, format!("unknown endpoint {}", quote(name)), fix);
        }
    }
    for (name, endpoint) in declared {
        if !endpoint.is_used {
            let fix = "name it as the `ip` of an expose's `to` item, or remove it";
            reader.error(endpoint.span, format!("endpoint {} is declared but never used", quote(name)), fix);
        }
    }
}

fn check_endpoint(reader: &mut DocumentReader, endpoint: Field<'_>) {
    let name = endpoint.key;
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if name.len() < 2 || !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(is_allowed) {
        let fix = "use two or more of a-z, 0-9, `-` and `_`, starting with a letter";
        reader.error(endpoint.key_span(), format!("{} is not a valid endpoint name", quote(name)), fix);
    }
    let fields = reader.fields(endpoint, &["kind"]);
    let Some(field) = reader.require(fields, "kind") else { return };
    let Some(kind) = reader.text(field) else { return };
    if kind != "ip" {
        reader.error(field.span(), "unknown endpoint kind", "write `kind: ip`");
    }
}

/// Reads `reclamation`, which is no part of the manifest.
fn min_window(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Option<Duration> {
    let fields = reader.fields(field, &["min_window"]);
    let window = reader.require(fields, "min_window")?;
    let text = reader.text(window)?;
    let has_go_units = text.chars().all(|c| c.is_ascii_digit() || ".hmsunµ".contains(c));
    let duration = humantime::parse_duration(text).ok().filter(|duration| has_go_units && !duration.is_zero());
    if duration.is_none() {
        reader.error(window.span(), "`min_window` must be a duration above 0", "write one such as `24h` or `1h30m`");
    } else if duration.is_some_and(|duration| !USUAL_RECLAMATION_WINDOWS.contains(&duration)) {
        let message = "the chain takes a `min_window` of 1h to 720h, unless its governance has changed that";
        reader.warn(window.span(), message, "write one such as `24h`");
    }
    duration
}
