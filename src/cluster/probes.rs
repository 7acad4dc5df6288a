//! What is asked of the API server only when an operator wants to know.

use std::time::Duration;

use super::{
    Cluster,
    client::{KubeError, Path, ResourceType},
};
use crate::{
    base::json::{items_at, text_at},
    capacity::usage::MeasuredUsage,
};

/// A metrics server that is down must not hold up the other figures.
const USAGE_DEADLINE: Duration = Duration::from_secs(5);

impl Cluster {
    /// `None` if the metrics API is missing or does not answer.
    pub async fn usage(&self) -> Option<MeasuredUsage> {
        let [nodes, pods] = [ResourceType::NODE_METRICS, ResourceType::POD_METRICS].map(|resource| resource.of(None));
        let both = async {
            tokio::try_join!(
                self.client.list(&nodes, ""),
                self.client.list(&pods, "labelSelector=akash.network%3Dtrue")
            )
        };
        let ((nodes, _), (pods, _)) = tokio::time::timeout(USAGE_DEADLINE, both).await.ok()?.ok()?;
        Some(MeasuredUsage::read(&nodes, &pods))
    }

    /// Whether pods can be resized in place, as they can from Kubernetes 1.33.
    pub async fn can_resize(&self) -> Result<bool, KubeError> {
        let served = self.client.get(&Path::discovery("v1")).await?.unwrap_or_default();
        Ok(items_at(&served, &["resources"]).iter().any(|resource| text_at(resource, &["name"]) == Some("pods/resize")))
    }
}
