//! A node, as far as placing pods goes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node as ApiNode, NodeCondition};
use serde_json::Value;

use crate::{
    base::decode::{self, Decoded},
    builder::{GpuChoice, GpuVendor, hardware::KataClass, labels, placement::SHARES_LABEL},
    record::maintenance::{MAINTENANCE_ANNOTATION, Maintenance},
    resources::{
        amounts::{Amounts, Resource, rdma_devices, round_down, to_float},
        shape::{Label, NodeRequirements},
    },
    settings::commit::CommitLevel,
};

/// The start of each Akash label that says which GPUs a node has.
pub(crate) const GPU_PREFIX: &str = "akash.network/capabilities.gpu.vendor.";
/// The start of each Akash label that says which storage classes a node offers.
pub(crate) const STORAGE_CLASS_PREFIX: &str = "akash.network/capabilities.storage.class.";

/// The [`Node::obstacle`] of a node that lacks only the label.
pub(crate) const UNLABELLED: &str = "not labelled akash.network=true";

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// What the pods on a node may learn of it.
#[derive(Debug, PartialEq)]
pub(crate) struct NodeTraits {
    pub zone: Option<String>,
    pub gpus: Vec<GpuChoice>,
}

/// What is wrong with a node, for the pods that are on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeTrouble {
    /// It has not been ready since this time. Its pods may or may not run, and none of them can finish stopping.
    Lost { since: Timestamp },
    /// Its leases are to be moved off it.
    Maintenance(Maintenance),
    /// Its pods run, and it takes no new one, for the reason in its [`Node::obstacle`].
    Closed(&'static str),
}

/// A node, as the index keeps it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// All that the machine has, with what is set aside for its system.
    pub capacity: Amounts,
    pub allocatable: Amounts,
    /// Why tenants' pods cannot be put on it.
    pub obstacle: Option<&'static str>,
    pub is_cordoned: bool,
    /// Whether its kubelet reports that it is short of memory.
    pub has_memory_pressure: bool,
    /// Since when it has not been ready, if it is not.
    pub lost_since: Option<Timestamp>,
    /// What its annotation says, even if that is over. [`Self::maintenance`] gives what is in force.
    pub stored_maintenance: Option<Maintenance>,
    /// Its GPU models, by its Akash labels.
    pub gpus: Vec<GpuChoice>,
    /// How many time-sliced shares it advertises for each NVIDIA GPU; 1 if it shares none.
    pub shares: i64,
    /// The extended resources of the RDMA fabrics that it is on.
    pub rdma_resources: Vec<String>,
}

impl Node {
    pub fn read(node: &Value) -> Self {
        Self::of(decode::whole(node))
    }

    pub fn of(node: Decoded<ApiNode>) -> Self {
        let obstacle = find_obstacle(&node);
        let has_memory_pressure = has_memory_pressure(&node.value);
        // A condition that cannot be read is no evidence of a loss, which lets pods be deleted by force.
        let lost_since = ready_condition(&node.value)
            .filter(|ready| node.is_intact && ready.status != "True")
            .map(|ready| ready.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default());
        let ApiNode { metadata, spec, status } = node.value;
        let annotation = metadata.annotations.as_ref().and_then(|all| all.get(MAINTENANCE_ANNOTATION));
        let labels = metadata.labels.unwrap_or_default();
        let status = status.unwrap_or_default();
        let rdma: Vec<_> = status.allocatable.iter().flat_map(rdma_devices).collect();
        // All fabrics' devices are counted together, so only as many are sold as each of them has.
        let rdma_count = rdma.iter().map(|(_, count)| *count).min().unwrap_or(0);
        let allocatable = Amounts::of(status.allocatable.as_ref()).with(Resource::RdmaDevice, rdma_count);
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            capacity: Amounts::of(status.capacity.as_ref()).at_least(allocatable),
            allocatable,
            obstacle,
            is_cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
            has_memory_pressure,
            lost_since,
            stored_maintenance: annotation.and_then(|annotation| Maintenance::read(annotation)),
            gpus: labels.iter().filter(|(_, count)| *count != "0").filter_map(|(key, _)| gpu_of_label(key)).collect(),
            shares: labels.get(SHARES_LABEL).and_then(|shares| shares.parse().ok()).unwrap_or(1).max(1),
            rdma_resources: rdma.into_iter().map(|(name, _)| name.into()).collect(),
            labels,
        }
    }

    /// The maintenance that is announced or under way. `kubectl uncordon` ends one that has begun.
    pub fn maintenance(&self) -> Option<Maintenance> {
        self.stored_maintenance.filter(|maintenance| !maintenance.has_started || self.is_cordoned)
    }

    /// Why the node's room is not sold. The scheduler still uses a node whose maintenance is only announced.
    pub fn obstacle_to_sale(&self) -> Option<&'static str> {
        self.obstacle.or(self.maintenance().map(|_| "due for maintenance"))
    }

    pub fn trouble(&self) -> Option<NodeTrouble> {
        let lost = self.lost_since.map(|since| NodeTrouble::Lost { since });
        lost.or(self.maintenance().map(NodeTrouble::Maintenance)).or(self.obstacle.map(NodeTrouble::Closed))
    }

    /// The node's zone and GPUs. `None` if it has neither.
    pub fn traits(&self) -> Option<NodeTraits> {
        let zone = self.labels.get(ZONE_LABEL).cloned();
        (zone.is_some() || !self.gpus.is_empty()).then(|| NodeTraits { zone, gpus: self.gpus_in_detail() })
    }

    /// Its GPUs, each with the memory and the interface that the node's labels give it.
    pub fn gpus_in_detail(&self) -> Vec<GpuChoice> {
        let mut detailed = Vec::new();
        for gpu in &self.gpus {
            let values_of = |detail: &str| {
                let prefix = format!("{GPU_PREFIX}{}.model.{}.{detail}.", gpu.vendor.as_str(), gpu.model);
                let offered = self.labels.iter().filter(|(_, count)| *count != "0");
                let values: Vec<_> = offered.filter_map(|(key, _)| key.strip_prefix(&prefix)).map(Some).collect();
                if values.is_empty() { vec![None] } else { values }
            };
            for ram in values_of("ram") {
                detailed.extend(values_of("interface").into_iter().map(|interface| GpuChoice {
                    ram: ram.map(Into::into),
                    interface: interface.map(Into::into),
                    ..gpu.clone()
                }));
            }
        }
        detailed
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

    pub fn has_gpus(&self) -> bool {
        Resource::ALL.into_iter().any(|resource| resource.is_gpu() && self.allocatable.get(resource) > 0)
    }

    /// Whether its labels say that it can run confidential pods of `class`.
    pub fn can_run(&self, class: KataClass) -> bool {
        class.node_labels().into_iter().all(|key| self.labels.get(key).is_some_and(|value| value == "true"))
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

fn ready_condition(node: &ApiNode) -> Option<&NodeCondition> {
    condition(node, "Ready")
}

fn has_memory_pressure(node: &ApiNode) -> bool {
    condition(node, "MemoryPressure").is_some_and(|pressure| pressure.status == "True")
}

fn condition<'a>(node: &'a ApiNode, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

/// Finds the first reason why tenants' pods cannot be put on a node.
fn find_obstacle(node: &Decoded<ApiNode>) -> Option<&'static str> {
    let ApiNode { metadata, spec, .. } = &node.value;
    let mut taints = spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let managed = metadata.labels.as_ref().and_then(|all| all.get(labels::MANAGED));
    if !node.is_intact {
        // The field that was lost may have been a taint, and capacity that is not known is none.
        Some("unreadable")
    } else if ready_condition(&node.value).is_none_or(|ready| ready.status != "True") {
        Some("not ready")
    } else if spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
        Some("cordoned")
    } else if has_memory_pressure(&node.value) {
        Some("under memory pressure")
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
    /// Whether `node` has all the labels of one of the terms, and is on the replica's fabric.
    pub fn is_met_by(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.iter().all(|label| has_label(node, label)))
            && self.interconnect.as_ref().is_none_or(|needs| node.rdma_resources.contains(&needs.resource))
    }
}
