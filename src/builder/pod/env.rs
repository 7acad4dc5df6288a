//! A container's env, command and args, and Kubernetes's `$(VAR)` and `$$` rules for them.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::interconnect;
use crate::{
    base::json::non_empty,
    builder::{context::Builder, metadata},
    manifest::{policy, service::Service},
    settings::value::EnvExpansion,
};

/// The variable by which NVIDIA's runtime is told which GPUs to put in a container. The device plugin sets it, and a pod's
/// own env would win over that.
const NVIDIA_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
/// The other variables by which a container can ask NVIDIA's or AMD's runtime for a node's devices.
const DEVICE_REQUESTS: [&str; 8] = [
    "AMD_VISIBLE_DEVICES",
    "NVIDIA_GDRCOPY",
    "NVIDIA_GDS",
    "NVIDIA_IMEX_CHANNELS",
    "NVIDIA_MIG_CONFIG_DEVICES",
    "NVIDIA_MIG_MONITOR_DEVICES",
    "NVIDIA_MOFED",
    "NVIDIA_NVSWITCH",
];

/// Whether a variable of this name would choose devices of the node, which may be other tenants'.
pub(crate) fn chooses_devices(name: &str) -> bool {
    name == NVIDIA_DEVICES || DEVICE_REQUESTS.contains(&name) || name.starts_with("DOCKER_RESOURCE_")
}

/// Escapes `text`, so that Kubernetes's expansion turns it back into itself.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The variables that a pod gets unless its tenant sets them.
pub(in crate::builder) fn provided(builder: &Builder<'_>, service: &Service) -> Vec<(&'static str, String)> {
    let id = builder.id;
    let mut variables = vec![
        ("AKASH_GROUP_SEQUENCE", id.gseq().to_string()),
        ("AKASH_DEPLOYMENT_SEQUENCE", id.dseq().to_string()),
        ("AKASH_ORDER_SEQUENCE", id.oseq().to_string()),
        ("AKASH_OWNER", id.owner().to_string()),
        ("AKASH_PROVIDER", id.provider().to_string()),
        ("AKASH_CLUSTER_PUBLIC_HOSTNAME", builder.settings.pods.public_hostname.clone()),
    ];
    variables.extend(metadata::variables(builder.settings));
    variables.extend(interconnect::fabric(builder, service).into_iter().flat_map(interconnect::variables));
    variables
}

/// The container's `env`: the tenant's variables without the policy and those that choose devices, and then the
/// [`provided`] ones.
pub(super) fn variables(builder: &Builder<'_>, service: &Service, has_nvidia_gpus: bool) -> Vec<Value> {
    let expands = builder.settings.pods.env_expansion == EnvExpansion::All;
    let variable = |name: &str, value: &str| json!({"name": name, "value": non_empty(value)});

    // Of the entries with one name, only the last is kept, and it keeps its place.
    let mut seen = HashSet::from([policy::POLICY_VARIABLE]);
    let mut variables = Vec::new();
    for entry in service.env().iter().rev() {
        if !chooses_devices(entry.name()) && seen.insert(entry.name()) {
            let value = if expands { entry.value().to_owned() } else { literal(entry.value()) };
            variables.push(variable(entry.name(), &value));
        }
    }
    variables.reverse();

    for (name, value) in provided(builder, service) {
        if !seen.contains(name) {
            variables.push(variable(name, &literal(&value)));
        }
    }
    if !has_nvidia_gpus {
        // CUDA images set it to `all`, which NVIDIA's runtime honours wherever it is the node's default.
        variables.push(variable(NVIDIA_DEVICES, "void"));
    }
    variables
}

/// The container's `command` or `args`, escaped if the settings let Kubernetes expand nothing.
pub(super) fn words(builder: &Builder<'_>, words: &[String]) -> Vec<String> {
    let expands = builder.settings.pods.env_expansion != EnvExpansion::Nowhere;
    words.iter().map(|word| if expands { word.clone() } else { literal(word) }).collect()
}
