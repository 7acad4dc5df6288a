//! What the leader remembers of a lease from one reconcile to the next.

use jiff::Timestamp;

use super::measure::Measurements;

/// A lease's retries and timers. None of it is stored, and losing it only makes timeouts more patient.
#[derive(Default)]
pub(super) struct ReconcileState {
    /// When to reconcile again if nothing changes before.
    pub requeue_at: Option<Timestamp>,
    /// The earliest time from which the lease's timeouts may count.
    pub timeouts_start_at: Timestamp,
    /// When the pending revision was last seen to make progress.
    pub last_active: Option<Timestamp>,
    /// Whether another Service has taken one of the node ports that the lease remembers.
    pub node_ports_lost: bool,
    /// How many reconciles in a row have failed.
    pub failures: u32,
    /// The wait after the latest failure.
    pub retry: Option<Retry>,
    /// Whether the log already says that the lease has no readable record.
    pub reported_orphan: bool,
    pub measurements: Measurements,
}

/// When a failed reconcile may be tried again.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub not_before: Timestamp,
    /// The generation of the record that failed. A newer one is tried at once.
    pub generation: i64,
}
