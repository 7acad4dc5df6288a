//! A node, as far as placing pods goes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::json::{at, items_at, text_at},
    builder::{GpuChoice, GpuVendor, labels, placement::SHARES_LABEL},
    resources::{
        amounts::{Amounts, Resource, real, whole},
        shape::{Label, NodeRequirements},
    },
    settings::commit::CommitLevel,
};

pub(crate) const GPU_PREFIX: &str = "akash.network/capabilities.gpu.vendor.";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub allocatable: Amounts,
    /// Why tenants' pods cannot be put on it.
    pub obstacle: Option<&'static str>,
    /// Its models, by its Akash labels.
    pub gpus: Vec<GpuChoice>,
    /// How many time-sliced shares it advertises for each NVIDIA card; 1 if it shares none.
    pub shares: i64,
}

pub(crate) const UNLABELLED: &str = "not labelled akash.network=true";

pub(crate) fn read_labels(labels: &Value) -> BTreeMap<String, String> {
    let pairs = labels.as_object().into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}

impl Node {
    pub fn read(node: &Value) -> Self {
        let labels = read_labels(at(node, &["metadata", "labels"]));
        let is_ready = items_at(node, &["status", "conditions"])
            .iter()
            .any(|c| text_at(c, &["type"]) == Some("Ready") && text_at(c, &["status"]) == Some("True"));
        let is_tainted =
            items_at(node, &["spec", "taints"]).iter().any(|t| text_at(t, &["effect"]) != Some("PreferNoSchedule"));
        let obstacles = [
            (!is_ready, "not ready"),
            (*at(node, &["spec", "unschedulable"]) == true, "cordoned"),
            (is_tainted, "tainted"),
            (labels.get(labels::MANAGED).is_none_or(|value| value != "true"), UNLABELLED),
        ];
        Self {
            name: text_at(node, &["metadata", "name"]).unwrap_or_default().into(),
            uid: text_at(node, &["metadata", "uid"]).unwrap_or_default().into(),
            allocatable: Amounts::read(at(node, &["status", "allocatable"])),
            obstacle: obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, obstacle)| obstacle),
            gpus: labels.iter().filter(|(_, count)| *count != "0").filter_map(|(key, _)| gpu(key)).collect(),
            shares: labels.get(SHARES_LABEL).and_then(|shares| shares.parse().ok()).unwrap_or(1).max(1),
            labels,
        }
    }

    /// What may be sold of it: of each shared card, only as many shares as the GPU `level` allows.
    pub fn sellable(&self, level: CommitLevel) -> Amounts {
        if self.shares == 1 {
            return self.allocatable;
        }
        let advertised = self.allocatable.get(Resource::NvidiaGpu);
        let allowed = whole(real(advertised / self.shares) * f64::from(level));
        self.allocatable.with(Resource::NvidiaGpu, allowed.min(advertised))
    }

    pub fn shares_gpus(&self) -> bool {
        self.shares > 1 && self.allocatable.get(Resource::NvidiaGpu) > 0
    }

    /// What the inventory calls `resource` here: `gpu/VENDOR/MODEL` for cards.
    pub fn name_of(&self, resource: Resource) -> String {
        if !resource.is_gpu() {
            return resource.as_str().into();
        }
        let vendor = if resource == Resource::AmdGpu { GpuVendor::Amd } else { GpuVendor::Nvidia };
        let models: Vec<&str> = self.gpus.iter().filter(|c| c.vendor == vendor).map(|c| c.model.as_str()).collect();
        let models = if models.is_empty() { "unlabelled".into() } else { models.join("+") };
        format!("gpu/{}/{models}{}", vendor.as_str(), if resource == Resource::PassedGpu { "/tee" } else { "" })
    }
}

/// The card that a label such as `….vendor.nvidia.model.a100` names.
pub(crate) fn gpu(label: &str) -> Option<GpuChoice> {
    let (vendor, model) = label.strip_prefix(GPU_PREFIX)?.split_once(".model.")?;
    let is_detail = model.contains(".ram.") || model.contains(".interface.");
    GpuVendor::named(vendor).filter(|_| !is_detail).map(|vendor| GpuChoice::new(vendor, model))
}

pub(crate) fn has_label(node: &Node, (key, wanted): &Label) -> bool {
    node.labels.get(key).is_some_and(|value| match wanted {
        Some(wanted) => value == wanted,
        None => value.parse::<i64>().is_ok_and(|number| number > 0),
    })
}

impl NodeRequirements {
    pub fn is_met_by(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.iter().all(|label| has_label(node, label)))
    }
}
