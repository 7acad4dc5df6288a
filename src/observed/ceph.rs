//! Rook's CephClusters and their pools, as far as they tell how much fits in them.

use serde::Deserialize;
use serde_json::Value;

use super::metadata::Metadata;
use crate::{
    base::decode,
    resources::amounts::{bounded, quantity, round_down, to_float},
};

/// The share of its raw size from which Ceph warns that it is nearly full, unless its spec sets another. At 95% it
/// stops every tenant's writes.
const DEFAULT_NEAR_FULL_RATIO: f64 = 0.85;

/// A CephCluster. Its sizes are raw, which means before replication.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CephCluster {
    /// The namespace of the CephCluster. StorageClasses and pools refer to the cluster by this name.
    pub namespace: String,
    /// The raw bytes that it can hold without being nearly full.
    pub usable_bytes: i64,
    pub used_bytes: i64,
    /// Whether its disks are of several device classes. Rook does not say how large each class is.
    pub has_mixed_disks: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterSpec {
    storage: ClusterRatios,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterRatios {
    near_full_ratio: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterStatus {
    ceph: CephStatus,
    storage: DiskStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CephStatus {
    capacity: RawCapacity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCapacity {
    bytes_total: u64,
    bytes_used: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskStatus {
    device_classes: Vec<Value>,
}

impl CephCluster {
    /// Reads a CephCluster. Gives `None` until Ceph has reported its size.
    pub fn read(cluster: &Value) -> Option<Self> {
        let spec: ClusterSpec = decode::spec(cluster).value;
        let ClusterStatus { ceph, storage } = decode::status(cluster).value;
        let ratio = spec.storage.near_full_ratio.unwrap_or(DEFAULT_NEAR_FULL_RATIO).clamp(0.0, 1.0);
        (ceph.capacity.bytes_total > 0).then(|| Self {
            namespace: Metadata::read(cluster).namespace,
            usable_bytes: round_down(to_float(bounded(ceph.capacity.bytes_total)) * ratio),
            used_bytes: bounded(ceph.capacity.bytes_used),
            has_mixed_disks: storage.device_classes.len() > 1,
        })
    }
}

/// A CephBlockPool, or one of a CephFilesystem's data pools.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CephPool {
    pub namespace: String,
    /// Its name in Ceph, which StorageClasses use.
    pub name: String,
    /// The CephFilesystem whose default data pool it is.
    pub default_of: Option<String>,
    /// How many raw bytes one stored byte takes; `None` if its spec does not say.
    pub overhead: Option<f64>,
    /// The most bytes that it may store.
    pub quota: Option<i64>,
    /// Whether it uses only the disks of one device class.
    pub has_device_class: bool,
    /// Whether it uses only a branch of the CRUSH map, whose size Rook does not report.
    pub has_crush_root: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    name: String,
    replicated: Replication,
    erasure_coded: ErasureCoding,
    device_class: String,
    crush_root: String,
    quotas: Quotas,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replication {
    size: u16,
    hybrid_storage: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ErasureCoding {
    data_chunks: u16,
    coding_chunks: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Quotas {
    max_size: Option<String>,
    max_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FilesystemSpec {
    data_pools: Vec<PoolSpec>,
    preserve_pool_names: bool,
}

impl CephPool {
    /// Reads a CephBlockPool.
    pub fn of_block_pool(pool: &Value) -> Self {
        let Metadata { name, namespace, .. } = Metadata::read(pool);
        Self::new(namespace, name, &decode::spec(pool).value)
    }

    /// Reads the data pools of a CephFilesystem.
    pub fn of_filesystem(filesystem: &Value) -> Vec<Self> {
        let Metadata { name: filesystem_name, namespace, .. } = Metadata::read(filesystem);
        let spec: FilesystemSpec = decode::spec(filesystem).value;
        let pools = spec.data_pools.iter().enumerate().map(|(index, pool)| {
            let name = match pool.name.as_str() {
                "" => format!("{filesystem_name}-data{index}"),
                name if spec.preserve_pool_names => name.into(),
                name => format!("{filesystem_name}-{name}"),
            };
            let default_of = (index == 0).then(|| filesystem_name.clone());
            Self { default_of, ..Self::new(namespace.clone(), name, pool) }
        });
        pools.collect()
    }

    fn new(namespace: String, name: String, spec: &PoolSpec) -> Self {
        let ErasureCoding { data_chunks, coding_chunks } = spec.erasure_coded;
        let overhead = match (spec.replicated.size, data_chunks) {
            (0, 0) => None,
            (0, _) => Some(1.0 + f64::from(coding_chunks) / f64::from(data_chunks)),
            (copies, _) => Some(copies.into()),
        };
        let max_size = spec.quotas.max_size.as_ref().and_then(|size| quantity(size, 1));
        Self {
            namespace,
            name,
            default_of: None,
            overhead,
            // To Ceph, a quota of 0 is none.
            quota: max_size.or(spec.quotas.max_bytes.map(bounded)).filter(|bytes| *bytes > 0),
            has_device_class: !spec.device_class.is_empty() || spec.replicated.hybrid_storage.is_some(),
            has_crush_root: !["", "default"].contains(&spec.crush_root.as_str()),
        }
    }
}
