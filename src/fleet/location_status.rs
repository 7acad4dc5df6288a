//! What the driving daemon learns from asking a location.

use std::collections::BTreeMap;

use crate::{
    record::{position::Phase, tuning::Levels},
    status::summary::LeaseState,
};

/// The status of each location, by its name.
pub(crate) type LocationStatuses = BTreeMap<String, LocationStatus>;

/// A location's answer about one release.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LocationStatus {
    /// The location gave no usable answer, for this reason.
    Unreachable(String),
    /// The location refused an instruction, for this reason.
    Refused(String),
    /// The application's lease in the location, if it exists.
    Lease(Option<RemoteLeaseStatus>),
    /// The commit levels in effect in the location, and the latest change of them.
    Levels(Levels, Option<RemoteLevelChange>),
}

/// How an application's lease is doing in one location.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RemoteLeaseStatus {
    /// The lease's state, or `None` for a state that only a later Leasehold knows.
    pub state: Option<LeaseState>,
    pub message: String,
    /// The version of the manifest that the lease wants.
    pub version: String,
    /// The epoch of the latest instruction that the lease has taken.
    pub epoch: u64,
    /// The percentage of the traffic that the version may have.
    pub share: u32,
    /// The percentage of the traffic that the version has got to.
    pub reached_share: u32,
    /// How often the version's containers have restarted.
    pub restarts: u32,
    /// Whether the lease's rollout has been told to hold.
    pub is_held: bool,
    /// Whether the lease is short of available pods.
    pub is_degraded: bool,
    /// Whether the lease was told to go back, and could not.
    pub has_failed_rollback: bool,
}

impl RemoteLeaseStatus {
    /// Whether the lease is closed, or is being closed.
    pub fn is_closed(&self) -> bool {
        matches!(self.state, Some(LeaseState::Closing | LeaseState::Closed))
    }
}

/// A location's own change of commit levels.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RemoteLevelChange {
    pub id: String,
    pub phase: Phase,
    /// Why the change is halted.
    pub reason: String,
}
