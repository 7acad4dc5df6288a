//! Decides which records of a backup a restore creates, and in which order.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    file::{Backup, SavedRecord},
    kind::RecordKind,
    record::RecordKey,
};
use crate::lease::LeaseNamespace;

/// Records to create one after another. If one is refused, those after it are not sent.
pub(crate) type Sequence<'a> = Vec<&'a SavedRecord<'a>>;

/// What a restore writes. Each stage ends before the next begins, and the sequences within a stage are independent.
///
/// The order suits a daemon that runs meanwhile, and a restore that is interrupted.
#[derive(Default)]
pub(crate) struct RestorePlan<'a> {
    /// What must be in force before any lease is: the commit levels, reserved room, and every lease's claims, which
    /// another lease could otherwise take.
    groundwork: Vec<Sequence<'a>>,
    /// Each lease's other records. Its `Tenancy` is last, so a lease that has one is whole.
    leases: Vec<Sequence<'a>>,
    /// The records that make the daemon act on leases: the `Market`, and fleets' releases.
    drivers: Vec<Sequence<'a>>,
}

impl<'a> RestorePlan<'a> {
    /// Plans to create each record that is not among the `existing` ones, except those of a lease that has a `Tenancy`.
    pub fn new(backup: &'a Backup<'a>, existing: &BTreeSet<RecordKey>) -> Self {
        let mut plan = Self::default();
        let mut leases: BTreeMap<&LeaseNamespace, Sequence<'a>> = BTreeMap::new();
        for record in &backup.records {
            let is_of_kept_lease = record.lease.as_ref().is_some_and(|lease| has_tenancy(existing, lease));
            if is_of_kept_lease || existing.contains(&record.key) {
                continue;
            }
            match (record.key.kind, &record.lease) {
                (RecordKind::Market | RecordKind::Release, _) => plan.drivers.push(vec![record]),
                (RecordKind::Tenancy | RecordKind::Revision | RecordKind::Manifest, Some(lease)) => {
                    leases.entry(lease).or_default().push(record);
                }
                _ => plan.groundwork.push(vec![record]),
            }
        }
        for mut sequence in leases.into_values() {
            sequence.sort_by_key(|record| record.key.kind == RecordKind::Tenancy);
            plan.leases.push(sequence);
        }
        plan
    }

    pub fn stages(&self) -> [&[Sequence<'a>]; 3] {
        [&self.groundwork, &self.leases, &self.drivers]
    }

    /// Every record to create.
    pub fn records(&self) -> impl Iterator<Item = &'a SavedRecord<'a>> {
        self.stages().into_iter().flatten().flatten().copied()
    }
}

/// Whether the `Tenancy` of the lease in `namespace` is among the `existing` records.
pub(crate) fn has_tenancy(existing: &BTreeSet<RecordKey>, namespace: &LeaseNamespace) -> bool {
    existing.contains(&RecordKey { kind: RecordKind::Tenancy, name: namespace.to_string() })
}
