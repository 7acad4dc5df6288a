//! The parts of a cluster's capacity that are each learned from watches of their own.

use super::allocation::Allocation;

/// A part of the cluster's capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Supply {
    /// The room on nodes.
    Nodes,
    NodePorts,
    LeasedIps,
    Storage,
    RuntimeClasses,
}

impl Supply {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::NodePorts => "node ports",
            Self::LeasedIps => "leased IPs",
            Self::Storage => "storage",
            Self::RuntimeClasses => "runtime classes",
        }
    }

    pub(super) fn is_needed_by(self, wanted: &Allocation) -> bool {
        let mut needs = wanted.pending.iter().map(|batch| &batch.shape.needs);
        match self {
            Self::Nodes => !wanted.pending.is_empty(),
            Self::NodePorts => wanted.node_ports > 0,
            Self::LeasedIps => !wanted.ips.is_empty(),
            Self::Storage => needs.any(|needs| !needs.claims.is_empty()),
            Self::RuntimeClasses => needs.any(|needs| needs.runtime_class.is_some()),
        }
    }
}
