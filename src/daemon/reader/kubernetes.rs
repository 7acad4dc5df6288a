//! The reads that go to the API server, because the index does not keep what they ask for.

use futures::Stream;
use serde_json::Value;

use super::Reader;
use crate::{
    cluster::client::{ApiPath, KubeError},
    lease::LeaseNamespace,
    observed::event::Event,
};

impl Reader {
    /// The Events in a lease's namespace, oldest first.
    pub async fn events(&self, namespace: &LeaseNamespace) -> Result<Vec<Event>, KubeError> {
        self.cluster.events(namespace).await
    }

    /// The Events in a lease's namespace as one batch, and then a batch with each new one.
    pub fn follow_events(
        &self,
        namespace: &LeaseNamespace,
    ) -> impl Stream<Item = Result<Vec<Event>, KubeError>> + use<> {
        self.cluster.follow_events(namespace)
    }

    /// The API server's answer to `/version`.
    pub async fn kubernetes_version(&self) -> Result<Option<Value>, KubeError> {
        self.cluster.client.get(&ApiPath::version()).await
    }

    /// The report of Akash's inventory operator, if there is one.
    pub async fn reported_inventory(&self) -> Result<Option<Value>, KubeError> {
        self.cluster.client.get(&ApiPath::inventory_operator()).await
    }

    /// The public keys of service account tokens, as a JSON Web Key Set.
    pub async fn signing_keys(&self) -> Result<Option<Value>, KubeError> {
        self.cluster.client.get(&ApiPath::signing_keys()).await
    }
}
