//! What the leader remembers of a lease from one reconcile to the next.

use std::sync::Arc;

use jiff::Timestamp;

use super::measure::Measurements;
use crate::{
    cluster::environment::Environment,
    observed::{lease::Observed, unsynced::Unsynced},
    plan::in_place::ObjectsInPlace,
};

/// A lease's retries and timers. None of it is stored, and losing it only makes timeouts more patient.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the lease")]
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
    /// What the last plan found of the lease's objects, with the environment for which that holds.
    pub objects_in_place: Option<(Arc<Environment>, ObjectsInPlace)>,
    /// What was not synced for the last plan, if that waits for a watch.
    pub awaits_watch: Option<Box<Unsynced>>,
    /// Whether that wait held up the wanted revision.
    pub was_held_up: bool,
    /// Whether the last reconcile sent any write for its plan.
    pub has_written: bool,
}

impl ReconcileState {
    /// Gets ready for a plan that is made `now`, from `observed`.
    pub fn note_start(&mut self, observed: &Observed, now: Timestamp) {
        let generation = observed.readable_record().map_or(0, |record| record.generation);
        if self.retry.is_some_and(|retry| retry.generation != generation) {
            self.failures = 0;
            self.retry = None;
        }
        if self.was_held_up {
            self.timeouts_start_at = now;
        }
        self.has_written = false;
    }

    /// Whether the lease waits for a watch, and should be planned again now that this is what is `unsynced`.
    pub fn is_due_with(&self, unsynced: &Unsynced) -> bool {
        self.awaits_watch.as_deref().is_some_and(|then| then != unsynced)
    }
}

/// When a failed reconcile may be tried again.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub not_before: Timestamp,
    /// The generation of the record that failed. A newer one is tried at once.
    pub generation: i64,
}
