//! A plan's operations, and the order among them.

use std::{collections::HashSet, fmt};

use serde_json::Value;

use crate::{
    base::json::at,
    builder::{
        Object,
        object::{Kind, ObjectKey},
    },
    manifest::service::ServiceName,
    observed::{object::LiveObject, pod::Pod},
    record::{requests::Requests, status::RevisionState, template::TemplateId, tenancy::LeaseRecord},
};

/// The JSON pointer to a workload's replica count.
pub(crate) const REPLICAS_POINTER: &str = "/spec/replicas";
/// The JSON pointer to a workload's pod template.
pub(crate) const TEMPLATE_POINTER: &str = "/spec/template";

/// An object that exists. Its uid keeps a delete from hitting a newer object of the same name.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Existing {
    pub subject: Subject,
    pub name: String,
    pub uid: String,
}

impl Existing {
    /// Refers to one of a lease's objects.
    pub fn object((kind, name): &ObjectKey, live: &LiveObject) -> Self {
        Self { subject: Subject::Object(*kind), name: name.clone(), uid: live.uid.clone() }
    }

    /// Refers to one of a lease's pods.
    pub fn pod(pod: &Pod) -> Self {
        Self { subject: Subject::Object(Kind::Pod), name: pod.name.clone(), uid: pod.uid.clone() }
    }

    /// Refers to the `Tenancy` that holds `record`.
    pub fn tenancy(record: &LeaseRecord) -> Self {
        Self { subject: Subject::Tenancy, name: record.spec.lease.namespace(), uid: record.uid.clone() }
    }
}

/// The sort of thing that an action is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// One of the lease's objects.
    Object(Kind),
    /// A revision's Secret.
    Revision,
    /// The lease's record.
    Tenancy,
}

impl Subject {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Object(kind) => kind.as_str(),
            Self::Revision => "Revision",
            Self::Tenancy => "Tenancy",
        }
    }
}

/// How a new object is sent to the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CreateMethod {
    /// A plain create, which fails if the name is taken.
    Plain,
    /// Server-side apply, which takes over an object that has the name.
    ServerSideApply,
}

impl CreateMethod {
    /// Chooses the method for `object`. Only a plain create fails if another lease has the name, and only that takes
    /// the repeated ports of the Go provider's templates.
    fn for_object(object: &Object) -> Self {
        let must_be_new = object.kind.is_claim() || matches!(object.kind, Kind::Pod | Kind::Job);
        if must_be_new || pod_template_id(object).is_some_and(|id| id.is_from_go_provider()) {
            Self::Plain
        } else {
            Self::ServerSideApply
        }
    }
}

/// What identifies the pod template of a workload that the builder made.
pub(super) fn pod_template_id(workload: &Object) -> Option<TemplateId> {
    TemplateId::read(at(&workload.body, &["spec", "template"]))
}

/// The `propagationPolicy` of a delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Propagation {
    /// The object stays until its pods are gone.
    Foreground,
    /// The object goes at once.
    Background,
}

impl Propagation {
    /// Chooses the propagation for `subject`. What owns pods stays until they are gone, and its successor waits for that.
    fn for_subject(subject: Subject) -> Self {
        match subject {
            Subject::Object(kind) if kind.is_workload() || kind == Kind::Job => Self::Foreground,
            Subject::Object(_) | Subject::Revision | Subject::Tenancy => Self::Background,
        }
    }
}

/// One field that a patch sets.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PatchedField {
    /// The field's place in the object, as a JSON pointer.
    pub pointer: &'static str,
    pub value: Value,
}

/// One request to the API server, or one wait. It holds every choice about how it is sent, so the executor makes none.
///
/// A wait is in a plan only while it is unmet. It holds back what comes after it, and the change that
/// meets it causes a new plan, so no worker is ever tied up in one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// Writes an object that does not exist.
    Create { object: Object, method: CreateMethod },
    /// Writes an object that exists, by server-side apply.
    Update(Object),
    /// Deletes an object; a later plan creates its replacement once it is gone.
    Recreate { target: Existing, propagation: Propagation },
    /// Deletes an object that gets no replacement.
    Delete { target: Existing, propagation: Propagation },
    /// Removes a pod that is being deleted, without waiting for its node to confirm that it has stopped.
    ForceDelete(Existing),
    /// Deletes a pod, and gives it this long to stop in place of its own grace period.
    DeleteWithin { pod: Existing, seconds: u64 },
    /// Sets some fields of an object, and leaves all else as it is.
    Patch { target: Existing, fields: Vec<PatchedField> },
    /// Makes the Go provider's fields ours, so that an update can remove them.
    TakeOver(Existing),
    /// Stores a rank on a pod.
    Rank { pod: Existing, rank: u32 },
    /// Changes the requests of a pod's container, in place.
    Resize { pod: Existing, container: String, requests: Requests },
    /// Waits until something exists.
    AwaitPresence { subject: Subject, name: String },
    /// Waits until a workload is ready, a Job has succeeded, or a pre-pull pod has pulled its image.
    AwaitReadiness { kind: Kind, name: String },
    /// Waits until an object is gone.
    AwaitAbsence { kind: Kind, name: String },
    /// Waits until the watch of this resource is synced, in place of an operation that needs it.
    AwaitWatch { resource: &'static str },
    /// Waits until the service's new pods could start, so that its old ones may be stopped.
    AwaitNode(ServiceName),
    /// Waits for a step of a service's canary, numbered from 1. Only a preview has these.
    AwaitStep { service: ServiceName, number: u32, step: String },
    /// Gives the revision with this number its verdict, which the status write after the plan records.
    MarkRevision { number: u32, state: RevisionState },
}

impl Action {
    /// Creates `object` by the method that it needs.
    pub fn create(object: Object) -> Self {
        Self::Create { method: CreateMethod::for_object(&object), object }
    }

    /// Deletes `target` with the propagation that it needs.
    pub fn delete(target: Existing) -> Self {
        Self::Delete { propagation: Propagation::for_subject(target.subject), target }
    }

    /// Deletes `target` with the propagation that it needs, to make way for its replacement.
    pub fn recreate(target: Existing) -> Self {
        Self::Recreate { propagation: Propagation::for_subject(target.subject), target }
    }

    /// The word for the action in ids, plans and metrics.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Update(_) => "update",
            Self::Recreate { .. } => "recreate",
            Self::Delete { .. } | Self::DeleteWithin { .. } => "delete",
            Self::ForceDelete(_) => "force-delete",
            Self::Patch { .. } => "amend",
            Self::TakeOver(_) => "take-over",
            Self::Rank { .. } => "rank",
            Self::Resize { .. } => "resize",
            Self::AwaitPresence { .. } => "await-presence",
            Self::AwaitReadiness { .. } => "await-readiness",
            Self::AwaitAbsence { .. } => "await-absence",
            Self::AwaitWatch { .. } => "await-watch",
            Self::AwaitNode(_) => "await-node",
            Self::AwaitStep { .. } => "await-step",
            Self::MarkRevision { .. } => "mark-revision",
        }
    }

    /// The kind and the name of what it acts on.
    pub fn subject(&self) -> (&'static str, String) {
        match self {
            Self::Create { object, .. } | Self::Update(object) => (object.kind.as_str(), object.name.clone()),
            Self::Recreate { target, .. }
            | Self::Delete { target, .. }
            | Self::Patch { target, .. }
            | Self::ForceDelete(target)
            | Self::TakeOver(target) => (target.subject.as_str(), target.name.clone()),
            Self::Rank { pod, .. } | Self::Resize { pod, .. } | Self::DeleteWithin { pod, .. } => {
                (pod.subject.as_str(), pod.name.clone())
            }
            Self::AwaitPresence { subject, name } => (subject.as_str(), name.clone()),
            Self::AwaitReadiness { kind, name } | Self::AwaitAbsence { kind, name } => (kind.as_str(), name.clone()),
            Self::AwaitWatch { resource } => ("Watch", (*resource).into()),
            Self::AwaitNode(service) => ("Service", service.to_string()),
            Self::AwaitStep { service, number, .. } => ("Step", format!("{service}.{number}")),
            Self::MarkRevision { number, .. } => (Subject::Revision.as_str(), number.to_string()),
        }
    }

    /// An id for the action, which is the same in every plan that has it.
    pub fn id(&self) -> String {
        let (kind, name) = self.subject();
        format!("{}/{kind}/{name}", self.verb())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.subject();
        match self {
            Self::AwaitPresence { .. } => write!(f, "wait until {kind} {name} exists"),
            Self::AwaitReadiness { kind: Kind::Pod, .. } => write!(f, "wait until {kind} {name} has pulled its image"),
            Self::AwaitReadiness { .. } => write!(f, "wait until {kind} {name} is ready"),
            Self::AwaitAbsence { .. } => write!(f, "wait until {kind} {name} is gone"),
            Self::AwaitWatch { resource } => write!(f, "wait until the daemon can watch {resource}"),
            Self::AwaitNode(service) => write!(f, "wait until the new pods of {service} could start"),
            Self::AwaitStep { service, number, step } => write!(f, "step {number} of the canary of {service}: {step}"),
            Self::MarkRevision { state, .. } => write!(f, "mark revision {name} {}", state.as_str()),
            Self::Rank { rank, .. } => write!(f, "give {kind} {name} rank {rank}"),
            _ => write!(f, "{} {kind} {name}", self.verb()),
        }
    }
}

/// An index into a [`Graph`].
pub(crate) type OperationId = usize;

/// An action, and its place in the order of a plan.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Operation {
    pub action: Action,
    /// The operations that must have succeeded first. They come earlier in the graph.
    pub after: Vec<OperationId>,
}

/// A plan's operations, each listed after those that it depends on.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Graph {
    operations: Vec<Operation>,
}

impl Graph {
    /// Adds an operation that runs once all of `after` have succeeded.
    pub fn add(&mut self, action: Action, after: &[OperationId]) -> OperationId {
        self.operations.push(Operation { action, after: after.to_vec() });
        self.operations.len() - 1
    }

    /// The operations, each at the index that is its [`OperationId`].
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    pub fn into_operations(self) -> Vec<Operation> {
        self.operations
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.operations().iter().map(|operation| &operation.action)
    }

    pub fn actions_mut(&mut self) -> impl Iterator<Item = &mut Action> {
        self.operations.iter_mut().map(|operation| &mut operation.action)
    }

    pub fn is_empty(&self) -> bool {
        self.operations().is_empty()
    }

    /// The operations that nothing waits for yet. To come after these is to come after all.
    pub fn ends(&self) -> Vec<OperationId> {
        let operations = self.operations();
        let awaited: HashSet<OperationId> = operations.iter().flat_map(|operation| &operation.after).copied().collect();
        (0..operations.len()).filter(|id| !awaited.contains(id)).collect()
    }

    /// Whether it waits for a workload, a pod, a Job or a node.
    pub fn is_waiting(&self) -> bool {
        self.actions().any(|action| matches!(action, Action::AwaitReadiness { .. } | Action::AwaitNode(_)))
    }
}
