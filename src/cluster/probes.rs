//! What is asked of the API server now and then, and not watched.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{
    client::{KubeClient, KubeError, ResourceType},
    handle::Cluster,
    reply::{self, Page},
    transport::ApiRequest,
};
use crate::usage::sample::Sample;

/// How long to wait for the metrics server. One that is down must not hold up the other figures.
const USAGE_DEADLINE: Duration = Duration::from_secs(5);

/// Why the metrics API has not said what is in use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UsageError {
    #[error("the cluster has no metrics API; install metrics-server")]
    Missing,
    #[error("the metrics API gave no answer within {USAGE_DEADLINE:?}")]
    TimedOut,
    #[error("the metrics API cannot be read: {0}")]
    Api(#[source] KubeError),
}

impl From<KubeError> for UsageError {
    fn from(error: KubeError) -> Self {
        if error.code() == Some(404) { Self::Missing } else { Self::Api(error) }
    }
}

impl KubeClient {
    /// Reads what the nodes really use, in one request.
    pub async fn usage_of_nodes(&self) -> Result<Sample, UsageError> {
        let mut sample = Sample::default();
        for node in self.metrics(ResourceType::NODE_METRICS, "").await? {
            sample.add_node(node);
        }
        Ok(sample)
    }

    /// Reads what the nodes and leases' pods really use, in two requests.
    pub async fn usage(&self) -> Result<Sample, UsageError> {
        let mut sample = self.usage_of_nodes().await?;
        for pod in self.metrics(ResourceType::POD_METRICS, "labelSelector=akash.network%3Dtrue").await? {
            sample.add_pod(pod);
        }
        Ok(sample)
    }

    /// Lists metrics in one request. Each is decoded as it is read, since a tree of all of them would be large.
    async fn metrics<T: DeserializeOwned>(&self, resource: ResourceType, query: &str) -> Result<Vec<T>, UsageError> {
        let collection = resource.collection(None);
        let answer = timeout(USAGE_DEADLINE, self.transport.send(&ApiRequest::get(&collection, query))).await;
        let page: Page<T> = reply::parse(&answer.map_err(|_| UsageError::TimedOut)??)?;
        Ok(page.items.unwrap_or_default())
    }
}

impl Cluster {
    /// Whether pods can be resized in place, as they can from Kubernetes 1.33.
    pub async fn can_resize(&self) -> Result<bool, KubeError> {
        self.client.serves("v1", "pods/resize").await
    }
}
