//! Recognises the Go provider and its two operators, whatever their Helm releases are called.

use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

use super::pod_setup::{ContainerSetup, PodSetup};
use crate::{
    base::{decode, identity::ObjectIdentity},
    lease::LeaseNamespace,
};

/// The one binary that has all of the programs.
const EXECUTABLE: &str = "provider-services";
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
    /// The charts start them through scripts, so names and mounts count as well as commands. Only whole words of a
    /// command count, as it may have a tenant's text in it: cert-manager's solver is given a tenant's hostname.
    pub fn of(workload_name: &str, container: &ContainerSetup) -> Option<Self> {
        const AKASH_MARKS: [&str; 2] = ["akash", EXECUTABLE];
        let words: Vec<&str> = container.command_words().collect();
        let has_key = container.volume_mounts.iter().flatten().any(|mount| mount.mount_path == KEYS_DIRECTORY);
        // An image may be mirrored under any name.
        if has_key && words.last() == Some(&"/scripts/run.sh") {
            return Some(Self::Provider);
        }
        if let Some(role) = Self::of_command(&words) {
            return Some(role);
        }

        let names = [workload_name, &container.name];
        let is_named = |parts: &[&str]| names.iter().any(|name| contains_any(name, parts));
        let image = container.image.as_deref().unwrap_or_default();
        let has_variable = container.env.iter().flatten().any(|variable| PROVIDER_VARIABLES.contains(&&*variable.name));
        if !is_named(&AKASH_MARKS) && !contains_any(image, &AKASH_MARKS) {
            None
        } else if is_named(&["hostname-operator", "operator-hostname"]) {
            Some(Self::HostnameOperator)
        } else if is_named(&["ip-operator", "operator-ip"]) {
            Some(Self::IpOperator)
        } else if has_variable || workload_name.ends_with("akash-provider") || container.name == "akash-provider" {
            Some(Self::Provider)
        } else {
            None
        }
    }

    /// The program that a command line starts, if it names the executable and one of these subcommands.
    fn of_command(words: &[&str]) -> Option<Self> {
        let position = words.iter().position(|word| word.rsplit('/').next() == Some(EXECUTABLE))?;
        match words.get(position + 1..)? {
            ["run", ..] => Some(Self::Provider),
            ["hostname-operator", ..] | ["operator", "hostname", ..] => Some(Self::HostnameOperator),
            ["ip-operator", ..] | ["operator", "ip", ..] => Some(Self::IpOperator),
            _ => None,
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
    // What runs in a lease's namespace is a tenant's, or was made for one, and must not be able to stop the trading.
    let is_of_lease = LeaseNamespace::parse(&namespace).is_some();
    (!has_ended && !is_of_lease).then(|| (role, format!("{namespace}/{name}")))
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

    #[test]
    fn a_pod_that_only_mentions_the_go_provider_is_not_it() {
        let commands = [
            "--domain=provider-services-run.example.com",
            "--domain=akash.operator-ip.example.com",
            "kubectl rollout restart statefulset/akash-provider",
            "provider-services tx market lease withdraw",
        ];
        for command in commands {
            assert_eq!(
                role(&json!({"name": "restart-akash-provider", "args": [command]}), "Running"),
                None,
                "{command}"
            );
        }
    }

    #[test]
    fn nothing_in_a_leases_namespace_is_the_go_provider() {
        let container = json!({"name": "main", "command": ["sh", "-c", "exec /usr/bin/provider-services run"]});
        let pod_in =
            |namespace: &str| json!({"metadata": {"namespace": namespace}, "spec": {"containers": [container]}});
        assert!(running_pod(&pod_in("akash-services")).is_some());
        assert_eq!(running_pod(&pod_in(&"a".repeat(45))), None);
    }
}
