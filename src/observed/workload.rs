//! How far a Deployment or a StatefulSet has rolled out.

use k8s_openapi::api::apps::v1::DeploymentCondition;
use serde::Deserialize;
use serde_json::Value;

use super::metadata::Metadata;
use crate::{
    base::{
        decode::{self, Decoded, count},
        json::at,
    },
    builder::pod::attestation::Sidecar,
    record::template::TemplateId,
};

/// The pod template and the replica counts of a Deployment or a StatefulSet.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Workload {
    /// Which pod template it has.
    pub template: Option<TemplateId>,
    /// Whether that template has the attestation sidecar.
    pub is_attested: bool,
    /// Whether the counts are about its latest spec: its controller has seen that, and all of them could be read.
    pub is_current: bool,
    pub observed_generation: u32,
    pub ready: u32,
    /// Its `spec.replicas`.
    pub wanted: u32,
    /// Its `status.replicas`, which counts the pods of every template.
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    /// Why the API server refuses a Deployment's pods. A StatefulSet says that only in Events.
    pub refusal: Option<Box<str>>,
}

/// The part that `DeploymentSpec` and `StatefulSetSpec` share, without the pod template, which can be large.
#[derive(Default, Deserialize)]
struct WorkloadSpec {
    replicas: Option<i32>,
}

/// The part that `DeploymentStatus` and `StatefulSetStatus` share.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadStatus {
    observed_generation: Option<i64>,
    replicas: Option<i32>,
    ready_replicas: Option<i32>,
    updated_replicas: Option<i32>,
    available_replicas: Option<i32>,
    conditions: Option<Vec<DeploymentCondition>>,
}

impl Workload {
    pub(super) fn read(metadata: &Decoded<Metadata>, workload: &Value) -> Self {
        let spec = decode::spec::<WorkloadSpec>(workload);
        let status = decode::status::<WorkloadStatus>(workload);
        // A count that cannot be read is zero, and zero pods of zero would pass for ready.
        let is_intact = metadata.is_intact && spec.is_intact && status.is_intact;
        let status = status.value;
        let observed_generation = count(status.observed_generation);
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        Self {
            refusal: failure.and_then(|condition| condition.message).map(Into::into),
            template: TemplateId::read(at(workload, &["spec", "template"])),
            is_attested: Sidecar::of(at(workload, &["spec", "template"])).is_some(),
            is_current: is_intact && observed_generation >= count(metadata.value.generation),
            observed_generation,
            ready: count(status.ready_replicas),
            wanted: count(spec.value.replicas),
            total: count(status.replicas),
            updated: count(status.updated_replicas),
            available: count(status.available_replicas),
        }
    }

    /// Whether it has exactly the wanted pods, all of its latest template and all available.
    pub fn is_ready(&self) -> bool {
        self.is_current && self.total == self.wanted && self.updated == self.wanted && self.available == self.wanted
    }
}
