//! The Akash labels that a node should have, for clusters with no inventory operator.

use std::collections::BTreeMap;

use super::gpu_names;
use crate::{
    builder::{GpuChoice, GpuVendor, labels, placement::storage_class_label},
    observed::{
        node::{Node, UNLABELLED, gpu_of_label},
        storage::StorageClass,
    },
    resources::amounts::Resource,
    settings::value::GpuModel,
};

/// Words of a product's name that are no part of Akash's name for the model.
const FILLER_WORDS: [&str; 17] = [
    "nvidia",
    "geforce",
    "tesla",
    "quadro",
    "amd",
    "instinct",
    "radeon",
    "shared",
    "pcie",
    "nvl",
    "oam",
    "generation",
    "gpu",
    "blackwell",
    "server",
    "workstation",
    "edition",
];

/// The label by which Akash's inventory operator marks a node for NVIDIA's device plugin.
const NVIDIA_PRESENT: &str = "nvidia.com/gpu.present";

/// The GPUs that a vendor's own labels show on a node.
struct FoundGpus {
    /// The GPUs' model, memory and interface, from Akash's table or from `gpu-models`.
    listed: Option<GpuChoice>,
    /// The same names, guessed from the product name. Earlier releases wrote these for every product.
    guessed: Option<GpuChoice>,
    count: u32,
}

/// The labels to add to `node` or to correct. None is ever removed or renamed, as running pods' templates name them.
pub(crate) fn missing<'a>(
    node: &Node,
    classes: impl Iterator<Item = &'a StorageClass>,
    gpu_models: &[GpuModel],
) -> BTreeMap<String, String> {
    let has_opted_out = node.labels.get(labels::MANAGED).is_some_and(|value| value != "true");
    if has_opted_out || node.obstacle.is_some_and(|obstacle| obstacle != UNLABELLED) {
        return BTreeMap::new();
    }

    // These labels are only added: a value that the node has already stays.
    let mut class_names = Vec::new();
    for class in classes {
        if class.is_offered {
            class_names.push(class.name.as_str());
        }
        if class.is_default {
            class_names.push("default");
        }
    }
    let mut wanted: BTreeMap<String, String> =
        class_names.into_iter().filter_map(storage_class_label).map(|label| (label, "1".into())).collect();
    wanted.insert(labels::MANAGED.into(), "true".into());
    let nvidia = nvidia_gpus(node, gpu_models);
    if nvidia.is_some() {
        wanted.insert(NVIDIA_PRESENT.into(), "true".into());
    }
    wanted.retain(|key, _| !node.labels.contains_key(key));

    // A count of GPUs is also corrected, unless it is 0.
    for found in [nvidia, amd_gpus(node, gpu_models)].into_iter().flatten() {
        wanted.extend(gpu_labels(node, &found).into_iter().map(|label| (label, found.count.to_string())));
    }
    wanted.retain(|key, value| node.labels.get(key).is_none_or(|old| old != value && old != "0"));
    wanted
}

/// The labels for the `found` GPUs. The listed names are added beside guessed ones, and give way to any that someone else
/// has chosen.
fn gpu_labels(node: &Node, found: &FoundGpus) -> Vec<String> {
    let Some(choice) = found.listed.as_ref().or(found.guessed.as_ref()) else { return Vec::new() };
    let is_ours = |model: &str| found.listed.iter().chain(&found.guessed).any(|named| named.model == model);
    let mut labelled = node.labels.keys().filter_map(|label| gpu_of_label(label));
    if found.listed.is_some() && labelled.all(|gpu| gpu.vendor != choice.vendor || is_ours(&gpu.model)) {
        return choice.node_labels().unwrap_or_default();
    }
    complete_gpu_labels(node, choice.clone())
}

/// The labels for `choice`, under the model's name that the node has already, and with only the details that it lacks.
fn complete_gpu_labels(node: &Node, mut choice: GpuChoice) -> Vec<String> {
    let mut known =
        node.labels.keys().filter_map(|label| gpu_of_label(label)).filter(|known| known.vendor == choice.vendor);
    match (known.next(), known.next()) {
        // The feature labels describe only one kind of GPU.
        (_, Some(_)) => return Vec::new(),
        (Some(known), None) => choice.model = known.model,
        (None, None) => {}
    }
    let has_detail = |detail: &str| {
        let part = format!(".vendor.{}.model.{}.{detail}.", choice.vendor.as_str(), choice.model);
        node.labels.keys().any(|label| label.contains(&part))
    };
    if has_detail("ram") {
        choice.ram = None;
    }
    if has_detail("interface") {
        choice.interface = None;
    }
    choice.node_labels().unwrap_or_default()
}

/// The node's NVIDIA GPUs, from the labels of NVIDIA's GPU feature discovery.
fn nvidia_gpus(node: &Node, gpu_models: &[GpuModel]) -> Option<FoundGpus> {
    let label = |name: &str| node.labels.get(&format!("nvidia.com/gpu.{name}"));
    let product = label("product")?;
    // The driver keeps a little for itself, so an 80 GiB GPU reports 81,559 MiB.
    let memory_gib =
        label("memory").and_then(|mebibytes| mebibytes.parse::<u64>().ok()).map(|size| size.div_ceil(1024));
    let mut guessed = parse_product(GpuVendor::Nvidia, product);
    if let Some(guessed) = guessed.as_mut().filter(|guessed| guessed.ram.is_none()) {
        guessed.ram = memory_gib.map(|size| format!("{size}Gi"));
    }
    let listed = gpu_names::look_up(GpuVendor::Nvidia, product, memory_gib, gpu_models);
    Some(FoundGpus { listed, guessed, count: label("count")?.parse().ok()? })
}

/// The node's AMD GPUs, from the labels of AMD's node labeller.
fn amd_gpus(node: &Node, gpu_models: &[GpuModel]) -> Option<FoundGpus> {
    let label = |name: &str| node.labels.get(&format!("amd.com/gpu.{name}"));
    let mut guessed = label("product-name").and_then(|product| parse_product(GpuVendor::Amd, product));
    if let Some(vram) = label("vram") {
        guessed = guessed.map(|guessed| guessed.with_ram(vram));
    }
    let mut products = ["product-name", "device-id"].into_iter().filter_map(label);
    let listed = products.find_map(|product| gpu_names::look_up(GpuVendor::Amd, product, None, gpu_models));
    let count = node.allocatable.get(Resource::AmdGpu).try_into().ok().filter(|count| *count > 0)?;
    Some(FoundGpus { listed, guessed, count })
}

/// Reads a product name such as `NVIDIA-A100-SXM4-80GB`.
fn parse_product(vendor: GpuVendor, product: &str) -> Option<GpuChoice> {
    let product = product.to_lowercase();
    let words: Vec<&str> = product.split(['-', '_', ' ']).collect();
    let is_size = |word: &str| word.strip_suffix("gb").is_some_and(|number| number.parse::<u32>().is_ok());
    let is_socket = |word: &str| word.starts_with("sxm") || word.starts_with("hbm");
    let model: String = words
        .iter()
        .copied()
        .filter(|word| !FILLER_WORDS.contains(word) && !is_size(word) && !is_socket(word))
        .collect();
    let mut choice = GpuChoice::new(vendor, &model);
    if let Some(size) = words.iter().find(|word| is_size(word)) {
        choice = choice.with_ram(size);
    }
    if words.iter().any(|word| is_socket(word)) {
        choice = choice.with_interface("sxm");
    } else if words.iter().any(|word| ["pcie", "nvl", "geforce", "rtx"].contains(word)) {
        choice = choice.with_interface("pcie");
    }
    // A MIG slice of a GPU is not the GPU.
    (!model.is_empty() && !words.contains(&"mig")).then_some(choice)
}
