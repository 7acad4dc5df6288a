//! A node, as far as placing pods goes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node as ApiNode;
use serde_json::Value;

use crate::{
    base::decode::{self, Decoded},
    builder::{GpuChoice, GpuVendor, labels, placement::SHARES_LABEL},
    resources::{
        amounts::{Amounts, Resource, round_down, to_float},
        shape::{Label, NodeRequirements},
    },
    settings::commit::CommitLevel,
};

/// The start of each Akash label that says which GPUs a node has.
pub(crate) const GPU_PREFIX: &str = "akash.network/capabilities.gpu.vendor.";

/// The [`Node::obstacle`] of a node that lacks only the label.
pub(crate) const UNLABELLED: &str = "not labelled akash.network=true";

/// A node, as the index keeps it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub allocatable: Amounts,
    /// Why tenants' pods cannot be put on it.
    pub obstacle: Option<&'static str>,
    /// Its GPU models, by its Akash labels.
    pub gpus: Vec<GpuChoice>,
    /// How many time-sliced shares it advertises for each NVIDIA GPU; 1 if it shares none.
    pub shares: i64,
}

impl Node {
    pub fn read(node: &Value) -> Self {
        Self::of(decode::whole(node))
    }

    pub fn of(node: Decoded<ApiNode>) -> Self {
        let obstacle = find_obstacle(&node);
        let ApiNode { metadata, status, .. } = node.value;
        let labels = metadata.labels.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            allocatable: Amounts::of(status.and_then(|status| status.allocatable).as_ref()),
            obstacle,
            gpus: labels.iter().filter(|(_, count)| *count != "0").filter_map(|(key, _)| gpu_of_label(key)).collect(),
            shares: labels.get(SHARES_LABEL).and_then(|shares| shares.parse().ok()).unwrap_or(1).max(1),
            labels,
        }
    }

    /// What may be sold of the node: of each shared GPU, only as many shares as the GPU commit `level` allows.
    pub fn sellable(&self, level: CommitLevel) -> Amounts {
        if self.shares == 1 {
            return self.allocatable;
        }
        let advertised = self.allocatable.get(Resource::NvidiaGpu);
        let allowed = round_down(to_float(advertised / self.shares) * f64::from(level));
        self.allocatable.with(Resource::NvidiaGpu, allowed.min(advertised))
    }

    /// Whether the node time-slices its GPUs.
    pub fn shares_gpus(&self) -> bool {
        self.shares > 1 && self.allocatable.get(Resource::NvidiaGpu) > 0
    }

    /// What the inventory calls `resource` on this node: `gpu/VENDOR/MODEL` for GPUs.
    pub fn name_of(&self, resource: Resource) -> String {
        if !resource.is_gpu() {
            return resource.as_str().into();
        }
        let vendor = if resource == Resource::AmdGpu { GpuVendor::Amd } else { GpuVendor::Nvidia };
        let of_vendor = self.gpus.iter().filter(|gpu| gpu.vendor == vendor);
        let models: Vec<&str> = of_vendor.map(|gpu| gpu.model.as_str()).collect();
        let models = if models.is_empty() { "unlabelled".into() } else { models.join("+") };
        let suffix = if resource == Resource::PassthroughGpu { "/tee" } else { "" };
        format!("gpu/{}/{models}{suffix}", vendor.as_str())
    }
}

/// Finds the first reason why tenants' pods cannot be put on a node.
fn find_obstacle(node: &Decoded<ApiNode>) -> Option<&'static str> {
    let ApiNode { metadata, spec, status } = &node.value;
    let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut taints = spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let managed = metadata.labels.as_ref().and_then(|all| all.get(labels::MANAGED));
    if !node.is_intact {
        // The field that was lost may have been a taint, and capacity that is not known is none.
        Some("unreadable")
    } else if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        Some("not ready")
    } else if spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
        Some("cordoned")
    } else if taints.any(|taint| taint.effect != "PreferNoSchedule") {
        Some("tainted")
    } else if managed.is_none_or(|value| value != "true") {
        Some(UNLABELLED)
    } else {
        None
    }
}

/// The GPU model that a label such as `….vendor.nvidia.model.a100` names.
pub(crate) fn gpu_of_label(label: &str) -> Option<GpuChoice> {
    let (vendor, model) = label.strip_prefix(GPU_PREFIX)?.split_once(".model.")?;
    let is_detail = model.contains(".ram.") || model.contains(".interface.");
    if is_detail {
        return None;
    }
    Some(GpuChoice::new(GpuVendor::named(vendor)?, model))
}

/// Whether `node` has a label that a replica requires.
pub(crate) fn has_label(node: &Node, label: &Label) -> bool {
    let (key, wanted) = label;
    node.labels.get(key).is_some_and(|value| match wanted {
        Some(wanted) => value == wanted,
        None => value.parse::<i64>().is_ok_and(|number| number > 0),
    })
}

impl NodeRequirements {
    /// Whether `node` has all the labels of one of the terms.
    pub fn is_met_by(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.iter().all(|label| has_label(node, label)))
    }
}
