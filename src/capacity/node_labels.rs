//! The Akash labels that a node should have, for clusters with no inventory operator.

use std::collections::BTreeMap;

use crate::{
    builder::{GpuChoice, GpuVendor, labels, placement::storage_class_label},
    observed::{
        node::{Node, UNLABELLED, gpu},
        storage::StorageClass,
    },
};

/// Words of a product's name that are no part of Akash's name for the model.
const FILLERS: [&str; 17] = [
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

/// The labels to add or correct. None is ever removed or renamed, as running pods' templates name them.
pub(crate) fn missing<'a>(node: &Node, classes: impl Iterator<Item = &'a StorageClass>) -> BTreeMap<String, String> {
    let is_refused = node.labels.get(labels::MANAGED).is_some_and(|value| value != "true");
    if is_refused || node.obstacle.is_some_and(|obstacle| obstacle != UNLABELLED) {
        return BTreeMap::new();
    }
    let names = classes
        .flat_map(|class| [class.is_offered.then_some(class.name.as_str()), class.is_default.then_some("default")]);
    let classes = names.flatten().filter_map(storage_class_label).map(|label| (label, "1".into()));
    let mut wanted: BTreeMap<String, String> = classes.chain([(labels::MANAGED.into(), "true".into())]).collect();
    wanted.retain(|key, _| !node.labels.contains_key(key));
    for (choice, count) in [nvidia(node), amd(node)].into_iter().flatten() {
        wanted.extend(gpu_labels(node, choice).into_iter().map(|label| (label, count.to_string())));
    }
    wanted.retain(|key, value| node.labels.get(key).is_none_or(|old| old != value && old != "0"));
    wanted
}

/// Under the model's name that the node has already, and with only the details that it lacks.
fn gpu_labels(node: &Node, mut choice: GpuChoice) -> Vec<String> {
    let mut known = node.labels.keys().filter_map(|label| gpu(label)).filter(|known| known.vendor == choice.vendor);
    match (known.next(), known.next()) {
        // The feature labels describe only one kind of card.
        (_, Some(_)) => return Vec::new(),
        (Some(known), None) => choice.model = known.model,
        (None, None) => {}
    }
    let has = |detail: &str| {
        let part = format!(".vendor.{}.model.{}.{detail}.", choice.vendor.as_str(), choice.model);
        node.labels.keys().any(|label| label.contains(&part))
    };
    let (ram, interface) =
        (choice.ram.clone().filter(|_| !has("ram")), choice.interface.clone().filter(|_| !has("interface")));
    GpuChoice { ram, interface, ..choice }.node_labels().unwrap_or_default()
}

/// From the labels of NVIDIA's GPU feature discovery.
fn nvidia(node: &Node) -> Option<(GpuChoice, u32)> {
    let label = |name: &str| node.labels.get(&format!("nvidia.com/gpu.{name}"));
    let mut choice = describe(GpuVendor::Nvidia, label("product")?)?;
    // The driver keeps a little for itself, so an 80 GiB card reports 81,559 MiB.
    let memory = label("memory").and_then(|mebibytes| mebibytes.parse::<u64>().ok());
    choice.ram = choice.ram.or(memory.map(|mebibytes| format!("{}Gi", mebibytes.div_ceil(1024))));
    Some((choice, label("count")?.parse().ok()?))
}

/// From the labels of AMD's node labeller.
fn amd(node: &Node) -> Option<(GpuChoice, u32)> {
    let label = |name: &str| node.labels.get(&format!("amd.com/gpu.{name}"));
    let choice = describe(GpuVendor::Amd, label("product-name")?)?;
    let count =
        node.allocatable.get(crate::resources::amounts::Resource::AmdGpu).try_into().ok().filter(|count| *count > 0)?;
    Some((label("vram").map_or(choice.clone(), |vram| choice.with_ram(vram)), count))
}

/// Reads a name such as `NVIDIA-A100-SXM4-80GB`.
fn describe(vendor: GpuVendor, product: &str) -> Option<GpuChoice> {
    let product = product.to_lowercase();
    let words: Vec<&str> = product.split(['-', '_', ' ']).collect();
    let is_size = |word: &str| word.strip_suffix("gb").is_some_and(|number| number.parse::<u32>().is_ok());
    let is_socket = |word: &str| word.starts_with("sxm") || word.starts_with("hbm");
    let model: String =
        words.iter().copied().filter(|word| !FILLERS.contains(word) && !is_size(word) && !is_socket(word)).collect();
    let mut choice = GpuChoice::new(vendor, &model);
    if let Some(size) = words.iter().find(|word| is_size(word)) {
        choice = choice.with_ram(size);
    }
    if words.iter().any(|word| is_socket(word)) {
        choice = choice.with_interface("sxm");
    } else if words.iter().any(|word| ["pcie", "nvl", "geforce", "rtx"].contains(word)) {
        choice = choice.with_interface("pcie");
    }
    // A slice of a card is not the card.
    (!model.is_empty() && !words.contains(&"mig")).then_some(choice)
}
