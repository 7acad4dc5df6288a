//! Finds the Go provider and its two operators, and reads how they are set up. It reads no Secret.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::json::{at, items_at, metadata, number_at, text_at},
    builder::object::Kind,
    cluster::client::{KubeClient, KubeError, ResourceType},
    settings::layers::variables,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Provider,
    HostnameOperator,
    IpOperator,
}

pub(crate) struct Program {
    pub role: Role,
    /// As kubectl takes it: `-n NAMESPACE KIND/NAME`.
    pub place: String,
    pub is_running: bool,
    /// Its variables, with each flag as the variable that it stands for.
    pub variables: BTreeMap<String, String>,
    /// The Secret that it has its key from.
    pub key_secret: Option<String>,
    pub price_script: Option<String>,
}

fn words(container: &Value) -> impl Iterator<Item = &str> {
    ["command", "args"]
        .into_iter()
        .flat_map(|list| items_at(container, &[list]))
        .filter_map(Value::as_str)
        .flat_map(str::split_whitespace)
}

/// The charts start them through scripts, so their names count as well as their commands.
fn role(workload: &Value, container: &Value) -> Option<Role> {
    let line = words(container).collect::<Vec<_>>().join("-");
    let names = [metadata(workload, "name"), text_at(container, &["name"]).unwrap_or_default().into(), line];
    let says = |parts: &[&str]| names.iter().any(|name| parts.iter().any(|part| name.contains(part)));
    let is_akash = says(&["akash", "provider-services"])
        || ["akash", "provider-services"]
            .iter()
            .any(|it| text_at(container, &["image"]).is_some_and(|image| image.contains(it)));
    let roles = [
        (says(&["hostname-operator", "operator-hostname"]), Role::HostnameOperator),
        (says(&["ip-operator", "operator-ip"]), Role::IpOperator),
        (says(&["provider-services-run"]) || names.iter().any(|name| name.ends_with("akash-provider")), Role::Provider),
    ];
    roles.into_iter().find(|(holds, _)| *holds && is_akash).map(|(_, role)| role)
}

async fn data(client: &KubeClient, namespace: &str, name: &str) -> Result<BTreeMap<String, String>, KubeError> {
    let map = client.get(&ResourceType::CONFIG_MAP.of(Some(namespace)).join(name)).await?.unwrap_or_default();
    Ok(serde_json::from_value(at(&map, &["data"]).clone()).unwrap_or_default())
}

async fn environment(
    client: &KubeClient,
    namespace: &str,
    container: &Value,
) -> Result<BTreeMap<String, String>, KubeError> {
    let mut all = BTreeMap::new();
    for source in items_at(container, &["envFrom"]) {
        if let Some(name) = text_at(source, &["configMapRef", "name"]) {
            let prefix = text_at(source, &["prefix"]).unwrap_or_default();
            all.extend(
                data(client, namespace, name).await?.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)),
            );
        }
    }
    for entry in items_at(container, &["env"]) {
        let from = |field| text_at(entry, &["valueFrom", "configMapKeyRef", field]);
        let value = match from("name").zip(from("key")) {
            Some((name, key)) => data(client, namespace, name).await?.remove(key),
            None => text_at(entry, &["value"]).map(Into::into),
        };
        all.extend(text_at(entry, &["name"]).map(Into::into).zip(value));
    }
    let mut words = words(container).peekable();
    while let Some(word) = words.next() {
        if let Some(flag) = word.strip_prefix("--") {
            let (name, value) = flag
                .split_once('=')
                .unwrap_or_else(|| (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true")));
            let [variable, _] = variables(name);
            all.insert(variable, value.into());
        }
    }
    Ok(all)
}

/// The volume that holds `path`, and the rest of the path.
fn volume_at<'a>(pod: &'a Value, container: &Value, path: &'a str) -> Option<(&'a Value, &'a str)> {
    items_at(container, &["volumeMounts"]).iter().find_map(|mount| {
        let rest = path.strip_prefix(text_at(mount, &["mountPath"])?)?.trim_start_matches('/');
        Some((items_at(pod, &["volumes"]).iter().find(|volume| volume.get("name") == mount.get("name"))?, rest))
    })
}

/// The provider comes first. One that is scaled to zero still has its settings.
pub(crate) async fn find(client: &KubeClient) -> Result<Vec<Program>, KubeError> {
    let mut programs = Vec::new();
    for kind in [Kind::StatefulSet, Kind::Deployment] {
        for workload in client.list_all(&ResourceType::from(kind).of(None), "!akash.network/manifest-service").await? {
            let (pod, namespace) = (at(&workload, &["spec", "template", "spec"]), metadata(&workload, "namespace"));
            let Some((role, container)) =
                items_at(pod, &["containers"]).iter().find_map(|it| Some((role(&workload, it)?, it)))
            else {
                continue;
            };
            let variables = environment(client, &namespace, container).await?;
            let mounted = |variable: &str| volume_at(pod, container, variables.get(variable)?);
            let script = mounted("AKASH_BID_PRICE_SCRIPT_PATH")
                .and_then(|(volume, key)| Some((text_at(volume, &["configMap", "name"])?, key)));
            let price_script = match script {
                Some((name, key)) => data(client, &namespace, name).await?.remove(key),
                None => None,
            };
            programs.push(Program {
                role,
                place: format!("-n {namespace} {}/{}", kind.as_str().to_lowercase(), metadata(&workload, "name")),
                is_running: number_at(&workload, &["spec", "replicas"]) > 0
                    || has_pods(client, &namespace, &workload).await?,
                key_secret: mounted("AKASH_BOOT_KEYS")
                    .and_then(|(volume, _)| text_at(volume, &["secret", "secretName"]))
                    .map(Into::into),
                price_script,
                variables,
            });
        }
    }
    programs.sort_by_key(|program| program.role);
    Ok(programs)
}

/// A pod that is stopping still works, and no status counts it.
async fn has_pods(client: &KubeClient, namespace: &str, workload: &Value) -> Result<bool, KubeError> {
    let labels = at(workload, &["spec", "selector", "matchLabels"]).as_object().into_iter().flatten();
    let selector: Vec<String> =
        labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
    let pods = client.list_all(&ResourceType::from(Kind::Pod).of(Some(namespace)), &selector.join(",")).await?;
    Ok(!selector.is_empty() && pods.iter().any(|pod| !crate::observed::pod::Pod::read(pod).has_ended))
}
