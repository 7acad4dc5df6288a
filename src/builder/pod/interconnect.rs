//! What GPU interconnect adds to a pod: RDMA devices, a node apart from its peers, and NCCL's variables.

use serde_json::{Value, json};

use super::resources::quantity;
use crate::{
    base::json::put,
    builder::{context::Builder, labels},
    lease::dns,
    manifest::service::Service,
    settings::{hardware::Fabric, value::FabricKind},
};

/// The GID that stands for RoCE v2 over IPv4 on most hosts. NCCL's own guess can be wrong where a port has several.
const ROCE_GID_INDEX: &str = "3";

/// The fabric that the pods of `service` are on. A confidential pod has none, as a shared device cannot enter its VM.
pub(in crate::builder) fn fabric<'a>(builder: &'a Builder<'_>, service: &Service) -> Option<&'a Fabric> {
    service.leased_interconnect_group()?;
    if builder.tee_of(service).is_some() { None } else { builder.fabric() }
}

/// The variables that lead NCCL to the pod's fabric, unless its tenant sets them.
pub(super) fn variables(fabric: &Fabric) -> Vec<(&'static str, String)> {
    let mut variables = vec![("NCCL_IB_DISABLE", "0".into())];
    if !fabric.hca_prefixes.is_empty() {
        variables.push(("NCCL_IB_HCA", fabric.hca_prefixes.join(",")));
    }
    if fabric.kind == FabricKind::Roce {
        variables.push(("NCCL_IB_GID_INDEX", ROCE_GID_INDEX.into()));
    }
    variables
}

/// Gives the pod `template` one RDMA device for each GPU, and keeps it off the nodes of its group's other pods.
pub(super) fn apply(builder: &Builder<'_>, service: &Service, template: &mut Value) {
    let Some(fabric) = fabric(builder, service) else { return };
    if let Some(container) = template.pointer_mut("/spec/containers/0") {
        for list in ["requests", "limits"] {
            put(container, &["resources", list, &fabric.resource], quantity(service.resources.gpu.units));
        }
    }
    let group = label_value(service.leased_interconnect_group().unwrap_or_default());
    let peers = json!({
        "labelSelector": {"matchLabels": {labels::INTERCONNECT_GROUP: group}},
        "topologyKey": labels::NODE_TOPOLOGY,
    });
    put(template, &["metadata", "labels", labels::INTERCONNECT_GROUP], group);
    put(
        template,
        &["spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution"],
        vec![peers],
    );
}

/// The name of an interconnect `group` as a label's value. A tenant may choose any text.
fn label_value(group: &str) -> String {
    if dns::is_label_key_name(group) {
        group.into()
    } else {
        dns::fit_label(format!("group-{group}"), dns::MAX_LABEL_CHARS)
    }
}
