//! Compares the TEE and the GPU interconnect that the provider's record advertises with what can be delivered.

use super::survey::Survey;
use crate::{
    builder::hardware::{FABRIC_KINDS, TEE_PLATFORM_KEY, fabric_key},
    capacity::{group_hardware::check_attributes, ledger::Ledger, ledger_object::LedgerObject},
    manifest::{
        resources::{Attribute, INTERCONNECT_CAPABILITY_KEY, TEE_TYPE_KEY, attribute},
        service::Tee,
    },
};

/// A line for each attribute that is `published` and cannot be served, or that could be and is not published.
pub(super) fn differences(published: &[Attribute], survey: &Survey) -> Vec<String> {
    let ledger = nodes_and_runtimes(survey);
    let check = |asked: &[Attribute]| check_attributes(&ledger, &survey.settings, asked);
    let mut differences = Vec::new();

    let any_tee = Attribute::new(TEE_TYPE_KEY, Tee::CPU);
    let mut offers = vec![any_tee.clone(), Attribute::new(INTERCONNECT_CAPABILITY_KEY, "true")];
    offers.extend(FABRIC_KINDS.map(|kind| Attribute::new(fabric_key(kind), "true")));
    for offer in &offers {
        if attribute(published, &offer.key).is_none() && check(std::slice::from_ref(offer)).is_ok() {
            differences.push(format!("{}={} can be served and is not on chain", offer.key, offer.value));
        }
    }
    for advertised in published {
        let asked = match advertised.key.as_str() {
            TEE_TYPE_KEY => vec![advertised.clone()],
            TEE_PLATFORM_KEY => vec![advertised.clone(), any_tee.clone()],
            _ if offers.contains(advertised) => vec![advertised.clone()],
            _ => continue,
        };
        if let Err(lack) = check(&asked) {
            differences.push(format!("{}={} is on chain, and {lack}", advertised.key, advertised.value));
        }
    }
    differences
}

fn nodes_and_runtimes(survey: &Survey) -> Ledger {
    let nodes = survey.nodes.iter().map(|node| LedgerObject::Node(node.clone().into()));
    let classes = survey.runtime_classes.iter().cloned().map(LedgerObject::RuntimeClass);
    let mut ledger = Ledger::default();
    for (index, object) in nodes.chain(classes).enumerate() {
        ledger.set_object(&index.to_string(), Some(object));
    }
    ledger
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::tests::{fabric_node, ledger_of, runtime_class, tee_node};

    fn compare(published: &[(&str, &str)], settings: &[(&str, &str)]) -> Vec<String> {
        let ledger = ledger_of([
            tee_node("a", "tdx"),
            runtime_class("kata-qemu-tdx", "kata-qemu-tdx"),
            fabric_node("b", "ib", 1),
        ]);
        let survey = Survey {
            nodes: ledger.nodes().cloned().collect(),
            runtime_classes: ledger.runtime_classes().cloned().collect(),
            ..Survey::empty("34", settings)
        };
        let published: Vec<Attribute> = published.iter().map(|(key, value)| Attribute::new(*key, *value)).collect();
        differences(&published, &survey)
    }

    #[test]
    fn what_is_on_chain_is_held_against_what_can_be_served() {
        let sidecar = [("attestation-sidecar-image", "sidecar:1")];
        let truthful = [
            ("tee/type", "cpu"),
            ("tee/platform", "tdx"),
            ("capabilities/gpu-interconnect", "true"),
            ("capabilities/gpu-interconnect/fabric/infiniband", "true"),
        ];
        assert_eq!(compare(&truthful, &sidecar), [""; 0]);
        assert!(
            compare(&truthful, &[])[0].starts_with("tee/type=cpu is on chain, and the provider serves no attestation")
        );

        let wishful = [("tee/type", "cpu-gpu"), ("capabilities/gpu-interconnect/fabric/roce", "true")];
        assert_eq!(
            compare(&wishful, &sidecar),
            [
                "capabilities/gpu-interconnect=true can be served and is not on chain",
                "capabilities/gpu-interconnect/fabric/infiniband=true can be served and is not on chain",
                "tee/type=cpu-gpu is on chain, and the cluster has no RuntimeClass kata-qemu-nvidia-gpu-tdx, which its pods need",
                "capabilities/gpu-interconnect/fabric/roce=true is on chain, and no node has GPU interconnect: none advertises GPUs and rdma/rdma_shared_device_eth",
            ]
        );
    }
}
