//! Joins an SDL's sections into a manifest and its group specs. Each placement becomes one group.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    gpu::IMPLICIT_GROUP,
    resolve::{self, ResolvedEntry},
    sections::Sections,
    service::DeclaredService,
};
use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        document::reader::DocumentReader,
        notes::{Notes, ServiceNotes},
    },
    manifest::{
        Group, GroupSpecs, Manifest, chain_limits,
        group_spec::{GroupSpec, ResourceUnit},
        resources::{
            Attribute, Endpoint, INTERCONNECT_CAPABILITY_KEY, INTERCONNECT_KEY, Resources, TEE_TYPE_KEY, attribute,
        },
        service::{Expose, Service, Tee},
        source_map::{Places, SourceMap},
        validate,
    },
};

/// The sequence number of each leased IP, by its name under `endpoints`.
type IpNumbers<'a> = HashMap<&'a str, u32>;

/// One placement's group, as its services are added to it.
struct GroupBuilder<'a> {
    spec: GroupSpec,
    services: Vec<Service>,
    /// The name of the compute profile behind each of the spec's units.
    unit_profiles: Vec<&'a str>,
    /// What is wrong with the services, not yet tied to places in the file.
    diagnostics: Notes,
}

/// Derives the manifest and the group specs, and notes where each part of the manifest came from.
pub(super) fn groups(reader: &mut DocumentReader, sections: &Sections<'_>) -> (Manifest, GroupSpecs, SourceMap) {
    let resolved = resolve::entries(reader, sections);
    let ip_numbers = number_leased_ips(reader, &resolved);

    let mut groups = Vec::new();
    let mut specs = Vec::new();
    let mut map = SourceMap::default();
    for members in resolved.chunk_by(|a, b| a.entry.placement.name == b.entry.placement.name) {
        let Some(first) = members.first() else { continue };
        let mut builder = GroupBuilder::for_placement_of(first);
        for member in members {
            builder.add(member, &ip_numbers, sections.is_first_version);
        }
        let GroupBuilder { spec, services, diagnostics, .. } = builder;

        map.0.push(members.iter().map(places).collect());
        if !diagnostics.has_errors() {
            reader.notes.extend(spec.check_totals().into_iter().map(|fault| fault.at(first.entry.placement.span)));
        }
        reader.notes.add_all(diagnostics.into_vec(), |diagnostic| map.locate(groups.len(), diagnostic));
        groups.push(Group { name: spec.name.clone(), services });
        specs.push(spec);
    }
    (Manifest { groups }, GroupSpecs(specs), map)
}

impl<'a> GroupBuilder<'a> {
    fn for_placement_of(member: &ResolvedEntry<'a>) -> Self {
        let spec = GroupSpec {
            name: member.entry.placement.name.into(),
            requirements: member.placement.requirements.clone(),
            units: Vec::new(),
        };
        Self { spec, services: Vec::new(), unit_profiles: Vec::new(), diagnostics: Notes::default() }
    }

    /// Adds the service of one entry, and checks it.
    fn add(&mut self, member: &ResolvedEntry<'a>, ip_numbers: &IpNumbers<'_>, is_first_version: bool) {
        let mut service = join(member, ip_numbers);
        self.bind_to_unit(&mut service, member);

        let index = self.services.len();
        let notes = &mut ServiceNotes { index, name: member.entry.service.name, diagnostics: &mut self.diagnostics };
        let required = &mut self.spec.requirements.attributes;
        chain_limits::check_replica(&service.resources, notes);
        validate::check_mounts(&service, notes);
        if is_first_version && !member.declared.has_unread_mounts {
            check_persistent_volumes_are_mounted(&service, notes);
        }
        require_tee(&service, required, notes);
        check_interconnect(&service, &self.services, required, notes);
        self.services.push(service);
    }

    /// Counts the service in a unit of the group spec, and gives it that unit's id. Services that share a compute profile
    /// share a unit.
    fn bind_to_unit(&mut self, service: &mut Service, member: &ResolvedEntry<'a>) {
        let profile = member.entry.profile.name;
        let units = &mut self.spec.units;
        let shared = self.unit_profiles.iter().position(|bound| *bound == profile);
        if let Some(unit) = shared.and_then(|index| units.get_mut(index)) {
            service.resources.id = unit.resource.id;
            unit.count += service.count;
            unit.resource.endpoints.extend(&service.resources.endpoints);
            unit.resource.endpoints.sort_by_key(|endpoint| endpoint.sequence_number);
        } else {
            service.resources.id = units.last().map_or(1, |unit| unit.resource.id + 1);
            self.unit_profiles.push(profile);
            let price = member.pricing.price.clone();
            units.push(ResourceUnit { count: service.count, price, resource: service.resources.clone() });
        }
    }
}

/// Numbers the leased IPs, and notes ports that collide on one. An IP's number is the position of its last use among
/// all uses, sorted by name.
fn number_leased_ips<'a>(reader: &mut DocumentReader, resolved: &[ResolvedEntry<'a>]) -> IpNumbers<'a> {
    // A service that runs in several placements counts once.
    let services: BTreeMap<&str, &DeclaredService<'_>> =
        resolved.iter().map(|member| (member.entry.service.name, member.declared)).collect();
    let targets = services.values().flat_map(|declared| &declared.targets);
    let mut uses = Vec::new();
    let mut ports = HashSet::new();
    for target in targets.filter(|target| target.expose.has_leased_ip()) {
        let name = target.expose.ip.as_str();
        let port = target.expose.effective_port();
        let proto = target.expose.proto;
        if !ports.insert((name, port, proto)) {
            let message = format!("port {port}/{} of endpoint {} is already in use", proto.as_str(), quote(name));
            reader.error(target.ip_span, message, "give this port another `as`");
        }
        uses.push(name);
    }
    uses.sort_unstable();
    uses.into_iter().zip(1..).collect()
}

/// Makes the manifest's service from an entry's declared service, compute profile and count.
fn join(member: &ResolvedEntry<'_>, ip_numbers: &IpNumbers<'_>) -> Service {
    let exposes = member.declared.targets.iter().map(|target| Expose {
        endpoint_sequence_number: ip_numbers.get(target.expose.ip.as_str()).copied().unwrap_or(0),
        ..target.expose.clone()
    });
    let exposes: Vec<Expose> = exposes.collect();
    let resources = Resources { endpoints: Endpoint::all_of(&exposes).collect(), ..member.profile.resources.clone() };
    let mut service = Service {
        count: member.entry.count,
        expose: Some(exposes),
        interconnect_group: attribute(&resources.gpu.attributes, INTERCONNECT_KEY).unwrap_or_default().into(),
        resources,
        ..member.declared.service.clone()
    };
    if member.profile.has_lone_volume {
        rename_default_mount(&mut service);
    }
    service
}

/// Points a service's only mount at its only volume, if the mount is called `default`. Files written for the Go client
/// mount a lone volume by that name, whatever its own.
fn rename_default_mount(service: &mut Service) {
    let Some([mount]) = service.params.as_mut().and_then(|params| params.storage.as_deref_mut()) else { return };
    let [volume] = service.resources.storage.as_slice() else { return };
    if mount.name == "default" {
        mount.name.clone_from(&volume.name);
    }
}

/// Gathers the places of a service's parts from the three sections that they are written in.
fn places(member: &ResolvedEntry<'_>) -> Places {
    let count = [(ServicePart::Count, member.entry.count_span)];
    [member.profile.places.as_slice(), &count, &member.declared.places].concat()
}

/// Applies version 2.0's rule that a service with persistent volumes must mount something.
fn check_persistent_volumes_are_mounted(service: &Service, notes: &mut ServiceNotes<'_>) {
    if service.mounts().iter().any(|mount| !mount.path.is_empty()) {
        return;
    }
    for (index, volume) in service.resources.storage.iter().enumerate() {
        if volume.is_persistent() {
            let fix = "give it a `mount` path under the service's `params.storage`";
            notes.error(
                ServicePart::Volume(index),
                format!("persistent volume {} is not mounted", quote(&volume.name)),
                fix,
            );
        }
    }
}

/// Adds the service's TEE type to the attributes `required` of a provider. A placement can have only one type.
fn require_tee(service: &Service, required: &mut Vec<Attribute>, notes: &mut ServiceNotes<'_>) {
    let Some(tee) = service.tee() else { return };
    if tee.kind == Tee::CPU_GPU && service.resources.gpu.units == 0 {
        notes.error(
            ServicePart::Tee,
            "tee type `cpu-gpu` requires a GPU",
            "add one to the profile, or write `tee: cpu`",
        );
    }
    match attribute(required, TEE_TYPE_KEY) {
        Some(kind) if kind == tee.kind => {}
        Some(kind) => notes.error(
            ServicePart::Tee,
            format!("conflicting tee types in one placement: {} and {}", quote(kind), quote(&tee.kind)),
            "use one type, or a placement for each",
        ),
        None => {
            required.push(Attribute::new(TEE_TYPE_KEY, &tee.kind));
            required.sort();
        }
    }
}

/// Checks a service's `interconnect` against the attributes `required` of a provider, and the placement's `earlier`
/// services.
fn check_interconnect(service: &Service, earlier: &[Service], required: &[Attribute], notes: &mut ServiceNotes<'_>) {
    if service.interconnect_group.is_empty() {
        return;
    }
    if attribute(required, INTERCONNECT_CAPABILITY_KEY) != Some("true") {
        let fix = "add `capabilities/gpu-interconnect: true` to the placement's `attributes`";
        notes.error(ServicePart::Gpu, "uses `interconnect` in a placement that does not ask for it", fix);
    }
    let is_implicit = |service: &Service| service.interconnect_group == IMPLICIT_GROUP;
    if earlier.iter().any(|other| !other.interconnect_group.is_empty() && is_implicit(other) != is_implicit(service)) {
        notes.error(
            ServicePart::Gpu,
            "its placement mixes `interconnect: []` with named groups",
            "use one form throughout",
        );
    }
}
