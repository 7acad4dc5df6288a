//! A plan: the operations to run, and what to record afterwards.

use jiff::Timestamp;

use super::{
    fault::RevisionFault,
    in_place::ObjectsInPlace,
    operation::{Action, Graph},
};
use crate::{
    manifest::service::ServiceName,
    observed::running::RevisionChoice,
    record::{canary::CanaryStatuses, checkpoint::RestorePoint},
    rollout::measurement::Measurement,
};

/// What to do for a lease now, and what its status should say afterwards.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub graph: Graph,
    /// Why the wanted revision should be marked failed. The graph then changes no object.
    pub fault: Option<RevisionFault>,
    /// The fallback to record: for each service, the revision that it runs if the wanted one fails.
    pub fallback: RevisionChoice,
    /// The canary statuses to record. `None` keeps those that are recorded.
    pub canary_statuses: Option<CanaryStatuses>,
    /// The services whose pre-pull for the wanted revision has passed.
    pub prepulled: Vec<ServiceName>,
    /// The measurements that the daemon should take for the lease's canaries.
    pub measurements: Vec<Measurement>,
    /// Every workload has its pods available.
    pub ready: bool,
    /// Why nothing can be done for the lease.
    pub obstacle: Option<String>,
    /// The wanted revision waits for a watch or a node, and that time is not held against it.
    pub is_held_up: bool,
    /// Set if every desired object is in place, for the next plan.
    pub objects_in_place: Option<ObjectsInPlace>,
    /// Set while the record is a restored one that is not known to agree with what runs.
    pub held: Option<RestorePoint>,
    /// When the rollout last got further. The pod that shows it may be gone by the next plan.
    pub progressed_at: Option<Timestamp>,
    /// When to plan again if nothing changes before.
    pub requeue_at: Option<Timestamp>,
    /// No status is written, as the record has not been made or cannot be read, or the plan removes it.
    pub skips_status_write: bool,
}

impl Plan {
    /// Whether it must be made again when a watch has synced.
    pub fn awaits_watch(&self) -> bool {
        self.graph.actions().any(|action| matches!(action, Action::AwaitWatch { .. }))
    }

    /// Whether it has work that should not wait out a back-off caused by another object.
    pub fn is_urgent(&self) -> bool {
        self.fault.is_some()
            || self.graph.actions().any(|action| matches!(action, Action::Rank { .. } | Action::Resize { .. }))
    }
}
