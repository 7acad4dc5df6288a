//! The objects that the ledger follows besides leases: what the cluster has, and what others take of it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::reservation::LedgerReservation;
use crate::{
    observed::{
        addresses::{AddressPool, ServiceUsage},
        ceph::{CephCluster, CephPool},
        node::Node,
        runtime_class::RuntimeClass,
        storage::{PersistentVolume, ReportedStorage, StorageCapacity, StorageClass},
    },
    resources::pod_usage::PodUsage,
};

/// Why each node that is too busy for new leases is, by the node's name.
pub(crate) type BusyNodes = BTreeMap<String, &'static str>;

/// One object of the cluster, as far as it bears on capacity.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LedgerObject {
    Node(Arc<Node>),
    /// A pod that is no lease's.
    Pod(PodUsage),
    /// A Service that is no lease's.
    Service(ServiceUsage),
    StorageClass(StorageClass),
    PersistentVolume(PersistentVolume),
    /// A CSIStorageCapacity: the free space that a driver reports.
    StorageCapacity(StorageCapacity),
    CephCluster(CephCluster),
    /// A CephBlockPool, or the data pools of a CephFilesystem.
    CephPools(Vec<CephPool>),
    ReportedStorage(ReportedStorage),
    BusyNodes(BusyNodes),
    /// A MetalLB IPAddressPool.
    AddressPool(AddressPool),
    RuntimeClass(RuntimeClass),
    Reservation(Arc<LedgerReservation>),
    /// The name of a reservation that is damaged, or from a newer release.
    UnreadableReservation(String),
}

impl LedgerObject {
    /// Reads an object of this `kind`; `None` if the kind has no bearing on capacity, or the object takes nothing.
    pub fn read(kind: &str, object: &Value) -> Option<Self> {
        Some(match kind {
            "Node" => Self::Node(Node::read(object).into()),
            "Pod" => {
                let pod = PodUsage::read(object);
                return pod.node.is_some().then_some(Self::Pod(pod));
            }
            "Service" => Self::Service(ServiceUsage::read(object)?),
            "StorageClass" => Self::StorageClass(StorageClass::read(object)),
            "CSIStorageCapacity" => Self::StorageCapacity(StorageCapacity::read(object)),
            "PersistentVolume" => Self::PersistentVolume(PersistentVolume::read(object)),
            "CephCluster" => Self::CephCluster(CephCluster::read(object)?),
            "CephBlockPool" => Self::CephPools(vec![CephPool::of_block_pool(object)]),
            "CephFilesystem" => Self::CephPools(CephPool::of_filesystem(object)),
            "RuntimeClass" => Self::RuntimeClass(RuntimeClass::read(object)),
            "IPAddressPool" => Self::AddressPool(AddressPool::read(object)),
            _ => return None,
        })
    }
}
