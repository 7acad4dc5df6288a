//! Finds the Go provider and its two operators, and reads how they are set up. It reads no Secret.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ConfigMap, EnvVar},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    builder::object::Kind,
    cluster::client::{KubeClient, KubeError, ResourceType},
    observed::{
        pod::Pod,
        pod_setup::{ContainerSetup, PodSetup, TemplateSetup, VolumeSetup},
    },
    settings::layers::variables,
};

/// Selects the workloads that are no tenant's.
const NOT_TENANTS: &str = "!akash.network/manifest-service";

/// Why the search for the Go provider failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum GoProviderError {
    #[error(transparent)]
    Api(#[from] KubeError),
    /// The workload may be the Go provider, so it cannot be passed over. The cause may quote it, and is not shown.
    #[error("the API server sent a {kind} that cannot be read")]
    UnreadableWorkload { kind: &'static str, source: serde_json::Error },
}

/// Which of the Go provider's programs a workload runs. They sort in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum GoRole {
    Provider,
    HostnameOperator,
    IpOperator,
}

/// The Go provider or one of its operators, as it is deployed.
pub(super) struct GoProgram {
    role: GoRole,
    /// Its workload as kubectl takes it: `-n NAMESPACE KIND/NAME`.
    pub kubectl_target: String,
    /// Whether it has pods, or is meant to have some.
    pub is_running: bool,
    /// Its environment variables, with each flag as the variable that it stands for.
    pub variables: BTreeMap<String, String>,
    /// The name of the Secret that it has its key from.
    pub key_secret: Option<String>,
    /// The text of its price script, if that comes from a ConfigMap.
    pub price_script: Option<String>,
}

/// The fields that a Deployment and a StatefulSet have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AppsWorkload {
    metadata: ObjectMeta,
    spec: AppsWorkloadSpec,
}

/// The fields that the specs of a Deployment and a StatefulSet have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AppsWorkloadSpec {
    replicas: Option<i32>,
    selector: LabelSelector,
    template: TemplateSetup,
}

impl AppsWorkload {
    fn read(kind: Kind, object: &Value) -> Result<Self, GoProviderError> {
        Self::deserialize(object).map_err(|source| GoProviderError::UnreadableWorkload { kind: kind.as_str(), source })
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

/// Finds the Go provider's programs, the provider first. One that is scaled to zero still has its settings.
pub(super) async fn find(client: &KubeClient) -> Result<Vec<GoProgram>, GoProviderError> {
    let mut programs = Vec::new();
    for kind in [Kind::StatefulSet, Kind::Deployment] {
        for object in client.list_all(&ResourceType::from(kind).collection(None), NOT_TENANTS).await? {
            let workload = AppsWorkload::read(kind, &object)?;
            if let Some(program) = read_program(client, kind, &workload).await? {
                programs.push(program);
            }
        }
    }
    programs.sort_by_key(|program| program.role);
    Ok(programs)
}

/// Reads the program that `workload` runs, if it is one of the Go provider's.
async fn read_program(
    client: &KubeClient,
    kind: Kind,
    workload: &AppsWorkload,
) -> Result<Option<GoProgram>, KubeError> {
    let Some(pod) = &workload.spec.template.spec else { return Ok(None) };
    let found = pod.containers.iter().find_map(|container| Some((role(workload.name(), container)?, container)));
    let Some((role, container)) = found else { return Ok(None) };

    let namespace = workload.namespace();
    let variables = environment(client, namespace, container).await?;
    let mounted_at = |variable: &str| volume_at(pod, container, variables.get(variable)?);
    let mut price_script = None;
    if let Some((volume, key)) = mounted_at("AKASH_BID_PRICE_SCRIPT_PATH")
        && let Some(config_map) = &volume.config_map
    {
        price_script = config_map_data(client, namespace, &config_map.name).await?.remove(key);
    }
    let key_secret = mounted_at("AKASH_BOOT_KEYS").and_then(|(volume, _)| volume.secret.as_ref()?.secret_name.clone());
    let is_running = workload.spec.replicas.unwrap_or(0) > 0 || has_pods(client, workload).await?;
    let kubectl_target = format!("-n {namespace} {}/{}", kind.as_str().to_lowercase(), workload.name());
    Ok(Some(GoProgram { role, kubectl_target, is_running, variables, key_secret, price_script }))
}

/// The words of a container's command line.
fn command_words(container: &ContainerSetup) -> impl Iterator<Item = &str> {
    let command = container.command.iter().flatten();
    let args = container.args.iter().flatten();
    command.chain(args).flat_map(|item| item.split_whitespace())
}

/// Tells which of the Go provider's programs a container runs, if any.
///
/// The charts start them through scripts, so their names count as well as their commands.
fn role(workload_name: &str, container: &ContainerSetup) -> Option<GoRole> {
    const AKASH_MARKS: [&str; 2] = ["akash", "provider-services"];
    let command_line = command_words(container).collect::<Vec<_>>().join("-");
    let names = [workload_name, &container.name, &command_line];
    let mentions = |parts: &[&str]| names.iter().any(|name| contains_any(name, parts));
    let image = container.image.as_deref().unwrap_or_default();

    if !mentions(&AKASH_MARKS) && !contains_any(image, &AKASH_MARKS) {
        None
    } else if mentions(&["hostname-operator", "operator-hostname"]) {
        Some(GoRole::HostnameOperator)
    } else if mentions(&["ip-operator", "operator-ip"]) {
        Some(GoRole::IpOperator)
    } else if mentions(&["provider-services-run"]) || names.iter().any(|name| name.ends_with("akash-provider")) {
        Some(GoRole::Provider)
    } else {
        None
    }
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

/// Reads a ConfigMap's data. One that is missing has none.
async fn config_map_data(
    client: &KubeClient,
    namespace: &str,
    name: &str,
) -> Result<BTreeMap<String, String>, KubeError> {
    if name.is_empty() {
        return Ok(BTreeMap::new());
    }
    let object = client.get(&ResourceType::CONFIG_MAP.collection(Some(namespace)).join(name)).await?;
    let config_map = object.and_then(|object| ConfigMap::deserialize(&object).ok());
    Ok(config_map.and_then(|config_map| config_map.data).unwrap_or_default())
}

/// Collects a container's variables: its flags over its `env` over its `envFrom`.
async fn environment(
    client: &KubeClient,
    namespace: &str,
    container: &ContainerSetup,
) -> Result<BTreeMap<String, String>, KubeError> {
    let mut all = BTreeMap::new();
    for source in container.env_from.iter().flatten() {
        let Some(config_map) = &source.config_map_ref else { continue };
        let prefix = source.prefix.as_deref().unwrap_or_default();
        for (key, value) in config_map_data(client, namespace, &config_map.name).await? {
            all.insert(format!("{prefix}{key}"), value);
        }
    }
    for variable in container.env.iter().flatten() {
        if let Some(value) = value_of(client, namespace, variable).await? {
            all.insert(variable.name.clone(), value);
        }
    }
    all.extend(flags_as_variables(container));
    Ok(all)
}

/// Reads a variable's value, if it is written in place or comes from a ConfigMap.
async fn value_of(client: &KubeClient, namespace: &str, variable: &EnvVar) -> Result<Option<String>, KubeError> {
    match variable.value_from.as_ref().and_then(|source| source.config_map_key_ref.as_ref()) {
        Some(selector) => Ok(config_map_data(client, namespace, &selector.name).await?.remove(&selector.key)),
        None => Ok(variable.value.clone()),
    }
}

/// Turns each flag of a container's command line into the variable that it stands for. A bare flag is `true`.
fn flags_as_variables(container: &ContainerSetup) -> BTreeMap<String, String> {
    let mut flags = BTreeMap::new();
    let mut words = command_words(container).peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (name, value) = match flag.split_once('=') {
            Some(name_and_value) => name_and_value,
            None => (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true")),
        };
        let [variable, _] = variables(name);
        flags.insert(variable, value.into());
    }
    flags
}

/// Finds the volume that holds `path` in `container`, and returns it with the rest of the path.
fn volume_at<'a>(pod: &'a PodSetup, container: &ContainerSetup, path: &'a str) -> Option<(&'a VolumeSetup, &'a str)> {
    container.volume_mounts.iter().flatten().find_map(|mount| {
        let rest = path.strip_prefix(&mount.mount_path)?.trim_start_matches('/');
        let volume = pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        Some((volume, rest))
    })
}

/// Whether `workload` has a pod that has not ended. A pod that is stopping still works, and no status counts it.
async fn has_pods(client: &KubeClient, workload: &AppsWorkload) -> Result<bool, KubeError> {
    let labels = workload.spec.selector.match_labels.iter().flatten();
    let selector: Vec<String> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let collection = ResourceType::from(Kind::Pod).collection(Some(workload.namespace()));
    let pods = client.list_all(&collection, &selector.join(",")).await?;
    Ok(!selector.is_empty() && pods.iter().any(|pod| !Pod::read(pod).has_ended))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_listed_workload_gives_its_role_its_flags_and_its_mounts() {
        let container = json!({
            "name": "main",
            "image": "ghcr.io/akash-network/provider:0.6",
            "command": ["/bin/sh", "-c"],
            "args": ["provider-services run --from=me --cluster-k8s --bid-deposit 5uakt"],
            "resources": {"limits": {"cpu": "2"}},
            "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}],
        });
        let pod = json!({"containers": [container], "volumes": [{"name": "scripts", "configMap": {"name": "prices"}}]});
        // The items of a list have no apiVersion and no kind.
        let listed = json!({
            "metadata": {"name": "seller", "namespace": "services"},
            "spec": {"selector": {}, "template": {"metadata": {"creationTimestamp": null}, "spec": pod}},
        });
        let workload = AppsWorkload::read(Kind::StatefulSet, &listed).unwrap();
        let pod = workload.spec.template.spec.as_ref().unwrap();
        let container = &pod.containers[0];

        assert_eq!(role(workload.name(), container), Some(GoRole::Provider));
        assert_eq!(role("operator-hostname", container), Some(GoRole::HostnameOperator));
        assert_eq!(role("operator-hostname", &ContainerSetup::default()), None);
        let flags = json!({"AKASH_FROM": "me", "AKASH_CLUSTER_K8S": "true", "AKASH_BID_DEPOSIT": "5uakt"});
        assert_eq!(json!(flags_as_variables(container)), flags);
        let (volume, rest) = volume_at(pod, container, "/scripts/price.sh").unwrap();
        assert_eq!(volume.name, "scripts");
        assert_eq!(rest, "price.sh");
    }
}
