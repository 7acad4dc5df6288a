//! Describes each of a node's GPUs and processors, as Akash's inventory does.
//!
//! The GPUs come from the node's labels, since pods are placed by those. Akash's inventory operator, where there is
//! one, adds what no label says.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    base::decode,
    builder::{GpuChoice, GpuVendor},
    observed::node::{GPU_PREFIX, Node},
};

/// The most GPUs that are listed for one node. A node that shares its GPUs could advertise any number.
const MAX_LISTED_GPUS: usize = 256;

/// One GPU, with the JSON keys of the inventory operator.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct GpuInfo {
    pub vendor: String,
    /// The PCI id of its vendor, in hex.
    pub vendor_id: String,
    /// The GPU's model, such as `a100`.
    pub name: String,
    /// The PCI id of its model, in hex. It is empty if that is not known.
    pub model_id: String,
    pub interface: String,
    pub memory_size: String,
}

/// One processor.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct CpuInfo {
    pub id: String,
    pub vendor: String,
    pub model: String,
    pub vcores: u32,
}

/// The part of the inventory operator's `/v1/inventory` that is about the nodes' hardware.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::gateway) struct ReportedHardware {
    nodes: Option<Vec<ReportedNode>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedNode {
    name: String,
    resources: ReportedResources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedResources {
    cpu: ReportedDevices<CpuInfo>,
    gpu: ReportedDevices<GpuInfo>,
}

#[derive(Default, Deserialize)]
struct ReportedDevices<Info> {
    info: Option<Vec<Info>>,
}

impl ReportedHardware {
    pub fn read(inventory: &Value) -> Self {
        decode::whole(inventory).value
    }

    fn resources_of(&self, node: &Node) -> Option<&ReportedResources> {
        self.nodes.iter().flatten().find(|reported| reported.name == node.name).map(|reported| &reported.resources)
    }

    /// The processors of `node`. Only the inventory operator knows them.
    pub(super) fn cpus_of(&self, node: &Node) -> Vec<CpuInfo> {
        self.resources_of(node).and_then(|resources| resources.cpu.info.clone()).unwrap_or_default()
    }

    /// The GPUs of `node`, which has `for_sale` of them to sell.
    ///
    /// Console counts the entries, so a GPU that is time-sliced is listed once for each share.
    pub(super) fn gpus_of(&self, node: &Node, for_sale: i64) -> Vec<GpuInfo> {
        let for_sale = usize::try_from(for_sale).unwrap_or(0);
        let reported = self.resources_of(node).and_then(|resources| resources.gpu.info.as_deref()).unwrap_or_default();
        let labelled: Vec<GpuChoice> = node.gpus.iter().flat_map(|model| gpus_of_model(node, model)).collect();
        // If some of several models are not for sale, nothing says which.
        let listed = if node.gpus.len() > 1 && for_sale > 0 { for_sale.max(labelled.len()) } else { for_sale };
        labelled.iter().cycle().take(listed.min(MAX_LISTED_GPUS)).map(|gpu| describe(gpu, reported)).collect()
    }
}

/// How many GPUs the value of a label says that it is about.
fn count_in(label_value: &str) -> usize {
    label_value.parse().unwrap_or(1).min(MAX_LISTED_GPUS)
}

/// Each of the node's GPUs of one `model`, with its memory and its interface.
fn gpus_of_model(node: &Node, model: &GpuChoice) -> Vec<GpuChoice> {
    let label = format!("{GPU_PREFIX}{}.model.{}", model.vendor.as_str(), model.model);
    let each_gpus = |detail: &str| -> Vec<&str> {
        let prefix = format!("{label}.{detail}.");
        let counted = node.labels.iter().filter_map(|(key, count)| Some((key.strip_prefix(&prefix)?, count_in(count))));
        counted.flat_map(|(value, count)| std::iter::repeat_n(value, count)).collect()
    };
    let mut sizes = each_gpus("ram").into_iter().cycle();
    let mut interfaces = each_gpus("interface").into_iter().cycle();
    let next_gpu = |_| GpuChoice {
        ram: sizes.next().map(Into::into),
        interface: interfaces.next().map(Into::into),
        ..model.clone()
    };
    (0..node.labels.get(&label).map_or(1, |count| count_in(count))).map(next_gpu).collect()
}

/// Describes `gpu` as one of the `reported` ones does, if one is like it. Console groups GPUs by the exact spelling.
fn describe(gpu: &GpuChoice, reported: &[GpuInfo]) -> GpuInfo {
    let memory_size = gpu.ram.clone().unwrap_or_default();
    let interface = gpu.interface.as_deref().unwrap_or_default();
    let is_alike = |other: &&GpuInfo| {
        // A label says `sxm` for `SXM4` and `SXM5`.
        let has_interface = !interface.is_empty() && other.interface.to_lowercase().starts_with(interface);
        other.vendor == gpu.vendor.as_str()
            && other.name == gpu.model
            && other.memory_size == memory_size
            && has_interface
    };
    reported.iter().find(is_alike).cloned().unwrap_or_else(|| GpuInfo {
        vendor: gpu.vendor.as_str().into(),
        vendor_id: if gpu.vendor == GpuVendor::Amd { "1002" } else { "10de" }.into(),
        name: gpu.model.clone(),
        model_id: String::new(),
        interface: if interface == "pcie" { "PCIe".into() } else { interface.to_uppercase() },
        memory_size,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    /// A node whose labels are these, each after `….vendor.nvidia.model.`.
    fn node(labels: &[(&str, &str)]) -> Node {
        let labels = labels.iter().map(|(key, count)| (format!("{GPU_PREFIX}nvidia.model.{key}"), json!(count)));
        Node::read(&json!({"metadata": {"name": "gpu-1", "labels": labels.collect::<Map<_, _>>()}}))
    }

    fn listed(hardware: &ReportedHardware, node: &Node, for_sale: i64) -> Vec<String> {
        let line = |gpu: GpuInfo| [gpu.name, gpu.memory_size, gpu.interface, gpu.model_id].join(" ").trim().to_owned();
        hardware.gpus_of(node, for_sale).into_iter().map(line).collect()
    }

    #[test]
    fn each_gpu_has_its_own_model_memory_and_interface() {
        let mixed = node(&[
            ("a100", "2"),
            ("a100.ram.40Gi", "1"),
            ("a100.ram.80Gi", "1"),
            ("a100.interface.sxm", "2"),
            ("t4", "1"),
            ("t4.ram.16Gi", "1"),
            ("t4.interface.pcie", "1"),
            ("v100", "0"),
        ]);
        let unreported = ReportedHardware::default();
        let by_labels = ["a100 40Gi SXM", "a100 80Gi SXM", "t4 16Gi PCIe"];
        assert_eq!(listed(&unreported, &mixed, 3), by_labels);
        assert_eq!(listed(&unreported, &mixed, 2), by_labels);
        assert_eq!(listed(&unreported, &mixed, 6), [by_labels, by_labels].concat());
        assert_eq!(listed(&unreported, &mixed, 0), [""; 0]);
        assert_eq!(listed(&unreported, &node(&[("t4", "4")]), 2), ["t4"; 2]);
        assert_eq!(listed(&unreported, &node(&[("t4", "true")]), 9999).len(), MAX_LISTED_GPUS);

        let gpu =
            json!({"vendor": "nvidia", "name": "a100", "model_id": "20b2", "interface": "SXM4", "memory_size": "80Gi"});
        let resources =
            json!({"gpu": {"info": [gpu]}, "cpu": {"info": [{"id": "0", "model": "EPYC 7713", "vcores": 128}]}});
        let reported = ReportedHardware::read(&json!({"nodes": [{"name": "gpu-1", "resources": resources}]}));
        assert_eq!(listed(&reported, &mixed, 3), ["a100 40Gi SXM", "a100 80Gi SXM4 20b2", "t4 16Gi PCIe"]);
        assert_eq!(reported.cpus_of(&mixed)[0].vcores, 128);
    }
}
