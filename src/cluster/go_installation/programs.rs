//! Finds the workloads of the Go provider, its two operators and the chain's node, and reads how they are set up. It
//! reads no Secret.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ConfigMap, EnvVar},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use serde::Deserialize;
use serde_json::Value;

use super::node::StockNode;
use crate::{
    builder::object::Kind,
    cluster::client::{KubeClient, KubeError, ResourceType},
    observed::{
        go_provider::{GoRole, PROVIDER_VARIABLES},
        pod::Pod,
        pod_setup::{ContainerSetup, TemplateSetup},
    },
    settings::layers::variables,
};

/// Selects the workloads that are no tenant's.
const NOT_TENANTS: &str = "!akash.network/manifest-service";

/// Why the search for the Go provider failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GoProviderError {
    #[error(transparent)]
    Api(#[from] KubeError),
    /// The workload may be the Go provider, so it cannot be passed over. The cause may quote it, and is not shown.
    #[error("the API server sent a {kind} that cannot be read")]
    UnreadableWorkload { kind: &'static str, source: serde_json::Error },
}

/// The Go provider or one of its operators, as it is deployed.
pub(crate) struct GoProgram {
    pub role: GoRole,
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

    fn containers(&self) -> impl Iterator<Item = &ContainerSetup> {
        self.spec.template.spec.iter().flat_map(|pod| &pod.containers)
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }
}

/// Finds the Go provider's programs, the provider first, and the chain's node. One that is scaled to zero still has its
/// settings.
pub(super) async fn find(client: &KubeClient) -> Result<(Vec<GoProgram>, Option<StockNode>), GoProviderError> {
    let mut programs = Vec::new();
    let mut node = None;
    for kind in [Kind::StatefulSet, Kind::Deployment] {
        for object in client.list_all(&ResourceType::from(kind).collection(None), NOT_TENANTS).await? {
            let workload = AppsWorkload::read(kind, &object)?;
            programs.extend(read_program(client, kind, &workload).await?);
            if kind == Kind::StatefulSet
                && let Some(container) = workload.containers().find(|container| StockNode::is_run_by(container))
            {
                let variables = environment(client, workload.namespace(), container).await?;
                node = Some(StockNode::new(workload.namespace(), workload.name(), &variables));
            }
        }
    }
    programs.sort_by_key(|program| program.role);
    Ok((programs, node))
}

/// A container that runs one of the Go provider's programs.
struct ProgramContainer<'a> {
    container: &'a ContainerSetup,
    role: GoRole,
    /// The container's environment variables, with each flag as the variable that it stands for.
    variables: BTreeMap<String, String>,
}

/// Finds the container of `workload` that runs one of the Go provider's programs.
async fn find_container<'a>(
    client: &KubeClient,
    workload: &'a AppsWorkload,
) -> Result<Option<ProgramContainer<'a>>, KubeError> {
    for container in workload.containers() {
        let role = GoRole::of(workload.name(), container);
        if role.is_none() && !container.image.as_deref().is_some_and(|image| image.contains("akash")) {
            continue;
        }
        let variables = environment(client, workload.namespace(), container).await?;
        let has_providers_variable = PROVIDER_VARIABLES.iter().any(|name| variables.contains_key(*name));
        // The inventory operator may be given the provider's whole ConfigMap.
        let is_operator = container.command_words().chain(workload.name().split('-')).any(|word| word == "operator");
        if let Some(role) = role.or((has_providers_variable && !is_operator).then_some(GoRole::Provider)) {
            return Ok(Some(ProgramContainer { container, role, variables }));
        }
    }
    Ok(None)
}

/// Reads the program that `workload` runs, if it is one of the Go provider's.
async fn read_program(
    client: &KubeClient,
    kind: Kind,
    workload: &AppsWorkload,
) -> Result<Option<GoProgram>, KubeError> {
    let Some(pod) = &workload.spec.template.spec else { return Ok(None) };
    let Some(ProgramContainer { container, role, variables }) = find_container(client, workload).await? else {
        return Ok(None);
    };

    let namespace = workload.namespace();
    let mounted_at = |variable: &str| pod.volume_at(container, variables.get(variable)?);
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
    let mut words = container.command_words().peekable();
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

        assert_eq!(GoRole::of(workload.name(), container), Some(GoRole::Provider));
        let by_script = ContainerSetup { image: container.image.clone(), ..ContainerSetup::default() };
        assert_eq!(GoRole::of("operator-hostname", &by_script), Some(GoRole::HostnameOperator));
        assert_eq!(GoRole::of("operator-hostname", &ContainerSetup::default()), None);
        let flags = json!({"AKASH_FROM": "me", "AKASH_CLUSTER_K8S": "true", "AKASH_BID_DEPOSIT": "5uakt"});
        assert_eq!(json!(flags_as_variables(container)), flags);
        let (volume, rest) = pod.volume_at(container, "/scripts/price.sh").unwrap();
        assert_eq!(volume.name, "scripts");
        assert_eq!(rest, "price.sh");
    }
}
