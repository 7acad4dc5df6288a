//! What is asked of the API server now and then, and not watched.

use std::time::Duration;

use tokio::time::timeout;

use super::{
    client::{KubeError, ResourceType},
    handle::Cluster,
};
use crate::capacity::usage::MeasuredUsage;

/// How long to wait for the metrics server. One that is down must not hold up the other figures.
const USAGE_DEADLINE: Duration = Duration::from_secs(5);

impl Cluster {
    /// Reads what nodes and leases' pods really use. Gives `None` if the metrics API is missing or does not answer.
    pub async fn usage(&self) -> Option<MeasuredUsage> {
        let nodes = ResourceType::NODE_METRICS.collection(None);
        let pods = ResourceType::POD_METRICS.collection(None);
        let both = async {
            tokio::try_join!(
                self.client.list(&nodes, ""),
                self.client.list(&pods, "labelSelector=akash.network%3Dtrue")
            )
        };
        let (nodes, pods) = timeout(USAGE_DEADLINE, both).await.ok()?.ok()?;
        Some(MeasuredUsage::read(&nodes, &pods))
    }

    /// Whether pods can be resized in place, as they can from Kubernetes 1.33.
    pub async fn can_resize(&self) -> Result<bool, KubeError> {
        self.client.serves("v1", "pods/resize").await
    }
}
