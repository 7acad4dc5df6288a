//! Runs a plan's operations, each as soon as those before it have succeeded. It decides nothing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};

use super::{
    Cluster,
    client::{KubeError, Path, ResourceType},
    index::Origin,
    source::Source,
};
use crate::{
    base::json::{at, metadata},
    builder::{Object, object::Kind},
    observed::node::Node,
    plan::{
        operation::{Action, Existing, Graph, Subject},
        ranks,
    },
};

/// Of one lease, so that a large one leaves room for the others.
const PARALLEL_OPERATIONS: usize = 8;

/// An operation that was tried.
pub(crate) struct Attempt<'a> {
    pub action: &'a Action,
    pub took: Duration,
    pub error: Option<KubeError>,
}

impl Cluster {
    /// Goes as far as the graph allows: a wait, a recreate or an error holds back only what comes after it.
    pub async fn execute<'a>(&self, namespace: &str, graph: &'a Graph) -> Vec<Attempt<'a>> {
        let mut waiting: Vec<_> = graph.0.iter().enumerate().collect();
        let (mut done, mut running, mut attempts) =
            (std::collections::HashSet::new(), FuturesUnordered::new(), Vec::new());
        loop {
            let ready = waiting.extract_if(.., |(_, operation)| operation.after.iter().all(|step| done.contains(step)));
            for (step, operation) in ready.take(PARALLEL_OPERATIONS - running.len()) {
                running.push(async move {
                    let start = Instant::now();
                    (step, &operation.action, self.perform(namespace, &operation.action).await, start.elapsed())
                });
            }
            let Some((step, action, result, took)) = running.next().await else { return attempts };
            match result {
                Ok(Progress::Waiting) => continue,
                Ok(Progress::Done) => drop(done.insert(step)),
                Ok(Progress::Begun) | Err(_) => {}
            }
            attempts.push(Attempt { action, took, error: result.err() });
        }
    }

    async fn perform(&self, namespace: &str, action: &Action) -> Result<Progress, KubeError> {
        match action {
            Action::Create(object) | Action::Update(object) => {
                self.write(namespace, object, action.is_plain_create()).await.map(|()| Progress::Done)
            }
            Action::Delete(existing) => self.remove(namespace, existing).await.map(|()| Progress::Done),
            Action::Patch(existing, fields) => {
                let (source, path) = self.locate(namespace, existing);
                let fields: Vec<_> = fields.iter().map(|(pointer, value)| (*pointer, value)).collect();
                self.index.put(source, &self.client.patch_if_uid(&path, &existing.uid, &fields).await?, Origin::Read);
                Ok(Progress::Done)
            }
            Action::TakeOver(existing) => {
                // An empty patch reads it, with the managed fields that the index drops.
                let (_, path) = self.locate(namespace, existing);
                let live = self.client.patch_if_uid(&path, &existing.uid, &[]).await?;
                let fields = [("/metadata/managedFields", &crate::cluster::ownership::taken_over(&live))];
                self.client
                    .patch_if_version(&path, &metadata(&live, "resourceVersion"), &fields)
                    .await
                    .map(|_| Progress::Done)
            }
            Action::Rank(pod, rank) => {
                self.patch_pod(namespace, pod, None, json!({"metadata": {"annotations": ranks::annotations(*rank)}}))
                    .await
            }
            Action::Resize(pod, container, requests) => {
                self.patch_pod(namespace, pod, Some("resize"), requests.patch(container)).await
            }
            Action::Recreate(existing) => self.remove(namespace, existing).await.map(|()| Progress::Begun),
            Action::AwaitPresence(..)
            | Action::AwaitReadiness(..)
            | Action::AwaitAbsence(..)
            | Action::AwaitStep { .. } => Ok(Progress::Waiting),
            // The status write that follows every plan records it.
            Action::MarkRevision(..) => Ok(Progress::Done),
        }
    }

    async fn patch_pod(
        &self,
        namespace: &str,
        pod: &Existing,
        subresource: Option<&str>,
        patch: Value,
    ) -> Result<Progress, KubeError> {
        let path = subresource
            .into_iter()
            .fold(self.collection(namespace, Kind::Pod).join(&pod.name), |path, part| path.join(part));
        self.client
            .strategic_merge_patch(&path, &pod.uid, patch)
            .await?
            .inspect(|pod| self.index.put(Source::Objects(Kind::Pod), pod, Origin::Read));
        Ok(Progress::Done)
    }

    /// Makes an existing claim another lease's, in one write.
    pub async fn reassign(&self, claim: &Object) -> Result<(), KubeError> {
        let path = self.collection("", claim.kind).join(&claim.name);
        // With none, the lease's own plan makes it.
        let Some(live) = self.client.get(&path).await? else { return Ok(()) };
        let fields =
            [("/spec", at(&claim.body, &["spec"])), ("/metadata/labels", at(&claim.body, &["metadata", "labels"]))];
        self.index.put(
            Source::Objects(claim.kind),
            &self.client.patch_if_version(&path, &metadata(&live, "resourceVersion"), &fields).await?,
            Origin::Read,
        );
        Ok(())
    }

    pub async fn label_node(&self, node: &Node, labels: &BTreeMap<String, String>) -> Result<(), KubeError> {
        let labelled = self
            .client
            .strategic_merge_patch(
                &ResourceType::NODE.of(None).join(&node.name),
                &node.uid,
                json!({"metadata": {"labels": labels}}),
            )
            .await?;
        labelled.inspect(|node| self.index.put(Source::Nodes, node, Origin::Read));
        Ok(())
    }

    fn collection(&self, namespace: &str, kind: Kind) -> Path {
        let scope = if kind.is_akash_resource() { &self.manifest_namespace } else { namespace };
        ResourceType::from(kind).of((kind != Kind::Namespace).then_some(scope))
    }

    async fn write(&self, namespace: &str, object: &Object, is_plain: bool) -> Result<(), KubeError> {
        let collection = self.collection(namespace, object.kind);
        let written = if is_plain {
            self.client.create(&collection, &object.body).await?
        } else {
            self.client.apply(&collection.join(&object.name), &object.body).await?
        };
        self.index.put(Source::Objects(object.kind), &written, Origin::Write);
        Ok(())
    }

    fn locate(&self, namespace: &str, Existing { subject, name, .. }: &Existing) -> (Source, Path) {
        let records = Some(&*self.manifest_namespace);
        let (source, collection) = match *subject {
            Subject::Object(kind) => (Source::Objects(kind), self.collection(namespace, kind)),
            Subject::Revision => (Source::Objects(Kind::Secret), ResourceType::from(Kind::Secret).of(records)),
            Subject::Tenancy => (Source::Tenancies, ResourceType::TENANCY.of(records)),
        };
        (source, collection.join(name))
    }

    async fn remove(&self, namespace: &str, existing: &Existing) -> Result<(), KubeError> {
        let (Existing { subject, name, uid }, (source, path)) = (existing, self.locate(namespace, existing));
        self.client.delete(&path, uid, subject.outlives_its_pods()).await?;
        self.index.mark_deleted(namespace, source, name, uid);
        Ok(())
    }
}

enum Progress {
    Done,
    /// The request went through, and its effect takes time.
    Begun,
    Waiting,
}
