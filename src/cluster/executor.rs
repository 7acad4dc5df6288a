//! Runs a plan's operations, each as soon as those before it have succeeded. It decides nothing.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::{ApiPath, KubeError, ResourceType},
    handle::Cluster,
    index::Origin,
    ownership,
    source::WatchSource,
};
use crate::{
    base::json::at,
    builder::{Object, object::Kind},
    lease::LeaseNamespace,
    observed::node::Node,
    plan::{
        operation::{Action, CreateMethod, Existing, Graph, PatchedField, Propagation, Subject},
        ranks,
    },
};

/// The most operations of one lease that run at once, so that a large lease leaves room for the others.
const MAX_PARALLEL_OPERATIONS: usize = 8;

/// An operation that was tried.
pub(crate) struct Attempt<'a> {
    pub action: &'a Action,
    pub took: Duration,
    pub error: Option<KubeError>,
}

/// How far an operation has got.
enum Progress {
    /// What comes after it may run.
    Done,
    /// The request went through, and its effect takes time.
    Begun,
    /// It is a wait, for which nothing is sent.
    Waiting,
}

impl Cluster {
    /// Runs the operations of the lease in `namespace`, and gives those that were tried. It goes as far as the graph
    /// allows: a wait, a recreate or an error holds back only what comes after it.
    pub async fn execute<'a>(&self, namespace: &LeaseNamespace, graph: &'a Graph) -> Vec<Attempt<'a>> {
        let mut not_started: Vec<_> = graph.operations().iter().enumerate().collect();
        let mut running = FuturesUnordered::new();
        let mut done = HashSet::new();
        let mut attempts = Vec::new();
        loop {
            let ready = not_started.extract_if(.., |(_, operation)| operation.after.iter().all(|id| done.contains(id)));
            for (id, operation) in ready.take(MAX_PARALLEL_OPERATIONS - running.len()) {
                running.push(async move {
                    let started_at = Instant::now();
                    let result = self.perform(namespace, &operation.action).await;
                    (id, &operation.action, result, started_at.elapsed())
                });
            }
            let Some((id, action, result, took)) = running.next().await else { return attempts };
            match result {
                Ok(Progress::Waiting) => continue,
                Ok(Progress::Done) => {
                    done.insert(id);
                }
                Ok(Progress::Begun) | Err(_) => {}
            }
            attempts.push(Attempt { action, took, error: result.err() });
        }
    }

    /// Sends the request that `action` stands for, if there is one.
    async fn perform(&self, namespace: &LeaseNamespace, action: &Action) -> Result<Progress, KubeError> {
        match action {
            Action::Create { object, method: CreateMethod::Plain } => self.create_object(namespace, object).await?,
            Action::Create { object, method: CreateMethod::ServerSideApply } | Action::Update(object) => {
                self.apply_object(namespace, object).await?;
            }
            Action::Delete { target, propagation } => self.delete_object(namespace, target, *propagation).await?,
            Action::Recreate { target, propagation } => {
                self.delete_object(namespace, target, *propagation).await?;
                return Ok(Progress::Begun);
            }
            Action::Patch { target, fields } => self.patch_fields(namespace, target, fields).await?,
            Action::TakeOver(target) => self.take_over_fields(namespace, target).await?,
            Action::Rank { pod, rank } => {
                let patch = json!({"metadata": {"annotations": ranks::annotations(*rank)}});
                self.patch_pod(namespace, pod, None, patch).await?;
            }
            Action::Resize { pod, container, requests } => {
                self.patch_pod(namespace, pod, Some("resize"), requests.patch(container)).await?;
            }
            Action::AwaitPresence { .. }
            | Action::AwaitReadiness { .. }
            | Action::AwaitAbsence { .. }
            | Action::AwaitStep { .. } => return Ok(Progress::Waiting),
            // The status write that follows every plan records it.
            Action::MarkRevision { .. } => {}
        }
        Ok(Progress::Done)
    }

    async fn create_object(&self, namespace: &LeaseNamespace, object: &Object) -> Result<(), KubeError> {
        let written = self.client.create(&self.collection(namespace, object.kind), &object.body).await?;
        self.index.put(WatchSource::Objects(object.kind), &written, Origin::Write);
        Ok(())
    }

    async fn apply_object(&self, namespace: &LeaseNamespace, object: &Object) -> Result<(), KubeError> {
        let path = self.collection(namespace, object.kind).join(&object.name);
        let written = self.client.apply(&path, &object.body).await?;
        self.index.put(WatchSource::Objects(object.kind), &written, Origin::Write);
        Ok(())
    }

    async fn delete_object(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        propagation: Propagation,
    ) -> Result<(), KubeError> {
        let (source, path) = self.locate(namespace, target);
        self.client.delete(&path, &target.uid, propagation == Propagation::Foreground).await?;
        self.index.mark_deleted(namespace, source, &target.name, &target.uid);
        Ok(())
    }

    async fn patch_fields(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        fields: &[PatchedField],
    ) -> Result<(), KubeError> {
        let (source, path) = self.locate(namespace, target);
        let fields: Vec<_> = fields.iter().map(|field| (field.pointer, &field.value)).collect();
        let patched = self.client.patch_if_uid(&path, &target.uid, &fields).await?;
        self.index.put(source, &patched, Origin::Read);
        Ok(())
    }

    /// Makes us the manager of the fields that the Go provider has set on `target`.
    async fn take_over_fields(&self, namespace: &LeaseNamespace, target: &Existing) -> Result<(), KubeError> {
        let (_, path) = self.locate(namespace, target);
        // An empty patch reads it, with the managed fields that the index drops.
        let live = self.client.patch_if_uid(&path, &target.uid, &[]).await?;
        let fields = [("/metadata/managedFields", &ownership::taken_over(&live))];
        self.client.patch_if_version(&path, &resource_version(&live), &fields).await?;
        Ok(())
    }

    /// Sends a strategic merge patch to a pod, or to one of its subresources.
    async fn patch_pod(
        &self,
        namespace: &LeaseNamespace,
        pod: &Existing,
        subresource: Option<&str>,
        patch: Value,
    ) -> Result<(), KubeError> {
        let mut path = self.collection(namespace, Kind::Pod).join(&pod.name);
        if let Some(subresource) = subresource {
            path = path.join(subresource);
        }
        if let Some(patched) = self.client.strategic_merge_patch(&path, &pod.uid, patch).await? {
            self.index.put(WatchSource::Objects(Kind::Pod), &patched, Origin::Read);
        }
        Ok(())
    }

    /// Makes an existing claim another lease's, in one write.
    pub async fn reassign(&self, claim: &Object) -> Result<(), KubeError> {
        let path = ResourceType::from(claim.kind).collection(Some(&self.manifest_namespace)).join(&claim.name);
        // With none, the lease's own plan makes it.
        let Some(live) = self.client.get(&path).await? else { return Ok(()) };
        let fields =
            [("/spec", at(&claim.body, &["spec"])), ("/metadata/labels", at(&claim.body, &["metadata", "labels"]))];
        let patched = self.client.patch_if_version(&path, &resource_version(&live), &fields).await?;
        self.index.put(WatchSource::Objects(claim.kind), &patched, Origin::Read);
        Ok(())
    }

    /// Sets `labels` on a node, and leaves its other labels as they are.
    pub async fn label_node(&self, node: &Node, labels: &BTreeMap<String, String>) -> Result<(), KubeError> {
        let path = ResourceType::NODE.collection(None).join(&node.name);
        let patch = json!({"metadata": {"labels": labels}});
        if let Some(labelled) = self.client.strategic_merge_patch(&path, &node.uid, patch).await? {
            self.index.put(WatchSource::Nodes, &labelled, Origin::Read);
        }
        Ok(())
    }

    /// The path of the objects of `kind` that belong to the lease in `namespace`.
    fn collection(&self, namespace: &LeaseNamespace, kind: Kind) -> ApiPath {
        let scope = if kind == Kind::Namespace {
            None
        } else if kind.is_akash_resource() {
            Some(&*self.manifest_namespace)
        } else {
            Some(namespace.as_str())
        };
        ResourceType::from(kind).collection(scope)
    }

    /// The watch that sees an object, and the object's path.
    fn locate(&self, namespace: &LeaseNamespace, Existing { subject, name, .. }: &Existing) -> (WatchSource, ApiPath) {
        let records = Some(&*self.manifest_namespace);
        let (source, collection) = match *subject {
            Subject::Object(kind) => (WatchSource::Objects(kind), self.collection(namespace, kind)),
            Subject::Revision => {
                (WatchSource::Objects(Kind::Secret), ResourceType::from(Kind::Secret).collection(records))
            }
            Subject::Tenancy => (WatchSource::Tenancies, ResourceType::TENANCY.collection(records)),
        };
        (source, collection.join(name))
    }
}

/// The `metadata.resourceVersion` of an object that the API server has sent, which is empty if it has none.
fn resource_version(object: &Value) -> String {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: VersionMetadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VersionMetadata {
        resource_version: String,
    }
    WithMetadata::deserialize(object).map(|object| object.metadata.resource_version).unwrap_or_default()
}
