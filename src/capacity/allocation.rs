//! What one lease holds: what its pods take, and what is kept for the replicas that have no node yet.

use std::collections::BTreeSet;

use crate::resources::{amounts::Amounts, shape::Shape};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Allocation {
    /// The order that it came from, if it has a record. That order's reservation is used up.
    pub order: Option<String>,
    /// The revision that it wants.
    pub revision: u32,
    pub pods: Vec<ScheduledPod>,
    pub waiting: Vec<Batch>,
    pub node_ports: i64,
    /// The sharing keys of its leased IPs. An owner's leases can have one in common.
    pub ips: BTreeSet<String>,
}

/// A pod on a node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ScheduledPod {
    pub node: String,
    pub requests: Amounts,
    pub limits: Amounts,
    /// The service of which it is one of the leased replicas. `None` for one that is on its way out.
    pub replica_of: Option<String>,
}

/// Replicas of one service that need a node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Batch {
    pub service: String,
    pub shape: Shape,
    pub count: u32,
}
