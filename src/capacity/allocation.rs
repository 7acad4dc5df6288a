//! What one lease takes of the cluster: its pods on nodes, and what is kept for the replicas that have no node yet.

use std::collections::BTreeSet;

use crate::{
    manifest::service::ServiceName,
    observed::pod::Pod,
    resources::{amounts::Amounts, shape::Shape},
};

/// All that one lease takes of the cluster, or would take.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Allocation {
    /// The order that the lease came from, if the lease has a record. That order's reservation is used up.
    pub order: Option<String>,
    /// The revision that the lease's spec asks for.
    pub revision: u32,
    pub pods: Vec<ScheduledPod>,
    /// The replicas that have no node yet.
    pub pending: Vec<Batch>,
    /// The replicas that have a node and must leave it, because it is lost or due for maintenance.
    pub moves: Vec<Batch>,
    /// How many node ports the lease takes.
    pub node_ports: i64,
    /// The sharing keys of the lease's leased IPs. An owner's leases can have one in common.
    pub ips: BTreeSet<String>,
}

/// A pod on a node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ScheduledPod {
    pub node: String,
    pub requests: Amounts,
    pub limits: Amounts,
    /// The service of which the pod is one of the leased replicas. `None` for any other, such as one on its way out.
    pub replica_of: Option<ServiceName>,
}

/// Identical replicas of one service that need a node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Batch {
    pub service: ServiceName,
    pub shape: Shape,
    pub count: u32,
}

impl Batch {
    /// Keeps the replicas off the node of each pod of their interconnect group that is among the lease's `staying` pods.
    pub fn keep_apart_from<'a>(&mut self, staying: impl Iterator<Item = &'a Pod>) {
        let Some(group) = self.shape.needs.peer_group() else { return };
        let peers = staying.filter(|pod| !pod.has_ended && pod.interconnect_group.as_deref() == Some(&group.name));
        let nodes = peers.filter_map(|pod| pod.usage.node.clone()).collect();
        self.shape = self.shape.clone().with_interconnect(|needs| needs.taken_nodes = nodes);
    }
}
