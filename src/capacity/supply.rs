//! What the cluster has, and what others than leases take of it.

use std::sync::Arc;

use serde_json::Value;

use super::reservation::LedgerReservation;
use crate::{
    observed::{
        addresses::{AddressPool, ServiceUsage},
        node::Node,
        runtime_class::RuntimeClass,
        storage::{PersistentVolume, StorageCapacity, StorageClass},
    },
    resources::pod_usage::PodUsage,
};

/// One object of the cluster.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Supply {
    Node(Arc<Node>),
    /// A pod that is no lease's.
    Pod(PodUsage),
    /// A Service that is no lease's.
    Service(ServiceUsage),
    Class(StorageClass),
    Volume(PersistentVolume),
    Space(StorageCapacity),
    Pool(AddressPool),
    Runtime(RuntimeClass),
    Reservation(Arc<LedgerReservation>),
    /// The name of a reservation that is damaged, or from a newer release.
    Unreadable(String),
}

impl Supply {
    /// `None` if an object of this `kind` is no supply, or takes nothing.
    pub fn read(kind: &str, object: &Value) -> Option<Self> {
        Some(match kind {
            "Node" => Self::Node(Node::read(object).into()),
            "Pod" => Self::Pod(Some(PodUsage::read(object)).filter(|pod| pod.node.is_some())?),
            "Service" => Self::Service(ServiceUsage::read(object)?),
            "StorageClass" => Self::Class(StorageClass::read(object)),
            "CSIStorageCapacity" => Self::Space(StorageCapacity::read(object)),
            "PersistentVolume" => Self::Volume(PersistentVolume::read(object)),
            "RuntimeClass" => Self::Runtime(RuntimeClass::read(object)),
            "IPAddressPool" => Self::Pool(AddressPool::read(object)),
            _ => return None,
        })
    }
}
