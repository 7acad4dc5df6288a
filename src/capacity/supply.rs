//! What the cluster has, and what others than leases take of it.

use std::sync::Arc;

use serde_json::Value;

use super::reservation::Reserved;
use crate::{
    observed::{
        addresses::{Pool, Published},
        node::Node,
        runtime_class::Runtime,
        storage::{Class, Space, Volume},
    },
    resources::pod_usage::PodUse,
};

/// One object of the cluster.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Supply {
    Node(Arc<Node>),
    /// A pod that is no lease's.
    Pod(PodUse),
    /// A Service that is no lease's.
    Service(Published),
    Class(Class),
    Volume(Volume),
    Space(Space),
    Pool(Pool),
    Runtime(Runtime),
    Reservation(Arc<Reserved>),
    /// The name of a reservation that is damaged, or from a newer release.
    Unreadable(String),
}

impl Supply {
    /// `None` if an object of this `kind` is no supply, or takes nothing.
    pub fn read(kind: &str, object: &Value) -> Option<Self> {
        Some(match kind {
            "Node" => Self::Node(Node::read(object).into()),
            "Pod" => Self::Pod(Some(PodUse::read(object)).filter(|pod| pod.node.is_some())?),
            "Service" => Self::Service(Published::read(object)?),
            "StorageClass" => Self::Class(Class::read(object)),
            "CSIStorageCapacity" => Self::Space(Space::read(object)),
            "PersistentVolume" => Self::Volume(Volume::read(object)),
            "RuntimeClass" => Self::Runtime(Runtime::read(object)),
            "IPAddressPool" => Self::Pool(Pool::read(object)),
            _ => return None,
        })
    }
}
