//! Joins an SDL's sections into a manifest and its group specs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    compute::Profile,
    gpu::{IMPLICIT_GROUP, INTERCONNECT_KEY},
    placement::Placement,
    sections::{Deployment, Sections},
    service::Declared,
};
use crate::{
    base::{
        diagnostic::{Part, ServiceNotes, Span, quote, suggest},
        document::{MAX_EXPANSION_BYTES, reader::Reader},
    },
    manifest::{
        Group, GroupSpecs, MAX_SERVICES, Manifest,
        decode::{Places, SourceMap},
        group_spec::{self, GroupSpec, Price, Unit},
        resources::{Attribute, Endpoint, Resources, attribute},
        service::{Expose, Service},
        validate,
    },
};

/// A deployment entry with the definitions that it names.
struct Resolved<'a> {
    entry: &'a Deployment<'a>,
    declared: &'a Declared<'a>,
    profile: &'a Profile,
    placement: &'a Placement<'a>,
    price: &'a (Price, Span),
}

pub(super) fn groups(reader: &mut Reader, sections: &Sections<'_>) -> (Manifest, GroupSpecs, SourceMap) {
    let resolved = resolve_all(reader, sections);
    check_references(reader, sections, &resolved);
    let sequence_numbers = ip_sequence_numbers(reader, &resolved);

    let (mut groups, mut specs, mut map) = (Vec::new(), Vec::new(), SourceMap::default());
    for members in resolved.chunk_by(|a, b| a.entry.placement.0 == b.entry.placement.0) {
        let Some(first) = members.first() else { continue };
        let (name, span) = first.entry.placement;
        let mut spec =
            GroupSpec { name: name.into(), requirements: first.placement.requirements.clone(), units: Vec::new() };
        let (mut services, mut profiles, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for (index, member) in members.iter().enumerate() {
            let mut service = join(member, &sequence_numbers);
            bind_to_unit(&mut service, member, &mut profiles, &mut spec.units);
            let notes = &mut ServiceNotes { index, name: member.entry.service.0, into: &mut found };
            group_spec::check_replica(&service.resources, notes);
            check_mounts(&service, sections.is_first_version, notes);
            check_group_wide(&service, &services, &mut spec, notes);
            services.push(service);
        }
        map.0.push(members.iter().map(places).collect());
        if !found.iter().any(crate::base::diagnostic::Diagnostic::is_error) {
            reader.notes.extend(spec.check_totals().into_iter().map(|fault| fault.at(span)));
        }
        reader.notes.extend(found.into_iter().map(|diagnostic| map.locate(groups.len(), diagnostic)));
        groups.push(Group { name: name.into(), services });
        specs.push(spec);
    }
    (Manifest { groups }, GroupSpecs(specs), map)
}

/// The entries whose names all resolve, by placement and then by service.
fn resolve_all<'a>(reader: &mut Reader, sections: &'a Sections<'a>) -> Vec<Resolved<'a>> {
    if !sections.complete {
        return Vec::new();
    }
    if sections.deployments.len() > MAX_SERVICES {
        reader.notes.push(validate::too_many_services().at(sections.deployment_span));
        return Vec::new();
    }
    let mut resolved: Vec<_> =
        sections.deployments.iter().filter_map(|entry| resolve(reader, sections, entry)).collect();
    let weight =
        |member: &Resolved<'_>| member.declared.field.weight() + member.profile.weight + member.placement.weight;
    if resolved.iter().map(weight).sum::<usize>() > MAX_EXPANSION_BYTES {
        reader.error(
            sections.deployment_span,
            "the manifest would be larger than the limit of 4 MiB",
            "split the deployment",
        );
        return Vec::new();
    }
    resolved.sort_by_key(|member| (member.entry.placement.0, member.entry.service.0));
    resolved.dedup_by_key(|member| (member.entry.placement.0, member.entry.service.0));
    resolved
}

fn resolve<'a>(reader: &mut Reader, sections: &'a Sections<'a>, entry: &'a Deployment<'a>) -> Option<Resolved<'a>> {
    let declared = look_up(reader, &sections.services, entry.service, "services");
    let profile = look_up(reader, &sections.profiles, entry.profile, "profiles.compute");
    let placement = look_up(reader, &sections.placements, entry.placement, "profiles.placement")?;
    let (declared, profile) = (declared?, profile?);
    let Some(price) = placement.prices.as_ref().and_then(|prices| prices.get(entry.profile.0)) else {
        let [profile, placement] = [entry.profile.0, entry.placement.0].map(quote);
        let fix = format!("add {profile}, with a `denom` and an `amount`, under the placement's `pricing`");
        reader.error(entry.profile.1, format!("placement {placement} has no pricing for profile {profile}"), fix);
        return None;
    };
    Some(Resolved { entry, declared, profile, placement, price })
}

fn look_up<'a, T>(
    reader: &mut Reader,
    all: &'a BTreeMap<&str, T>,
    (name, span): (&str, Span),
    section: &str,
) -> Option<&'a T> {
    let found = all.get(name);
    if found.is_none() {
        let fix = suggest(name, all.keys().copied(), "define it there");
        reader.error(span, format!("{} is not defined under `{section}`", quote(name)), fix);
    }
    found
}

fn check_references(reader: &mut Reader, sections: &Sections<'_>, resolved: &[Resolved<'_>]) {
    let deployed: HashSet<&str> = sections.deployments.iter().map(|entry| entry.service.0).collect();
    for (name, declared) in sections.services.iter().filter(|_| !resolved.is_empty()) {
        if !deployed.contains(name) {
            let message = format!("service {} is not under `deployment`, so it does not run", quote(name));
            reader.warn(declared.field.key_span(), message, "add it there, or remove it");
        }
        for target in &declared.targets {
            let peer = target.expose.service.as_str();
            if !peer.is_empty() && !sections.services.contains_key(peer) {
                reader.warn(
                    target.peer_span,
                    format!("there is no service {}", quote(peer)),
                    "name one under `services`",
                );
            }
        }
    }
    let mut prices = resolved.iter().map(|member| member.price).filter(|(price, _)| !price.denom.is_empty());
    if let Some((first, _)) = prices.next()
        && let Some((_, span)) = prices.find(|(price, _)| price.denom != first.denom)
    {
        reader.error(
            *span,
            "the prices have different denominations",
            format!("use {} throughout", quote(&first.denom)),
        );
    }
}

/// Each endpoint's number: the position of its last use among all uses, sorted by name.
fn ip_sequence_numbers<'a>(reader: &mut Reader, resolved: &[Resolved<'a>]) -> HashMap<&'a str, u32> {
    let services: BTreeMap<&str, &Declared<'_>> = resolved.iter().map(|m| (m.entry.service.0, m.declared)).collect();
    let (mut uses, mut ports) = (Vec::new(), HashSet::new());
    for target in services.values().flat_map(|declared| &declared.targets).filter(|t| t.expose.has_leased_ip()) {
        let (name, port, proto) = (target.expose.ip.as_str(), target.expose.effective_port(), target.expose.proto);
        if !ports.insert((name, port, proto)) {
            let message = format!("port {port}/{} of endpoint {} is already in use", proto.as_str(), quote(name));
            reader.error(target.ip_span, message, "give this port another `as`");
        }
        uses.push(name);
    }
    uses.sort_unstable();
    uses.into_iter().zip(1..).collect()
}

fn join(member: &Resolved<'_>, sequence_numbers: &HashMap<&str, u32>) -> Service {
    let exposes = member.declared.targets.iter().map(|target| Expose {
        endpoint_sequence_number: sequence_numbers.get(target.expose.ip.as_str()).copied().unwrap_or(0),
        ..target.expose.clone()
    });
    let exposes: Vec<Expose> = exposes.collect();
    let resources = Resources { endpoints: Endpoint::all_of(&exposes).collect(), ..member.profile.resources.clone() };
    let mut service = Service {
        count: member.entry.count.0,
        expose: Some(exposes),
        interconnect_group: attribute(&resources.gpu.attributes, INTERCONNECT_KEY).unwrap_or_default().into(),
        resources,
        ..member.declared.service.clone()
    };
    // Files written for the Go client mount a lone volume as `default`, whatever its name.
    let mounts = service.params.as_mut().and_then(|params| params.storage.as_deref_mut());
    if let (true, Some([mount]), [volume]) =
        (member.profile.has_lone_volume, mounts, service.resources.storage.as_slice())
        && mount.name == "default"
    {
        mount.name.clone_from(&volume.name);
    }
    service
}

/// Services that share a compute profile share one unit of the group spec.
fn bind_to_unit<'a>(service: &mut Service, member: &Resolved<'a>, profiles: &mut Vec<&'a str>, units: &mut Vec<Unit>) {
    let profile = member.entry.profile.0;
    if let Some((_, unit)) = profiles.iter().zip(units.iter_mut()).find(|(bound, _)| **bound == profile) {
        service.resources.id = unit.resource.id;
        unit.count += service.count;
        unit.resource.endpoints.extend(&service.resources.endpoints);
        unit.resource.endpoints.sort_by_key(|endpoint| endpoint.sequence_number);
    } else {
        service.resources.id = units.last().map_or(1, |unit| unit.resource.id + 1);
        profiles.push(profile);
        units.push(Unit { count: service.count, price: member.price.0.clone(), resource: service.resources.clone() });
    }
}

fn places(member: &Resolved<'_>) -> Places {
    let count = [(Part::Count, member.entry.count.1)];
    [member.profile.places.as_slice(), &count, &member.declared.places].concat()
}

fn check_mounts(service: &Service, is_first_version: bool, notes: &mut ServiceNotes<'_>) {
    validate::check_mounts(service, notes);
    if is_first_version && service.mounts().iter().all(|mount| mount.path.is_empty()) {
        for (index, volume) in service.resources.storage.iter().enumerate().filter(|(_, volume)| volume.is_persistent())
        {
            let fix = "give it a `mount` path under the service's `params.storage`";
            notes.error(Part::Volume(index), format!("persistent volume {} is not mounted", quote(&volume.name)), fix);
        }
    }
}

/// The rules that tie a service to its placement and to the `earlier` services in it.
fn check_group_wide(service: &Service, earlier: &[Service], spec: &mut GroupSpec, notes: &mut ServiceNotes<'_>) {
    let required = &mut spec.requirements.attributes;
    if let Some(tee) = service.tee() {
        if tee.kind == "cpu-gpu" && service.resources.gpu.units == 0 {
            notes.error(Part::Tee, "tee type `cpu-gpu` requires a GPU", "add one to the profile, or write `tee: cpu`");
        }
        match attribute(required, "tee/type") {
            Some(kind) if kind == tee.kind => {}
            Some(kind) => notes.error(
                Part::Tee,
                format!("conflicting tee types in one placement: {} and {}", quote(kind), quote(&tee.kind)),
                "use one type, or a placement for each",
            ),
            None => {
                required.push(Attribute::new("tee/type", &tee.kind));
                required.sort();
            }
        }
    }
    if service.interconnect_group.is_empty() {
        return;
    }
    if attribute(required, "capabilities/gpu-interconnect") != Some("true") {
        let fix = "add `capabilities/gpu-interconnect: true` to the placement's `attributes`";
        notes.error(Part::Gpu, "uses `interconnect` in a placement that does not ask for it", fix);
    }
    let is_implicit = |service: &Service| service.interconnect_group == IMPLICIT_GROUP;
    if earlier.iter().any(|other| !other.interconnect_group.is_empty() && is_implicit(other) != is_implicit(service)) {
        notes.error(Part::Gpu, "its placement mixes `interconnect: []` with named groups", "use one form throughout");
    }
}
