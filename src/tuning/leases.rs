//! The leases that a change of commit levels works on.

pub(crate) use crate::observed::lease::Leases;
use crate::{
    lease::LeaseNamespace,
    observed::lease::Observed,
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord, Tuned},
        tuning::LevelChange,
    },
};

/// A lease that has a readable record, and is neither closed nor held after a restore.
#[derive(Clone, Copy)]
pub(super) struct OpenLease<'a> {
    pub namespace: &'a LeaseNamespace,
    pub observed: &'a Observed,
    pub record: &'a LeaseRecord,
}

pub(super) fn open_leases(leases: &Leases) -> impl Iterator<Item = OpenLease<'_>> {
    leases
        .iter()
        .filter_map(|(namespace, observed)| {
            Some(OpenLease { namespace, observed, record: observed.readable_record()? })
        })
        .filter(|lease| lease.record.spec.state != DesiredState::Closed && !lease.record.is_restored())
}

/// The note that `change` left in the lease's record, if it has moved the lease forward or back.
pub(super) fn moved_by<'a>(record: &'a LeaseRecord, change: &LevelChange) -> Option<&'a Tuned> {
    record.spec.tuned.as_ref().filter(|tuned| tuned.change == change.id)
}

/// Whether the lease is active, and the revision that it wants is still rolling out.
pub(super) fn is_updating(record: &LeaseRecord) -> bool {
    record.spec.state == DesiredState::Active && record.status.state_of(record.spec.revision) == RevisionState::Pending
}

/// Whether the lease is active, and the revision that it wants is deployed.
pub(super) fn is_settled(record: &LeaseRecord) -> bool {
    record.spec.state == DesiredState::Active && record.status.state_of(record.spec.revision) == RevisionState::Deployed
}
