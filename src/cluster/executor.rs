//! Runs a plan's operations, each as soon as those before it have succeeded. It decides nothing.
//!
//! Each write to an object that exists names the version that it replaces. A request can be held up on its way for
//! longer than a term lasts, and must then fail rather than undo what the next leader has written.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};

use super::{
    client::{ApiPath, KubeError, ResourceType},
    handle::Cluster,
    index::Origin,
    ownership,
    source::WatchSource,
};
use crate::{
    base::{
        identity::ObjectIdentity,
        json::{at, put},
    },
    builder::{Object, object::Kind},
    lease::LeaseNamespace,
    plan::{
        operation::{Action, CreateMethod, Existing, Graph, PatchedField, Propagation, Subject},
        ranks,
    },
};

/// The most operations of one lease that run at once, so that a large lease leaves room for the others.
const MAX_PARALLEL_OPERATIONS: usize = 8;

/// How often a write is sent while others, such as a workload's controller, keep changing its object.
const MAX_CONFLICTS: u32 = 5;
/// A resource version that no object of a lease has. Server-side apply then makes a new object, and changes none.
const NO_OBJECT_YET: &str = "1";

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
            Action::ForceDelete(pod) => {
                self.send_delete(namespace, pod, json!({"gracePeriodSeconds": 0})).await?;
                self.index.mark_deleted_within(namespace, &pod.name, &pod.uid, 0);
            }
            Action::DeleteWithin { pod, seconds } => {
                self.send_delete(namespace, pod, json!({"gracePeriodSeconds": seconds})).await?;
                self.index.mark_deleted_within(namespace, &pod.name, &pod.uid, *seconds);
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
            | Action::AwaitWatch { .. }
            | Action::AwaitNode(_)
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
        let source = WatchSource::Objects(object.kind);
        let path = self.collection(namespace, object.kind).join(&object.name);
        let mut body = object.body.clone();
        let mut version = self.known_version(namespace, source, &object.name);
        let mut conflicts = 0;
        let written = loop {
            put(&mut body, &["metadata", "resourceVersion"], version.as_deref().unwrap_or(NO_OBJECT_YET));
            match self.client.apply(&path, &body).await {
                Err(error) if error.code() == Some(409) && conflicts < MAX_CONFLICTS => conflicts += 1,
                reply => break reply?,
            }
            version = self.client.read_by_patch(&path).await?.as_ref().map(resource_version);
        };
        self.index.put(source, &written, Origin::Write);
        Ok(())
    }

    async fn delete_object(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        propagation: Propagation,
    ) -> Result<(), KubeError> {
        let (source, _) = self.locate(namespace, target);
        let policy = if propagation == Propagation::Foreground { "Foreground" } else { "Background" };
        self.send_delete(namespace, target, json!({"propagationPolicy": policy})).await?;
        self.index.mark_deleted(namespace, source, &target.name, &target.uid);
        Ok(())
    }

    /// Deletes `target` with these `DeleteOptions`, unless it is gone.
    async fn send_delete(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        options: Value,
    ) -> Result<(), KubeError> {
        let (_, path) = &self.locate(namespace, target);
        let delete = |version: String| {
            let mut options = options.clone();
            put(&mut options, &["preconditions"], json!({"uid": target.uid, "resourceVersion": version}));
            async move { self.client.try_delete(path, &options).await }
        };
        self.at_current_version(namespace, target, delete).await.map(drop)
    }

    async fn patch_fields(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        fields: &[PatchedField],
    ) -> Result<(), KubeError> {
        let (source, path) = &self.locate(namespace, target);
        // A uid cannot be changed, so this makes the patch fail on a successor of the same name.
        let uid = json!(target.uid);
        let fields = fields.iter().map(|field| (field.pointer, &field.value)).chain([("/metadata/uid", &uid)]);
        let fields = &fields.collect::<Vec<_>>();
        let patch = |version: String| async move { self.client.patch_if_version(path, &version, fields).await };
        if let Some(patched) = self.at_current_version(namespace, target, patch).await? {
            self.index.put(*source, &patched, Origin::Read);
        }
        Ok(())
    }

    /// Makes us the manager of the fields that the Go provider has set on `target`.
    async fn take_over_fields(&self, namespace: &LeaseNamespace, target: &Existing) -> Result<(), KubeError> {
        let (source, path) = self.locate(namespace, target);
        let Some(live) = self.read_existing(&path, target).await? else { return Ok(()) };
        let fields = [("/metadata/managedFields", &ownership::taken_over(&live))];
        let patched = self.client.patch_if_version(&path, &resource_version(&live), &fields).await?;
        self.index.put(source, &patched, Origin::Read);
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
        let (source, mut path) = self.locate(namespace, pod);
        if let Some(subresource) = subresource {
            path = path.join(subresource);
        }
        let send = |version: String| {
            let mut patch = patch.clone();
            put(&mut patch, &["metadata", "resourceVersion"], version);
            self.client.strategic_merge_patch(&path, &pod.uid, patch)
        };
        if let Some(Some(patched)) = self.at_current_version(namespace, pod, send).await? {
            self.index.put(source, &patched, Origin::Read);
        }
        Ok(())
    }

    /// Sends `write` with the resource version that `target` has, and again if that has moved on. Gives `None` if
    /// `target` is gone.
    ///
    /// Each version is learned before its write passes the fence, so it is never one that a later leader has written.
    async fn at_current_version<T, Write>(
        &self,
        namespace: &LeaseNamespace,
        target: &Existing,
        write: impl Fn(String) -> Write,
    ) -> Result<Option<T>, KubeError>
    where
        Write: Future<Output = Result<T, KubeError>>,
    {
        let (source, path) = self.locate(namespace, target);
        let mut known = self.known_version(namespace, source, &target.name);
        let mut conflicts = 0;
        loop {
            let version = match known.take() {
                Some(version) => version,
                None => match self.read_existing(&path, target).await? {
                    Some(live) => resource_version(&live),
                    None => return Ok(None),
                },
            };
            match write(version).await {
                Err(error) if error.code() == Some(409) && conflicts < MAX_CONFLICTS => conflicts += 1,
                Err(error) if error.code() == Some(404) => return Ok(None),
                reply => return reply.map(Some),
            }
        }
    }

    /// Reads `target` from the API server, unless it is gone or another object has its name.
    async fn read_existing(&self, path: &ApiPath, target: &Existing) -> Result<Option<Value>, KubeError> {
        Ok(self.client.read_by_patch(path).await?.filter(|live| ObjectIdentity::read(live).uid == target.uid))
    }

    /// The resource version at which the index has one of the lease's objects or records.
    fn known_version(&self, namespace: &LeaseNamespace, source: WatchSource, name: &str) -> Option<String> {
        // An object is in the lease's namespace, with the records, or in none.
        let places = [namespace.as_str(), &self.manifest_namespace, ""];
        places.into_iter().find_map(|place| self.index.version_of(source, place, name)).map(|number| number.to_string())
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

fn resource_version(object: &Value) -> String {
    ObjectIdentity::read(object).resource_version
}

#[cfg(test)]
mod tests;
