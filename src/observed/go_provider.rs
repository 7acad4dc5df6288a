//! Recognises the Go provider and its two operators, whatever their Helm releases are called.

use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

use super::pod_setup::{ContainerSetup, PodSetup};
use crate::base::{decode, identity::ObjectIdentity};

/// Where the provider's chart mounts the wallet's key.
const KEYS_DIRECTORY: &str = "/boot-keys";
/// Variables that only the provider itself is given.
pub(crate) const PROVIDER_VARIABLES: [&str; 2] = ["AKASH_BOOT_KEYS", "AKASH_CLUSTER_K8S"];

/// Which of the Go provider's programs a container runs. They sort in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GoRole {
    Provider,
    HostnameOperator,
    IpOperator,
}

impl GoRole {
    /// Tells which of the programs a container of the workload called `workload_name` runs, if any.
    ///
    /// The charts start them through scripts, so names and mounts count as well as commands.
    pub fn of(workload_name: &str, container: &ContainerSetup) -> Option<Self> {
        const AKASH_MARKS: [&str; 2] = ["akash", "provider-services"];
        let command_line = container.command_words().collect::<Vec<_>>().join("-");
        let names = [workload_name, &container.name, &command_line];
        let mentions = |parts: &[&str]| names.iter().any(|name| contains_any(name, parts));
        let image = container.image.as_deref().unwrap_or_default();
        let has_key = container.volume_mounts.iter().flatten().any(|mount| mount.mount_path == KEYS_DIRECTORY);
        let has_variable = container.env.iter().flatten().any(|variable| PROVIDER_VARIABLES.contains(&&*variable.name));
        // An image may be mirrored under any name.
        let is_of_chart = has_key && command_line.ends_with("/scripts/run.sh");

        if is_of_chart {
            Some(Self::Provider)
        } else if !mentions(&AKASH_MARKS) && !contains_any(image, &AKASH_MARKS) {
            None
        } else if mentions(&["hostname-operator", "operator-hostname"]) {
            Some(Self::HostnameOperator)
        } else if mentions(&["ip-operator", "operator-ip"]) {
            Some(Self::IpOperator)
        } else if has_variable
            || mentions(&["provider-services-run"])
            || names.iter().any(|name| name.ends_with("akash-provider"))
        {
            Some(Self::Provider)
        } else {
            None
        }
    }
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

/// Reads a pod that runs one of the programs and has not ended. Gives the program, and the pod's `NAMESPACE/NAME`.
pub(crate) fn running_pod(pod: &Value) -> Option<(GoRole, String)> {
    // A pod's own name is left out: a Job that an operator has named after the provider is not the provider.
    let role = decode::spec::<PodSetup>(pod).value.containers.iter().find_map(|container| GoRole::of("", container))?;
    let has_ended = matches!(decode::status::<PodStatus>(pod).value.phase.as_deref(), Some("Succeeded" | "Failed"));
    let ObjectIdentity { namespace, name, .. } = ObjectIdentity::read(pod);
    (!has_ended).then(|| (role, format!("{namespace}/{name}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn role(container: &Value, phase: &str) -> Option<GoRole> {
        running_pod(&json!({"spec": {"containers": [container]}, "status": {"phase": phase}})).map(|(role, _)| role)
    }

    #[test]
    fn the_charts_pods_are_known_by_what_they_run() {
        let image = "ghcr.io/akash-network/provider:0.16.2";
        let provider = json!({
            "name": "provider", "image": "mirror.example/p:1", "args": ["/bin/bash", "/scripts/run.sh"],
            "volumeMounts": [{"name": "keys", "mountPath": "/boot-keys"}],
        });
        let operator =
            |kind: &str| json!({"name": "main", "image": image, "args": ["provider-services", "operator", kind]});
        let node =
            json!({"name": "akash-node", "image": "ghcr.io/akash-network/node", "command": ["/bin/akash", "start"]});
        let discovery =
            json!({"name": "psutil", "image": image, "args": ["provider-services", "tools", "psutil", "serve"]});
        assert_eq!(role(&provider, "Pending"), Some(GoRole::Provider));
        assert_eq!(role(&provider, "Failed"), None);
        assert_eq!(role(&operator("hostname"), "Running"), Some(GoRole::HostnameOperator));
        assert_eq!(role(&operator("ip"), "Running"), Some(GoRole::IpOperator));
        for other in [operator("inventory"), node, discovery] {
            assert_eq!(role(&other, "Running"), None, "{other}");
        }
    }
}
