//! Checks that a manifest asks for exactly what its group specs pay for.

use std::collections::BTreeMap;

use super::{
    group_spec::{GroupSpec, GroupSpecs},
    model::{Group, Manifest},
    resources::{Endpoint, Resources},
};
use crate::base::diagnostic::{Diagnostic, Refusal, quote};

const FIX: &str =
    "send the manifest of the SDL that the deployment was made from; resources cannot change in an update";

/// How many of one thing, such as replicas, a resource unit leases, and how many the manifest uses.
#[derive(Default)]
struct Tally {
    leased: u64,
    used: u64,
}

impl Manifest {
    /// Checks that the manifest asks for exactly what `specs`, the deployment's groups on chain, pay for.
    pub fn check_against(&self, specs: &GroupSpecs) -> Result<(), Refusal> {
        refuse(mismatches(self, specs))
    }
}

impl Group {
    /// Checks that the group asks for exactly what its own spec among `specs` pays for.
    pub(crate) fn check_against(&self, specs: &GroupSpecs) -> Result<(), Refusal> {
        refuse(mismatches_of_group(self, specs))
    }
}

fn refuse(causes: Vec<String>) -> Result<(), Refusal> {
    Refusal::unless_clean(causes.into_iter().map(|cause| Diagnostic::error(cause, FIX)).collect())?;
    Ok(())
}

/// Describes each way in which the manifest differs from `specs`.
fn mismatches(manifest: &Manifest, specs: &GroupSpecs) -> Vec<String> {
    let mut causes = Vec::new();
    if manifest.groups.len() != specs.0.len() {
        causes.push(format!("the manifest has {} groups and the deployment {}", manifest.groups.len(), specs.0.len()));
    }
    causes.extend(manifest.groups.iter().flat_map(|group| mismatches_of_group(group, specs)));
    causes
}

fn mismatches_of_group(group: &Group, specs: &GroupSpecs) -> Vec<String> {
    let name = quote(&group.name);
    match specs.0.iter().find(|spec| spec.name == group.name) {
        Some(spec) => compare(group, spec).iter().map(|cause| format!("group {name}: {cause}")).collect(),
        None => vec![format!("the deployment has no group {name}")],
    }
}

/// Describes each way in which one group differs from its spec.
fn compare(group: &Group, spec: &GroupSpec) -> Vec<String> {
    let mut causes = Vec::new();
    // By the unit's id and the name of what is counted.
    let mut tallies: BTreeMap<(u32, &str), Tally> = BTreeMap::new();
    for unit in &spec.units {
        let id = unit.resource.id;
        let earlier = tallies.insert((id, "replicas"), Tally { leased: unit.count.into(), used: 0 });
        if earlier.is_some() {
            causes.push(format!("two units have the id {id}"));
        }
        for endpoint in &unit.resource.endpoints {
            tallies.entry((id, kind_name(*endpoint))).or_default().leased += 1;
        }
    }
    for service in &group.services {
        let id = service.resources.id;
        let name = quote(&service.name);
        let Some(unit) = spec.units.iter().find(|unit| unit.resource.id == id) else {
            causes.push(format!("service {name} names resource unit {id}, which is not leased"));
            continue;
        };
        for what in differences(&service.resources, &unit.resource) {
            causes.push(format!("service {name} differs from its leased unit in {what}"));
        }
        tallies.entry((id, "replicas")).or_default().used += u64::from(service.count);
        for endpoint in Endpoint::all_of(service.exposes()) {
            tallies.entry((id, kind_name(endpoint))).or_default().used += 1;
        }
    }
    for ((id, what), Tally { leased, used }) in tallies {
        if leased != used {
            causes.push(format!("unit {id} leases {leased} {what}, and the manifest uses {used}"));
        }
    }
    causes
}

/// Names the resources that are not asked for as they are leased.
fn differences(asked: &Resources, leased: &Resources) -> impl Iterator<Item = &'static str> {
    let parts = [
        ("CPU", asked.cpu == leased.cpu),
        ("GPU", asked.gpu == leased.gpu),
        ("memory", asked.memory == leased.memory),
        ("storage", asked.storage == leased.storage),
    ];
    parts.into_iter().filter(|(_, is_same)| !is_same).map(|(what, _)| what)
}

/// Returns what a message calls endpoints of this one's kind.
fn kind_name(endpoint: Endpoint) -> &'static str {
    match endpoint.kind {
        Endpoint::SHARED_HTTP => "HTTP endpoints",
        Endpoint::RANDOM_PORT => "forwarded ports",
        Endpoint::LEASED_IP => "leased-IP ports",
        _ => "endpoints of an unknown kind",
    }
}
