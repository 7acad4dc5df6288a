//! How much more can be claimed of the storage classes that Rook's Ceph serves.
//!
//! Ceph's volumes are thin, so every claim binds however full the disks are. A volume therefore counts with the size that
//! its tenant may fill, and not with what it holds.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use crate::{
    observed::{
        ceph::{CephCluster, CephPool},
        storage::{Provisioner, StorageClass},
    },
    resources::amounts::{round_down, to_float},
};

/// The raw space that a storage class shares with the other classes of its CephCluster.
#[derive(Debug, Clone, Copy)]
pub(super) struct SharedDisks<'a> {
    /// The namespace of the CephCluster.
    pub cluster: &'a str,
    /// How many raw bytes one claimed byte takes.
    pub overhead: f64,
}

/// A storage class with the pool that holds its data.
struct PooledClass<'a> {
    name: &'a str,
    pool: &'a CephPool,
    overhead: f64,
}

/// By name, the classes whose size Rook tells, each with the bytes that can still be claimed.
pub(super) fn free_bytes(ledger: &Ledger) -> BTreeMap<&str, (i64, SharedDisks<'_>)> {
    let mut free = BTreeMap::new();
    for cluster in ledger.ceph_clusters() {
        let classes: Vec<PooledClass<'_>> =
            ledger.storage_classes().filter_map(|class| with_pool(class, cluster, ledger)).collect();
        let claimed: f64 =
            classes.iter().map(|class| to_float(ledger.claimed_bytes(class.name)) * class.overhead).sum();
        // Snapshots and object stores take space that no claim accounts for.
        let raw_free = to_float(cluster.usable_bytes) - claimed.max(to_float(cluster.used_bytes));

        for PooledClass { name, pool, overhead } in &classes {
            let has_only_some_disks = pool.has_crush_root || (pool.has_device_class && cluster.has_mixed_disks);
            if has_only_some_disks {
                continue;
            }
            let in_pool = classes.iter().filter(|other| other.pool.name == pool.name);
            let claimed_in_pool: i64 = in_pool.map(|other| ledger.claimed_bytes(other.name)).sum();
            let within_quota = pool.quota.map_or(i64::MAX, |quota| quota - claimed_in_pool);
            let disks = SharedDisks { cluster: &cluster.namespace, overhead: *overhead };
            free.insert(*name, (round_down(raw_free / overhead).min(within_quota), disks));
        }
    }
    free
}

/// Finds the pool of `class`, if that is in `cluster`.
fn with_pool<'a>(class: &'a StorageClass, cluster: &CephCluster, ledger: &'a Ledger) -> Option<PooledClass<'a>> {
    let Provisioner::Ceph { cluster: namespace, pool: pool_name, filesystem } = &class.provisioner else { return None };
    if *namespace != cluster.namespace {
        return None;
    }
    let pool = ledger.ceph_pools().filter(|pool| pool.namespace == *namespace).find(|pool| match pool_name {
        Some(name) => pool.name == *name,
        None => filesystem.is_some() && pool.default_of == *filesystem,
    })?;
    Some(PooledClass { name: &class.name, pool, overhead: pool.overhead? })
}
