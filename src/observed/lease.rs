//! What the cluster holds of one lease, as plain data. It may be a moment behind the cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    chain::ChainFacts,
    limit_range::LimitRange,
    metadata::{Metadata, labelled_lease},
    node::{NodeTraits, NodeTrouble},
    object::LiveObject,
    pod::Pod,
    secrets::Secrets,
    workload::Workload,
};
use crate::{
    base::rejection::Rejection,
    builder::{
        object::{Kind, ObjectKey},
        role::PodRole,
    },
    lease::{LeaseId, LeaseNamespace},
    manifest::service::{Service, ServiceName},
    record::{
        domain::DomainStatus, error::RecordError, revision::Revision, template::PinnedTemplate, tenancy::LeaseRecord,
    },
};

/// Everything that the index knows of one lease.
#[derive(Clone, Default)]
pub(crate) struct Observed {
    /// Its `Tenancy`, or the reason why that cannot be read.
    pub record: Option<Result<Arc<LeaseRecord>, RecordError>>,
    /// Its revisions, by the name of their Secret.
    pub revisions: BTreeMap<String, Arc<StoredRevision>>,
    pub objects: BTreeMap<ObjectKey, Arc<LiveObject>>,
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// The LimitRanges in its namespace, by name.
    pub limit_ranges: BTreeMap<String, Arc<LimitRange>>,
    /// What is wrong with the nodes that its pods are on, by their names. Nodes that are well are left out.
    pub troubled_nodes: BTreeMap<String, NodeTrouble>,
    /// The zone and the GPUs of the nodes that its pods are on, by their names. Nodes with neither are left out.
    pub node_traits: BTreeMap<String, Arc<NodeTraits>>,
    /// What the chain last said of its deployment. `None` if no chain is followed, or it has not said.
    pub chain: Option<Arc<ChainFacts>>,
    /// What this replica's own look-ups have found of its hosts. Only the leader makes any.
    pub domain_findings: BTreeMap<String, DomainStatus>,
    /// The pod that was evicted last. It stays here after it is gone, which a StatefulSet's evicted pod is at once.
    pub last_evicted: Option<Arc<Pod>>,
}

impl Observed {
    pub fn is_empty(&self) -> bool {
        self.record.is_none()
            && self.revisions.is_empty()
            && self.objects.is_empty()
            && self.pods.is_empty()
            && self.limit_ranges.is_empty()
    }

    /// The record, unless it is missing or cannot be read.
    pub fn readable_record(&self) -> Option<&LeaseRecord> {
        self.record.as_ref()?.as_deref().ok()
    }

    /// Why nothing of the lease may be touched: its record cannot be read, or a newer release has stored a revision.
    pub fn unreadable(&self) -> Option<&RecordError> {
        if let Some(Err(cause)) = &self.record {
            return Some(cause);
        }
        let newer = self.revisions.values().find(|stored| stored.is_newer)?;
        newer.content.as_ref().err()
    }

    /// Whether the lease was taken over from the Go provider.
    pub fn is_adopted(&self) -> bool {
        self.readable_record().is_some_and(|record| record.spec.adopted.is_some())
    }

    pub fn namespace(&self) -> Option<(&ObjectKey, &LiveObject)> {
        self.of_kind(|kind| kind == Kind::Namespace).next()
    }

    /// The lease's id, from the record or else from the namespace's labels.
    pub fn id(&self) -> Option<LeaseId> {
        let labelled = || self.namespace().and_then(|(_, namespace)| labelled_lease(&namespace.json()));
        self.readable_record().map(|record| record.spec.lease.clone()).or_else(labelled)
    }

    /// The objects whose kind is `wanted`.
    pub fn of_kind(&self, wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = (&ObjectKey, &LiveObject)> {
        // The map is sorted by kind, so a large lease's other objects need not be visited.
        let of_one_kind =
            |kind| self.objects.range((kind, String::new())..).take_while(move |((own, _), _)| *own == kind);
        Kind::ALL.into_iter().filter(move |kind| wanted(*kind)).flat_map(of_one_kind).map(|(key, live)| (key, &**live))
    }

    /// The objects of a kind that belong to `service`.
    pub fn of_service(
        &self,
        service: &ServiceName,
        wanted: impl Fn(Kind) -> bool,
    ) -> impl Iterator<Item = (&ObjectKey, &LiveObject)> {
        self.of_kind(wanted).filter(move |(_, live)| live.service.as_ref() == Some(service))
    }

    /// The Deployment or StatefulSet of `service`, and not that of its canary.
    pub fn workload(&self, service: &ServiceName) -> Option<&Workload> {
        self.of_service(service, Kind::is_workload).find_map(|(_, live)| live.workload.as_ref())
    }

    /// The Deployment of the canary of `service`, or of one side of its experiment.
    pub fn deployment_in_role(&self, service: &ServiceName, role: PodRole) -> Option<&LiveObject> {
        let live = self.objects.get(&(Kind::Deployment, role.object_name(service)))?;
        (live.role == role).then_some(&**live)
    }

    /// Whether `service` has a workload whose pods would be replaced by giving it `pinned`.
    pub fn has_other_template(&self, service: &ServiceName, pinned: &PinnedTemplate) -> bool {
        self.workload(service).is_some_and(|workload| workload.template != pinned.id)
    }

    /// Whether each of these services has a workload with pods, all of which are available.
    pub fn are_serving<'a>(&self, mut services: impl Iterator<Item = &'a ServiceName>) -> bool {
        services.all(|name| self.workload(name).is_some_and(|workload| workload.wanted > 0 && workload.is_ready()))
    }

    pub fn pods_of(&self, service: &ServiceName) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod).filter(move |pod| pod.service.as_ref() == Some(service))
    }

    pub fn has_pod_on(&self, node: &str) -> bool {
        self.pods.values().any(|pod| pod.usage.node.as_deref() == Some(node))
    }

    /// What is wrong with the node of `pod`.
    pub fn node_trouble(&self, pod: &Pod) -> Option<NodeTrouble> {
        self.troubled_nodes.get(pod.usage.node.as_ref()?).copied()
    }

    /// The zone and the GPUs of the node of `pod`.
    pub fn traits_of_node(&self, pod: &Pod) -> Option<&NodeTraits> {
        self.node_traits.get(pod.usage.node.as_ref()?).map(Arc::as_ref)
    }

    pub fn is_on_lost_node(&self, pod: &Pod) -> bool {
        matches!(self.node_trouble(pod), Some(NodeTrouble::Lost { .. }))
    }

    pub fn pods_of_job(&self, job: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|pod| &**pod).filter(move |pod| pod.job.as_deref() == Some(job))
    }

    /// Finds the Secret of a revision that the record lists.
    pub fn stored_revision(&self, number: u32) -> Option<&StoredRevision> {
        let entry = self.readable_record()?.spec.revisions.iter().find(|entry| entry.number == number)?;
        self.revisions.get(&entry.secret).map(|stored| &**stored)
    }

    /// Finds a revision that the record lists and that can be read.
    pub fn revision(&self, number: u32) -> Option<&Revision> {
        self.stored_revision(number)?.content.as_ref().ok()
    }

    /// Revision `number`, or the refusal of a request that needs it.
    pub fn require_revision(&self, number: u32) -> Result<&Revision, Rejection> {
        self.revision(number).ok_or_else(|| {
            Rejection::NotFound(format!("revision {number} is not kept; `leasehold history` lists those that are"))
        })
    }

    /// Every revision that can be read, listed or not.
    pub fn all_revisions(&self) -> impl Iterator<Item = &Revision> {
        self.revisions.values().filter_map(|stored| stored.content.as_ref().ok())
    }

    /// The service and the template that `pod` was made from. `None` if it is no replica, or no revision has them.
    pub fn origin_of(&self, pod: &Pod) -> Option<(&Service, &PinnedTemplate)> {
        let name = pod.service.as_ref()?;
        self.all_revisions().filter_map(|revision| revision.service(name)).find(|(_, pinned)| pinned.id == pod.template)
    }
}

/// A revision's Secret.
pub(crate) struct StoredRevision {
    pub uid: String,
    /// When it was stored, by the API server's clock, which also dates the pods.
    pub created: Timestamp,
    /// The revision, or the reason why it cannot be read.
    pub content: Result<Revision, RecordError>,
    /// Whether a newer release stored it, in a format that this one does not know.
    is_newer: bool,
    secrets: OnceLock<Secrets>,
}

impl StoredRevision {
    pub fn read(secret: &Value) -> Self {
        let metadata = Metadata::read(secret);
        let created = metadata.creation_timestamp.unwrap_or_default();
        let content = Revision::decode(secret);
        let is_newer = content.is_err() && Revision::newer(secret).is_some();
        Self { uid: metadata.uid, created, content, is_newer, secrets: OnceLock::new() }
    }

    /// The revision's env values and registry passwords, collected on first use.
    pub(crate) fn secrets(&self) -> &Secrets {
        self.secrets
            .get_or_init(|| self.content.as_ref().map(|revision| Secrets::of(revision.group())).unwrap_or_default())
    }
}

/// Every lease, with its namespace.
pub(crate) type Leases = [(LeaseNamespace, Arc<Observed>)];
