//! The writes that concern a node: its labels, its maintenance, and the eviction of its pods.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    client::{ApiPath, KubeError, ResourceType},
    handle::Cluster,
    index::Origin,
    source::WatchSource,
};
use crate::{
    base::json::put,
    builder::object::Kind,
    drain::command::NodeChange,
    lease::LeaseNamespace,
    observed::{node::Node, pod::Pod},
};

impl Cluster {
    /// Sets `labels` on a node, and leaves its other labels as they are.
    pub async fn label_node(&self, node: &Node, labels: &BTreeMap<String, String>) -> Result<(), KubeError> {
        let path = ResourceType::NODE.collection(None).join(&node.name);
        let patch = json!({"metadata": {"labels": labels}});
        if let Some(labelled) = self.client.strategic_merge_patch(&path, &node.uid, patch).await? {
            self.index.put(WatchSource::Nodes, &labelled, Origin::Read);
        }
        Ok(())
    }

    /// Makes a change that was decided for the node at this resource version, and gives its new version. Fails with 409 if
    /// the node has changed since.
    pub async fn change_node(&self, name: &str, version: u64, change: &NodeChange) -> Result<u64, KubeError> {
        let mut patch = change.patch();
        put(&mut patch, &["metadata", "resourceVersion"], version.to_string());
        let changed = self.client.merge_patch(&ResourceType::NODE.collection(None).join(name), &patch).await?;
        self.index.put(WatchSource::Nodes, &changed, Origin::Read);
        Ok(self.index.version_of_node(name).unwrap_or(version))
    }

    /// Evicts a lease's pod. Returns false if a disruption budget forbids that now, or if the pod is gone.
    pub async fn evict(&self, namespace: &LeaseNamespace, pod: &Pod) -> Result<bool, KubeError> {
        let pods = ResourceType::from(Kind::Pod).collection(Some(namespace));
        // A budget's refusal asks for a pause, which must not hold up the creation of pods.
        let path = ApiPath { plural: "evictions", ..pods.join(&pod.name).join("eviction") };
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        match self.client.create(&path, &eviction).await {
            Err(error) if matches!(error.code(), Some(404 | 409 | 429)) => Ok(false),
            Err(error) => Err(error),
            Ok(_) => {
                self.index.mark_deleted(namespace, WatchSource::Objects(Kind::Pod), &pod.name, &pod.uid);
                Ok(true)
            }
        }
    }
}
