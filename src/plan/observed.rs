//! What the cluster holds of one lease, as plain data. It may be a moment behind the cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    pin::template_of,
    pod::Pod,
    record::{NodePort, RevisionState, Spec, Status},
    redaction::Secrets,
    revision::Revision,
};
use crate::{
    builder::{
        labels,
        object::{Key, Kind},
    },
    format,
    json::{at, items_at, metadata, number_at, text_at, time_at},
    lease::LeaseId,
};

/// On each object that the daemon wrote: a digest of what it wrote, which shows when a field was dropped.
pub(crate) const APPLIED_ANNOTATION: &str = "leasehold.dev/applied";

#[derive(Clone, Default)]
pub(crate) struct Observed {
    /// An error is the reason why the `Tenancy` cannot be read.
    pub record: Option<Result<Arc<Record>, String>>,
    /// By the name of their Secret.
    pub revisions: BTreeMap<String, Arc<StoredRevision>>,
    pub objects: BTreeMap<Key, Arc<Live>>,
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// It stays here after it is gone, which a StatefulSet's evicted pod is at once.
    pub last_evicted: Option<Arc<Pod>>,
}

impl Observed {
    pub fn is_empty(&self) -> bool {
        self.record.is_none() && self.revisions.is_empty() && self.objects.is_empty() && self.pods.is_empty()
    }

    pub fn readable_record(&self) -> Option<&Record> {
        self.record.as_ref()?.as_deref().ok()
    }

    /// Why nothing of the lease may be touched: its record cannot be read, or a newer release has stored a revision.
    pub fn unreadable(&self) -> Option<&String> {
        let newer = || self.revisions.values().find(|stored| stored.is_newer)?.content.as_ref().err();
        self.record.as_ref().and_then(|record| record.as_ref().err()).or_else(newer)
    }

    pub fn is_adopted(&self) -> bool {
        self.readable_record().is_some_and(|record| record.spec.adopted.is_some())
    }

    pub fn namespace(&self) -> Option<(&Key, &Live)> {
        self.of_kind(|kind| kind == Kind::Namespace).next()
    }

    /// From the record, or else from the namespace's labels.
    pub fn id(&self) -> Option<LeaseId> {
        let labelled = || labels::read_lease_id(at(&self.namespace()?.1.json(), &["metadata", "labels"]));
        self.readable_record().map(|record| record.spec.lease.clone()).or_else(labelled)
    }

    pub fn of_kind(&self, wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = (&Key, &Live)> {
        self.objects.iter().filter(move |((kind, _), _)| wanted(*kind)).map(|(key, live)| (key, &**live))
    }

    /// The objects of a kind that belong to `service`.
    pub fn of_service(&self, service: &str, wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = (&Key, &Live)> {
        self.of_kind(wanted).filter(move |(_, live)| live.service.as_deref() == Some(service))
    }

    pub fn workload(&self, service: &str) -> Option<&Workload> {
        self.of_service(service, Kind::is_workload).find_map(|(_, live)| live.workload.as_ref())
    }

    /// Whether each of these services has a workload with pods, all of which are available.
    pub fn are_serving<'a>(&self, mut services: impl Iterator<Item = &'a String>) -> bool {
        services.all(|name| self.workload(name).is_some_and(|workload| workload.wanted > 0 && workload.is_ready()))
    }

    pub fn pods_of(&self, service: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod).filter(move |pod| pod.service.as_deref() == Some(service))
    }

    pub fn pods_of_job(&self, job: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod).filter(move |pod| pod.job.as_deref() == Some(job))
    }

    /// A revision that the record lists.
    pub fn stored(&self, number: u32) -> Option<&StoredRevision> {
        let entry = self.readable_record()?.spec.revisions.iter().find(|entry| entry.number == number)?;
        self.revisions.get(&entry.secret).map(|stored| &**stored)
    }

    pub fn revision(&self, number: u32) -> Option<&Revision> {
        self.stored(number)?.content.as_ref().ok()
    }

    /// Every revision that can be read, listed or not.
    pub fn all_revisions(&self) -> impl Iterator<Item = &Revision> {
        self.revisions.values().filter_map(|stored| stored.content.as_ref().ok())
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Record {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub spec: Spec,
    pub status: Status,
}

impl Record {
    /// Whether the wanted revision has failed, or has been aborted and is about to.
    pub fn has_failed(&self) -> bool {
        self.is_aborting() || self.status.state_of(self.spec.revision) == RevisionState::Failed
    }

    /// Whether the wanted revision has been aborted and is not yet marked failed.
    pub fn is_aborting(&self) -> bool {
        let wanted = self.spec.revision;
        let is_aborted = self.spec.steering.as_ref().is_some_and(|it| it.revision == wanted && it.aborted);
        is_aborted && self.status.state_of(wanted) == RevisionState::Pending
    }

    pub fn read(tenancy: &Value) -> Result<Self, String> {
        format::check(number_at(tenancy, &["spec", "format"]))?;
        let spec = Spec::deserialize(at(tenancy, &["spec"])).map_err(|error| {
            format!("its spec is damaged ({error}); correct the Tenancy, or delete it and deploy the manifest again")
        })?;
        if metadata(tenancy, "name") != spec.lease.namespace() {
            return Err("its name is not the namespace of the lease in its spec".into());
        }
        let status = Option::deserialize(at(tenancy, &["status"])).map_err(|error| {
            format!("its status is damaged ({error}); correct the Tenancy, or delete it and deploy the manifest again")
        })?;
        Ok(Self {
            uid: metadata(tenancy, "uid"),
            resource_version: metadata(tenancy, "resourceVersion"),
            generation: at(tenancy, &["metadata", "generation"]).as_i64().unwrap_or(0),
            status: status.unwrap_or_else(|| Status::initial(&spec)),
            spec,
        })
    }
}

pub(crate) struct StoredRevision {
    pub uid: String,
    /// By the API server's clock, which also dates the pods.
    pub created: Timestamp,
    pub content: Result<Revision, String>,
    is_newer: bool,
    secrets: OnceLock<Secrets>,
}

impl StoredRevision {
    pub fn read(secret: &Value) -> Self {
        let created = time_at(secret, &["metadata", "creationTimestamp"]).unwrap_or_default();
        let content = Revision::decode(secret);
        let is_newer = content.is_err() && Revision::newer(secret).is_some();
        Self { uid: metadata(secret, "uid"), created, content, is_newer, secrets: OnceLock::new() }
    }

    pub(super) fn secrets(&self) -> &Secrets {
        self.secrets
            .get_or_init(|| self.content.as_ref().map(|revision| Secrets::of(revision.group())).unwrap_or_default())
    }
}

/// One of a lease's objects, other than a pod.
#[derive(Clone, PartialEq)]
pub(crate) struct Live {
    pub uid: String,
    pub created: Timestamp,
    pub deleting: bool,
    /// It has our label. Nothing else is ever pruned.
    pub ours: bool,
    pub service: Option<String>,
    /// It is part of this service's canary, and then has no `service`.
    pub canary_of: Option<String>,
    /// Its [`APPLIED_ANNOTATION`].
    pub applied: Option<String>,
    /// Its labels, annotations and content as JSON text, which takes a tenth of the memory of a tree.
    pub body: Box<str>,
    /// `body` is the API server's own answer to our last write. What differs in it is a webhook's doing,
    /// and writing again would change nothing.
    pub settled: bool,
    pub workload: Option<Workload>,
    pub node_ports: Vec<NodePort>,
    /// Those that a load balancer has given it.
    pub addresses: Vec<String>,
    /// Of a Certificate: whether it is issued, and cert-manager's words.
    pub issued: Option<(bool, Box<str>)>,
    /// Of a Job. The error says how it failed.
    pub ended: Option<Result<(), String>>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Workload {
    /// See [`template_of`].
    pub template: Option<String>,
    /// Its controller has seen its latest spec, so the numbers below are about that.
    pub current: bool,
    pub observed_generation: u32,
    pub ready: u32,
    pub wanted: u32,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
}

impl Workload {
    pub fn is_ready(&self) -> bool {
        self.current && [self.total, self.updated, self.available] == [self.wanted; 3]
    }
}

impl Live {
    pub fn read(kind: Kind, object: &Value) -> Self {
        let label = |key| text_at(object, &["metadata", "labels", key]);
        let service = label(labels::SERVICE).or_else(|| unlabelled_service(kind, object));
        let count = |field| number_at(object, &["status", field]);
        let workload = kind.is_workload().then(|| Workload {
            template: template_of(at(object, &["spec", "template"])),
            current: count("observedGeneration") >= number_at(object, &["metadata", "generation"]),
            wanted: number_at(object, &["spec", "replicas"]),
            observed_generation: count("observedGeneration"),
            ready: count("readyReplicas"),
            total: count("replicas"),
            updated: count("updatedReplicas"),
            available: count("availableReplicas"),
        });
        let node_ports =
            items_at(object, &["spec", "ports"]).iter().map(|port| node_port(&metadata(object, "name"), port));
        let addresses = items_at(object, &["status", "loadBalancer", "ingress"]).iter();
        Self {
            uid: metadata(object, "uid"),
            created: time_at(object, &["metadata", "creationTimestamp"]).unwrap_or_default(),
            deleting: !at(object, &["metadata", "deletionTimestamp"]).is_null(),
            ours: label(labels::MANAGED_BY) == Some(labels::LEASEHOLD),
            service: service.filter(|_| label(labels::CANARY_OF).is_none()).map(Into::into),
            canary_of: label(labels::CANARY_OF).map(Into::into),
            ended: items_at(object, &["status", "conditions"])
                .iter()
                .filter(|_| kind == Kind::Job)
                .find_map(job_outcome),
            applied: text_at(object, &["metadata", "annotations", APPLIED_ANNOTATION]).map(Into::into),
            body: content(object).into(),
            settled: false,
            issued: items_at(object, &["status", "conditions"])
                .iter()
                .find(|c| kind == Kind::Certificate && text_at(c, &["type"]) == Some("Ready"))
                .map(|ready| {
                    (
                        text_at(ready, &["status"]) == Some("True"),
                        text_at(ready, &["message"]).unwrap_or_default().into(),
                    )
                }),
            workload,
            node_ports: node_ports.filter(|port| port.number > 0).collect(),
            addresses: addresses
                .filter_map(|a| text_at(a, &["ip"]).or(text_at(a, &["hostname"])))
                .map(Into::into)
                .collect(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

fn job_outcome(condition: &Value) -> Option<Result<(), String>> {
    match (text_at(condition, &["type"])?, text_at(condition, &["status"])?, text_at(condition, &["reason"])) {
        ("Complete", "True", _) => Some(Ok(())),
        ("Failed", "True", Some("DeadlineExceeded")) => Some(Err("it did not end within its deadline".into())),
        ("Failed", "True", _) => Some(Err("it exited with an error on each try".into())),
        _ => None,
    }
}

/// The Go provider gives these kinds no service label.
fn unlabelled_service(kind: Kind, object: &Value) -> Option<&str> {
    let path: &[&str] = match kind {
        Kind::Ingress => &["rules", "0", "http", "paths", "0", "backend", "service", "name"],
        Kind::HttpRoute => &["rules", "0", "backendRefs", "0", "name"],
        Kind::Service => &["selector", labels::SERVICE],
        Kind::NetworkPolicy => &["podSelector", "matchLabels", labels::SERVICE],
        _ => &["service_name"],
    };
    text_at(at(object, &["spec"]), path)
}

/// One port of the Service called `service`. Its number is 0 if it has no node port.
pub(super) fn node_port(service: &str, port: &Value) -> NodePort {
    NodePort {
        service: service.into(),
        port: number_at(port, &["port"]),
        protocol: text_at(port, &["protocol"]).unwrap_or("TCP").into(),
        target_port: number_at(port, &["targetPort"]),
        number: number_at(port, &["nodePort"]),
    }
}

/// The object without what the API server keeps for itself.
fn content(object: &Value) -> String {
    let kept = serde_json::json!({"labels": at(object, &["metadata", "labels"]), "annotations": at(object, &["metadata", "annotations"])});
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let mut fields: BTreeMap<&str, &Value> =
        fields.filter(|(key, _)| !["apiVersion", "kind", "status"].contains(key)).collect();
    fields.insert("metadata", &kept);
    serde_json::to_string(&fields).unwrap_or_default()
}
