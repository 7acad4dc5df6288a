//! The handle by which the rest of the daemon reads and writes the cluster.

use std::sync::Arc;

use super::{client::KubeClient, index::Index};

/// The Kubernetes client, and the index that its writes update.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: KubeClient,
    pub index: Arc<Index>,
    /// The namespace that holds the daemon's records.
    pub manifest_namespace: Arc<str>,
}

impl Cluster {
    /// The same cluster and index, reached through `client`.
    #[must_use]
    pub fn through(&self, client: KubeClient) -> Self {
        Self { client, ..self.clone() }
    }
}
