//! The checkpoint: a copy of the lasting part of a `Tenancy`'s status, in an annotation.
//!
//! A restore by kubectl or Velero drops `status` and keeps annotations. The checkpoint is written before the status
//! that it copies, so whatever has been acted on is in every backup. It also names its `Tenancy`'s uid, which a restore
//! changes, and that is how a restored record is recognised.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{
    canary::CanaryStatuses,
    status::{NodePort, RevisionState, RevisionStatus, TenancyStatus},
};
use crate::manifest::service::ServiceName;

/// The annotation on a `Tenancy` that holds its [`Checkpoint`], as JSON.
pub(crate) const CHECKPOINT_ANNOTATION: &str = "leasehold.dev/checkpoint";

/// The checkpoint of a record that is made for workloads that run already. Without one, it would look restored.
pub(crate) const FIRST_CHECKPOINT: &str = "{}";

/// Where a `Tenancy` comes from, which decides whether it may change the workloads that it finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provenance {
    /// The daemon made it, or has found that it agrees with what runs.
    Trusted,
    /// It has no status and no checkpoint, so it is new, or was restored from a backup that has no checkpoints.
    Unknown,
    /// It was restored, and the daemon has not looked at it yet.
    Restored,
    /// It was restored, and does not agree with what runs so far.
    Held(RestorePoint),
}

/// A restored record's spec at the time when it was found. What has changed since was asked for after the restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RestorePoint {
    pub generation: i64,
    pub revision: u32,
}

/// A node port as its port, its protocol, its target port and its number. Annotations hold only 256 KiB.
type CompactNodePort = (u32, String, u32, u32);

/// What a restored `Tenancy` needs of its status, and cannot learn from the cluster again.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Checkpoint {
    /// The uid of the `Tenancy` that it was written on. It is empty in the [`FIRST_CHECKPOINT`].
    pub uid: String,
    /// Set while the record is [`Provenance::Held`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<RestorePoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deployed: Option<u32>,
    /// The revisions that have a verdict, without their Events and logs.
    revisions: Vec<RevisionStatus>,
    fallback: BTreeMap<ServiceName, u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rollouts: CanaryStatuses,
    /// The node ports of each Service, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    node_ports: BTreeMap<String, Vec<CompactNodePort>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    closed_at: Option<Time>,
}

impl Checkpoint {
    /// The checkpoint of `status` for the `Tenancy` with this uid.
    pub fn new(uid: &str, status: &TenancyStatus, held: Option<RestorePoint>) -> Self {
        let mut revisions = status.revisions.clone();
        revisions.retain(|revision| revision.state != RevisionState::Pending);
        for failure in revisions.iter_mut().filter_map(|revision| revision.failure.as_mut()) {
            failure.events.clear();
            failure.logs.clear();
        }
        let mut node_ports: BTreeMap<String, Vec<CompactNodePort>> = BTreeMap::new();
        for NodePort { service, port, protocol, target_port, number } in &status.node_ports {
            node_ports.entry(service.clone()).or_default().push((*port, protocol.clone(), *target_port, *number));
        }
        Self {
            uid: uid.into(),
            held,
            deployed: status.deployed,
            revisions,
            fallback: status.fallback.clone(),
            rollouts: status.rollouts.clone(),
            node_ports,
            closed_at: status.closed_at.clone(),
        }
    }

    /// Reads the annotation's value. A damaged one counts as none, so a restored record is still checked against what
    /// runs.
    pub fn read(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok()
    }

    /// The annotation's value.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether a restore would lose nothing without it. A first deploy's fallback is learned from its workloads.
    pub fn is_blank(&self) -> bool {
        *self == Self { uid: self.uid.clone(), fallback: self.fallback.clone(), ..Self::default() }
    }

    /// The status that a record starts from when its own is lost.
    pub fn into_status(self) -> TenancyStatus {
        let mut node_ports = Vec::new();
        for (service, ports) in self.node_ports {
            for (port, protocol, target_port, number) in ports {
                node_ports.push(NodePort { service: service.clone(), port, protocol, target_port, number });
            }
        }
        TenancyStatus {
            deployed: self.deployed,
            revisions: self.revisions,
            fallback: self.fallback,
            rollouts: self.rollouts,
            node_ports,
            closed_at: self.closed_at,
            ..TenancyStatus::default()
        }
    }
}
