//! How soon a lease needs the lease controller.

use super::lease::Observed;
use crate::record::{status::RevisionState, tenancy::DesiredState};

/// Why a lease needs another look, most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A tenant or an operator has asked for something that is not done yet.
    Command,
    /// One of its own objects has changed.
    Repair,
    /// Something has changed for all leases at once, such as the nodes or the leader.
    Sweep,
}

impl Priority {
    /// The priority of a change to the lease itself.
    pub fn of(observed: &Observed) -> Self {
        let Some(record) = observed.readable_record() else { return Self::Repair };
        let is_under_way = match record.spec.state {
            DesiredState::Active => record.status.state_of(record.spec.revision) == RevisionState::Pending,
            DesiredState::Suspended => observed.pods.values().any(|pod| pod.is_live()),
            DesiredState::Closed => record.status.closed_at.is_none(),
        };
        if is_under_way || record.generation > record.status.observed_generation { Self::Command } else { Self::Repair }
    }
}
