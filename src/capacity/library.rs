//! The library's way to ask whether a group fits.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    demand::Demand,
    ledger::Ledger,
    ledger_object::LedgerObject,
    projection::{ProjectedCluster, Requester},
};
use crate::{
    base::{identity::ObjectIdentity, lenient},
    builder::{GpuChoice, hardware::GroupHardware},
    lease::LeaseId,
    manifest::Group,
    settings::Settings,
};

/// A cluster's free room at one moment. It knows nothing of what its caller has admitted and not yet run.
#[derive(Debug, Clone)]
pub struct Capacity(Ledger);

/// Why a group does not fit. Displays a line for each resource that is short.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct NoRoom(Vec<String>);

/// What tells an object of any kind from all others.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectHeader {
    #[serde(deserialize_with = "lenient::field")]
    kind: String,
    #[serde(deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
}

impl Capacity {
    /// Reads Nodes, Pods, Services, StorageClasses, PersistentVolumes, CSIStorageCapacities, RuntimeClasses,
    /// MetalLB's IPAddressPools, and Rook's CephClusters, CephBlockPools and CephFilesystems. Each needs its `kind`; other kinds are ignored.
    pub fn from_objects<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut ledger = Ledger::default();
        for object in objects {
            let ObjectHeader { kind, metadata } = lenient::read(object);
            let key = format!("{kind}/{}/{}", metadata.namespace, metadata.name);
            ledger.set_object(&key, LedgerObject::read(&kind, object));
        }
        Self(ledger)
    }

    /// Places a new lease's replicas as the scheduler would. Gives the GPU for each service that has GPUs, which
    /// belongs in [`Builder::with_gpu`](crate::Builder::with_gpu).
    pub fn fit(&self, lease: &LeaseId, group: &Group, settings: &Settings) -> Result<Vec<(String, GpuChoice)>, NoRoom> {
        let projected = ProjectedCluster::new(&self.0, settings, Timestamp::UNIX_EPOCH, Requester::default());
        // A caller cannot hand another choice to the builder.
        let hardware = GroupHardware {
            tee_platform: Some(settings.pods.tee_platform.resolve(None)),
            fabric: settings.pods.fabrics.first().cloned(),
        };
        let (gpus, shortfalls) = projected.fit(&Demand { hardware, ..Demand::of_group(lease, group, settings) });
        if shortfalls.is_empty() {
            Ok(gpus.into_iter().map(|(service, gpu)| (service.into(), gpu)).collect())
        } else {
            Err(NoRoom(shortfalls.iter().map(ToString::to_string).collect()))
        }
    }
}
