//! Compares what the provider's record on chain advertises with what the nodes' labels offer. An order gets a bid only if
//! both have its GPU, its storage class, and its TEE or fabric.

use std::collections::BTreeSet;

use super::{finding::Finding, group_hardware, survey::Survey};
use crate::{
    builder::GpuChoice,
    manifest::resources::Attribute,
    provider::hardware::{DEFAULT_CLASS, GPU_ATTRIBUTE, Hardware, RAM_CLASS, classes_by_number},
};

const ATTRIBUTES: &str = "attributes";
const MAX_SHOWN_DIFFERENCES: usize = 6;

/// Compares `attributes` with the labels of the nodes that are meant for tenants, cordoned ones too.
pub(super) fn compare(attributes: &[Attribute], survey: &Survey) -> Finding {
    let hardware = Hardware::of(&survey.nodes).unwrap_or_default();
    let mut differences = group_hardware::differences(attributes, survey);
    differences.extend(gpu_differences(attributes, &hardware.gpus));
    differences.extend(storage_differences(attributes, &hardware.classes));
    if differences.is_empty() {
        return Finding::ok(ATTRIBUTES, "the GPUs, storage classes, TEE and fabrics on chain are those of the nodes");
    }
    let not_shown = differences.split_off(differences.len().min(MAX_SHOWN_DIFFERENCES)).len();
    if not_shown > 0 {
        differences.push(format!("and {not_shown} more"));
    }
    Finding::warning(
        ATTRIBUTES,
        format!("orders for these get no bid: {}", differences.join("; ")),
        "correct the record with `leasehold provider publish`, or the labels; gpu-models tells label-nodes a GPU's names",
    )
}

fn gpu_differences(attributes: &[Attribute], on_nodes: &BTreeSet<GpuChoice>) -> Vec<String> {
    let advertised = attributes.iter().filter(|attribute| attribute.value == "true");
    let keys: BTreeSet<&str> = advertised.filter_map(|attribute| attribute.key.strip_prefix(GPU_ATTRIBUTE)).collect();
    let mut differences = Vec::new();
    for (key, gpu) in keys.iter().filter_map(|key| Some((key, GpuChoice::from_attribute(key)?))) {
        let as_ordered = gpu.to_string();
        if !on_nodes.iter().any(|present| gpu.allows(present)) {
            differences.push(format!("{key} is on chain and on no node"));
        } else if !keys.contains(as_ordered.as_str()) {
            differences.push(format!("{key} is on chain, and orders spell it {as_ordered}"));
        }
    }
    let models: BTreeSet<String> =
        on_nodes.iter().map(|gpu| GpuChoice::new(gpu.vendor, &gpu.model).to_string()).collect();
    let missing = models.iter().filter(|model| !keys.contains(model.as_str()));
    differences.extend(missing.map(|model| format!("{model} is on a node and not on chain")));
    differences
}

fn storage_differences(attributes: &[Attribute], classes: &BTreeSet<String>) -> Vec<String> {
    let is_compared = |class: &&str| ![RAM_CLASS, DEFAULT_CLASS].contains(class);
    let on_chain: BTreeSet<&str> = classes_by_number(attributes).into_values().filter(is_compared).collect();
    let on_nodes: BTreeSet<&str> = classes.iter().map(String::as_str).filter(is_compared).collect();
    let only_on_chain = on_chain.difference(&on_nodes).map(|class| format!("class {class} is on chain and on no node"));
    only_on_chain
        .chain(on_nodes.difference(&on_chain).map(|class| format!("class {class} is on a node and not on chain")))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{capacity::tests::node, doctor::CheckOutcome, observed::node::Node};

    #[test]
    fn each_side_is_held_against_the_other() {
        let label = |name: &str| (format!("akash.network/capabilities.{name}"), Value::from("1"));
        let names = [
            "gpu.vendor.nvidia.model.t4",
            "gpu.vendor.nvidia.model.t4.ram.16Gi",
            "gpu.vendor.nvidia.model.t4.interface.pcie",
            "storage.class.beta2",
        ];
        let nodes = vec![Node::read(&node("gpu-1", &json!({}), &names.into_iter().map(label).collect()))];
        let survey = Survey { nodes, ..Survey::empty("34", &[]) };
        let finding = |pairs: &[(&str, &str)]| {
            let attributes: Vec<_> =
                pairs.iter().map(|(key, value)| Attribute::new(format!("capabilities/{key}"), *value)).collect();
            compare(&attributes, &survey)
        };
        let matching = [
            ("gpu/vendor/nvidia/model/t4", "true"),
            ("gpu/vendor/nvidia/model/t4/ram/16Gi", "true"),
            ("storage/1/class", "beta2"),
        ];
        assert_eq!(finding(&matching).verdict, CheckOutcome::Ok);
        // The second is how Akash's playbook writes it.
        let other = [
            ("gpu/vendor/nvidia/model/a100", "true"),
            ("gpu/vendor/nvidia/model/t4/interface/pcie/ram/16Gi", "true"),
            ("storage/1/class", "beta3"),
        ];
        let expected = [
            "orders for these get no bid: vendor/nvidia/model/a100 is on chain and on no node",
            "vendor/nvidia/model/t4/interface/pcie/ram/16Gi is on chain, and orders spell it vendor/nvidia/model/t4/ram/16Gi/interface/pcie",
            "vendor/nvidia/model/t4 is on a node and not on chain",
            "class beta3 is on chain and on no node",
            "class beta2 is on a node and not on chain",
        ];
        assert_eq!(finding(&other).message, expected.join("; "));
    }
}
