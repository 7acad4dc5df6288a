//! The daemon that is installed in the cluster: its account, its settings and its mounted files.

use data_encoding::BASE64;

use super::objects;
use crate::{
    base::json::text_at,
    builder::object::Kind,
    cluster::{
        client::{KubeClient, KubeError, ResourceType},
        pods::DAEMON_LABEL,
    },
    observed::pod_setup::PodSetup,
};

/// The key of the settings file in the chart's ConfigMap.
const SETTINGS_KEY: &str = "settings.yaml";

/// A daemon that runs in the cluster.
pub(crate) struct Installation {
    pub namespace: String,
    pub service_account: String,
    /// The text of its settings file, if it has the chart's.
    pub settings: Option<String>,
    pod: PodSetup,
}

impl Installation {
    /// Looks for the daemon's Deployment in every namespace.
    pub async fn find(client: &KubeClient) -> Result<Option<Self>, KubeError> {
        let deployments = client.list_all(&ResourceType::from(Kind::Deployment).collection(None), DAEMON_LABEL).await?;
        let Some(deployment) = deployments.first() else { return Ok(None) };
        let namespace = objects::metadata_of(deployment).namespace.unwrap_or_default();
        let pod = objects::pod_setup_of(deployment);

        let mut settings = None;
        let config_maps = pod.volumes.iter().flatten().filter_map(|volume| volume.config_map.as_ref());
        for source in config_maps.filter(|source| !source.name.is_empty()) {
            let found = client.get(&ResourceType::CONFIG_MAP.collection(Some(&namespace)).join(&source.name)).await?;
            if settings.is_none() {
                settings = found.and_then(|config_map| objects::config_map_entry(&config_map, SETTINGS_KEY));
            }
        }
        let service_account = pod.service_account_name.clone().unwrap_or_else(|| "default".into());
        Ok(Some(Self { namespace, service_account, settings, pod }))
    }

    /// The name of the Secret that the daemon has its file at `path` from, and the file's key in it.
    pub(super) fn secret_at<'a>(&'a self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let (volume, key) = self.pod.containers.iter().find_map(|container| self.pod.volume_at(container, path))?;
        Some((volume.secret.as_ref()?.secret_name.as_deref()?, key))
    }

    /// Reads one entry of a Secret in the daemon's namespace.
    pub(super) async fn read_secret(
        &self,
        client: &KubeClient,
        name: &str,
        key: &str,
    ) -> Result<Option<Vec<u8>>, KubeError> {
        let path = ResourceType::from(Kind::Secret).collection(Some(&self.namespace)).join(name);
        let secret = client.get(&path).await?.unwrap_or_default();
        Ok(text_at(&secret, &["data", key]).and_then(|encoded| BASE64.decode(encoded.as_bytes()).ok()))
    }
}
