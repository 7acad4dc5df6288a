//! Does a manifest ask for exactly what its group specs pay for?

use std::collections::BTreeMap;

use super::{
    Group, GroupSpecs, Manifest,
    group_spec::GroupSpec,
    resources::{Endpoint, Resources},
};
use crate::base::diagnostic::{Diagnostic, quote};

const FIX: &str =
    "send the manifest of the SDL that the deployment was made from; resources cannot change in an update";

pub(super) fn mismatches(manifest: &Manifest, specs: &GroupSpecs) -> Vec<Diagnostic> {
    let mut causes = Vec::new();
    if manifest.groups.len() != specs.0.len() {
        causes.push(format!("the manifest has {} groups and the deployment {}", manifest.groups.len(), specs.0.len()));
    }
    for group in &manifest.groups {
        match specs.0.iter().find(|spec| spec.name == group.name) {
            Some(spec) => {
                causes.extend(compare(group, spec).iter().map(|c| format!("group {}: {c}", quote(&group.name))));
            }
            None => causes.push(format!("the deployment has no group {}", quote(&group.name))),
        }
    }
    causes.into_iter().map(|cause| Diagnostic::error(cause, FIX)).collect()
}

fn compare(group: &Group, spec: &GroupSpec) -> Vec<String> {
    let mut causes = Vec::new();
    // Per unit and thing: how many are leased, and how many are used.
    let mut tally: BTreeMap<(u32, &str), (u64, u64)> = BTreeMap::new();
    for unit in &spec.units {
        let id = unit.resource.id;
        if tally.insert((id, "replicas"), (unit.count.into(), 0)).is_some() {
            causes.push(format!("two units have the id {id}"));
        }
        for endpoint in &unit.resource.endpoints {
            tally.entry((id, kind_name(*endpoint))).or_default().0 += 1;
        }
    }
    for service in &group.services {
        let (id, name) = (service.resources.id, quote(&service.name));
        let Some(unit) = spec.units.iter().find(|unit| unit.resource.id == id) else {
            causes.push(format!("service {name} names resource unit {id}, which is not leased"));
            continue;
        };
        let differing = differences(&service.resources, &unit.resource);
        causes.extend(differing.map(|what| format!("service {name} differs from its leased unit in {what}")));
        tally.entry((id, "replicas")).or_default().1 += u64::from(service.count);
        for endpoint in Endpoint::all_of(service.exposes()) {
            tally.entry((id, kind_name(endpoint))).or_default().1 += 1;
        }
    }
    let unspent = tally.into_iter().filter(|(_, (leased, used))| leased != used);
    causes.extend(
        unspent.map(|((id, what), (leased, used))| {
            format!("unit {id} leases {leased} {what}, and the manifest uses {used}")
        }),
    );
    causes
}

fn differences(asked: &Resources, leased: &Resources) -> impl Iterator<Item = &'static str> {
    let parts = [
        ("CPU", asked.cpu == leased.cpu),
        ("GPU", asked.gpu == leased.gpu),
        ("memory", asked.memory == leased.memory),
        ("storage", asked.storage == leased.storage),
    ];
    parts.into_iter().filter(|(_, same)| !same).map(|(what, _)| what)
}

fn kind_name(endpoint: Endpoint) -> &'static str {
    match endpoint.kind {
        Endpoint::SHARED_HTTP => "HTTP endpoints",
        Endpoint::RANDOM_PORT => "forwarded ports",
        Endpoint::LEASED_IP => "leased-IP ports",
        _ => "endpoints of an unknown kind",
    }
}
