//! What a restore means for each lease.

use serde::Serialize;

use crate::{
    observed::{lease::Observed, running::Target},
    plan::{context::PlanContext, restored},
    record::tenancy::DesiredState,
};

/// What becomes of a lease once the backup's records are in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LeaseOutcome {
    /// The cluster still has the lease's `Tenancy`, so none of the lease's records is written.
    Kept,
    /// The lease's running workloads match the restored record.
    Restored,
    /// The lease's running workloads differ from the restored record, so the daemon leaves them as they are.
    Held,
    /// The lease has no namespace, so the daemon creates all of its objects again, with empty volumes.
    Recreated,
    /// The lease was closed before the backup was made.
    Closed,
    /// The lease's `Tenancy`, or a revision that it needs, was already damaged or missing when the backup was made.
    Unreadable,
    /// Neither the cluster nor the backup has its `Tenancy`.
    Unrecorded,
    /// The API server has refused one of its records, so it has no `Tenancy` yet.
    Refused,
}

/// Judges a lease that had no `Tenancy` before the restore, from what is `observed` with the backup's records put in.
/// For [`LeaseOutcome::Held`], the text names the first difference between the workloads and the record.
pub(crate) fn judge(observed: &Observed, context: &PlanContext<'_>) -> (LeaseOutcome, Option<String>) {
    let record = match &observed.record {
        None => return (LeaseOutcome::Unrecorded, None),
        Some(Err(_)) => return (LeaseOutcome::Unreadable, None),
        Some(Ok(record)) => record,
    };
    if let Some(difference) = restored::workload_difference(observed, context) {
        return (LeaseOutcome::Held, Some(difference));
    }
    let has_namespace = observed.namespace().is_some_and(|(_, namespace)| !namespace.deleting);
    let lacks_revision = Target::choose(observed, record, &record.status.fallback).is_err();
    let outcome = match record.spec.state {
        DesiredState::Closed => LeaseOutcome::Closed,
        _ if lacks_revision => LeaseOutcome::Unreadable,
        _ if has_namespace => LeaseOutcome::Restored,
        _ => LeaseOutcome::Recreated,
    };
    (outcome, None)
}
