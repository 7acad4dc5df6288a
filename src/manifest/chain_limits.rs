//! The limits that the chain puts on a group spec, checked here so that a tenant hears of them before paying a fee.

use std::{collections::HashSet, ops::RangeInclusive};

use super::resources::{Attribute, Resources};
use crate::base::{
    diagnostic::{Diagnostic, ServicePart, quote},
    notes::ServiceNotes,
};

const MIB: u64 = 1 << 20;
const TIB: u64 = 1 << 40;

/// What one replica may ask for of one resource.
struct ReplicaLimit {
    what: &'static str,
    range: RangeInclusive<u64>,
    /// The range as an SDL would write it.
    shown: &'static str,
    /// Says what to write for an amount that has probably lost its unit.
    mend_unit: fn(u64) -> Option<String>,
}

const REPLICA_CPU: ReplicaLimit =
    ReplicaLimit { what: "the CPU", range: 10..=384_000, shown: "0.01 to 384 units", mend_unit: as_millicores };
const REPLICA_MEMORY: ReplicaLimit =
    ReplicaLimit { what: "the memory size", range: MIB..=2 * TIB, shown: "1Mi to 2Ti", mend_unit: as_larger_unit };
const REPLICA_GPUS: ReplicaLimit =
    ReplicaLimit { what: "the number of GPUs", range: 0..=24, shown: "at most 24", mend_unit: |_| None };
const REPLICA_VOLUME: ReplicaLimit = ReplicaLimit {
    what: "the storage size",
    range: 5 * MIB..=32 * TIB,
    shown: "5Mi to 32Ti",
    mend_unit: as_larger_unit,
};

/// What all of a group's replicas together may ask for of one resource.
struct GroupLimit {
    what: &'static str,
    amount_of: fn(&Resources) -> u64,
    max: u64,
    /// The limit as an SDL would write it.
    shown: &'static str,
}

const GROUP_LIMITS: [GroupLimit; 3] = [
    GroupLimit { what: "CPU", amount_of: |replica| replica.cpu.units, max: 19_200_000, shown: "19200 units" },
    GroupLimit { what: "memory", amount_of: |replica| replica.memory.size, max: 100 * TIB, shown: "100Ti" },
    GroupLimit { what: "GPUs", amount_of: |replica| replica.gpu.units, max: 1200, shown: "1200" },
];

impl ReplicaLimit {
    fn check(&self, amount: u64, part: ServicePart, notes: &mut ServiceNotes<'_>) {
        if !self.range.contains(&amount) {
            let range = format!("ask for {} per replica", self.shown);
            let fix = (self.mend_unit)(amount).map_or(range.clone(), |mended| format!("{mended}; otherwise {range}"));
            notes.error(part, format!("{} is outside the chain's limits", self.what), fix);
        }
    }
}

/// Reads a number of whole CPUs as the thousandths that Kubernetes often counts in.
fn as_millicores(millicores: u64) -> Option<String> {
    let written = u32::try_from(millicores / 1000).ok()?;
    let is_likely = millicores.is_multiple_of(1000) && REPLICA_CPU.range.contains(&written.into());
    is_likely
        .then(|| format!("write `{written}m` or `{}` if you meant thousandths of a CPU", f64::from(written) / 1000.0))
}

/// Reads a few bytes as the GiB or MiB that their author has left the unit off.
fn as_larger_unit(bytes: u64) -> Option<String> {
    let unit = match bytes {
        1..=127 => "Gi",
        128..65_536 => "Mi",
        _ => return None,
    };
    Some(format!("write `{bytes}{unit}` if it has lost its unit, as a number alone is bytes"))
}

/// Notes what the chain would refuse in one replica's resources.
pub(crate) fn check_replica(resources: &Resources, notes: &mut ServiceNotes<'_>) {
    REPLICA_CPU.check(resources.cpu.units, ServicePart::Cpu, notes);
    REPLICA_MEMORY.check(resources.memory.size, ServicePart::Memory, notes);
    REPLICA_GPUS.check(resources.gpu.units, ServicePart::Gpu, notes);
    for (index, volume) in resources.storage.iter().enumerate() {
        REPLICA_VOLUME.check(volume.size, ServicePart::Volume(index), notes);
    }
    check_gpu_attributes(&resources.gpu.attributes, notes);
}

fn check_gpu_attributes(attributes: &[Attribute], notes: &mut ServiceNotes<'_>) {
    let mut keys = HashSet::new();
    for Attribute { key, .. } in attributes {
        if !keys.insert(key) {
            notes.error(ServicePart::Gpu, format!("the GPU {} is a duplicate", quote(key)), "list it once");
        } else if !is_attribute_key(key) {
            let fix = "use letters, digits, `_`, `.` and `-` in a model, and no `ram` or `interface` beside `*`";
            notes.error(ServicePart::Gpu, format!("the chain refuses the GPU attribute {}", quote(key)), fix);
        }
    }
}

/// Whether the chain takes `key` as an attribute's key. It may end in the wildcard `*`.
fn is_attribute_key(key: &str) -> bool {
    let body = key.strip_suffix('*').unwrap_or(key);
    (2..=128).contains(&key.len())
        && body.starts_with(|first: char| first.is_ascii_alphabetic())
        && body.chars().all(|c| c.is_ascii_alphanumeric() || "_/.-".contains(c))
}

/// Returns what the chain would refuse in the totals of `group`. `units` gives each kind of replica with its count.
pub(super) fn check_totals<'a>(
    group: &str,
    units: &(impl Iterator<Item = (&'a Resources, u32)> + Clone),
) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for GroupLimit { what, amount_of, max, shown } in GROUP_LIMITS {
        let total: u128 =
            units.clone().map(|(replica, count)| u128::from(amount_of(replica)) * u128::from(count)).sum();
        if total > u128::from(max) {
            let message = format!("placement {} asks for more {what} than the chain's limit of {shown}", quote(group));
            errors.push(Diagnostic::error(message, "lower the counts, or split it into several placements"));
        }
    }
    errors
}
