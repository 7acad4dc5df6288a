//! A plan's operations, and the order among them.

use std::fmt;

use crate::{
    base::json::at,
    builder::{
        Object,
        object::{Kind, ObjectKey},
    },
    observed::{object::LiveObject, pod::Pod},
    record::{
        requests::Requests,
        status::RevisionState,
        template::{is_from_go_provider, template_id},
    },
};

/// An object that exists. Its uid keeps a delete from hitting a newer object of the same name.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Existing {
    pub subject: Subject,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Object(Kind),
    /// A revision's Secret.
    Revision,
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

    /// Whether it is deleted in the foreground, and so stays until its pods are gone. Its successor waits for that.
    pub fn outlives_its_pods(self) -> bool {
        matches!(self, Self::Object(kind) if kind.is_workload() || kind == Kind::Job)
    }
}

/// A wait is in a plan only while it is unmet. It holds back what comes after it, and the change that
/// meets it causes a new plan, so no worker is ever tied up in one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    Create(Object),
    Update(Object),
    /// Deletes the object; a later plan creates its replacement once it is gone.
    Recreate(Existing),
    Delete(Existing),
    /// Sets the fields at these JSON pointers, and leaves all else as it is.
    Patch(Existing, Vec<(&'static str, serde_json::Value)>),
    /// Makes the Go provider's fields ours, so that an update can remove them.
    TakeOver(Existing),
    /// Stores a rank on a pod.
    Rank(Existing, u32),
    /// Changes the requests of a pod's container, in place.
    Resize(Existing, String, Requests),
    AwaitPresence(Subject, String),
    AwaitReadiness(Kind, String),
    AwaitAbsence(Kind, String),
    /// A step of a service's canary, numbered from 1. Only a preview has these.
    AwaitStep {
        service: String,
        number: u32,
        step: String,
    },
    MarkRevision(u32, RevisionState),
}

impl Action {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Recreate(_) => "recreate",
            Self::Delete(_) => "delete",
            Self::Patch(..) => "amend",
            Self::TakeOver(_) => "take-over",
            Self::Rank(..) => "rank",
            Self::Resize(..) => "resize",
            Self::AwaitPresence(..) => "await-presence",
            Self::AwaitReadiness(..) => "await-readiness",
            Self::AwaitAbsence(..) => "await-absence",
            Self::AwaitStep { .. } => "await-step",
            Self::MarkRevision(..) => "mark-revision",
        }
    }

    /// The kind and the name of what it acts on.
    pub fn subject(&self) -> (&'static str, String) {
        match self {
            Self::Create(object) | Self::Update(object) => (object.kind.as_str(), object.name.clone()),
            Self::Recreate(existing)
            | Self::Delete(existing)
            | Self::Patch(existing, _)
            | Self::TakeOver(existing)
            | Self::Rank(existing, _)
            | Self::Resize(existing, ..) => (existing.subject.as_str(), existing.name.clone()),
            Self::AwaitPresence(subject, name) => (subject.as_str(), name.clone()),
            Self::AwaitReadiness(kind, name) | Self::AwaitAbsence(kind, name) => (kind.as_str(), name.clone()),
            Self::AwaitStep { service, number, .. } => ("Step", format!("{service}.{number}")),
            Self::MarkRevision(number, _) => (Subject::Revision.as_str(), number.to_string()),
        }
    }

    /// Whether it is sent as a plain create, and not by server-side apply. Only that fails if another lease has the
    /// name, and only that takes the repeated ports of the Go provider's templates.
    pub fn is_plain_create(&self) -> bool {
        let Self::Create(object) = self else { return false };
        let is_exclusive = object.kind.is_exclusive() || matches!(object.kind, Kind::Pod | Kind::Job);
        is_exclusive || is_from_go_provider(template_id(at(&object.body, &["spec", "template"])).as_ref())
    }

    /// The same in every plan that has this operation.
    pub fn id(&self) -> String {
        let (kind, name) = self.subject();
        format!("{}/{kind}/{name}", self.verb())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.subject();
        match self {
            Self::AwaitPresence(..) => write!(f, "wait until {kind} {name} exists"),
            Self::AwaitReadiness(Kind::Pod, _) => write!(f, "wait until {kind} {name} has pulled its image"),
            Self::AwaitReadiness(..) => write!(f, "wait until {kind} {name} is ready"),
            Self::AwaitAbsence(..) => write!(f, "wait until {kind} {name} is gone"),
            Self::AwaitStep { service, number, step } => write!(f, "step {number} of the canary of {service}: {step}"),
            Self::MarkRevision(_, state) => write!(f, "mark revision {name} {}", state.as_str()),
            Self::Rank(_, rank) => write!(f, "give {kind} {name} rank {rank}"),
            _ => write!(f, "{} {kind} {name}", self.verb()),
        }
    }
}

/// An index into a [`Graph`].
pub(crate) type OperationId = usize;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Operation {
    pub action: Action,
    /// These come earlier in the graph, and must have succeeded.
    pub after: Vec<OperationId>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Graph(pub Vec<Operation>);

impl Graph {
    pub(crate) fn add(&mut self, action: Action, after: &[OperationId]) -> OperationId {
        self.0.push(Operation { action, after: after.to_vec() });
        self.0.len() - 1
    }

    /// The operations that nothing waits for yet. To come after these is to come after all.
    pub(crate) fn ends(&self) -> Vec<OperationId> {
        let awaited: std::collections::HashSet<OperationId> =
            self.0.iter().flat_map(|operation| &operation.after).copied().collect();
        (0..self.0.len()).filter(|step| !awaited.contains(step)).collect()
    }

    /// Whether it waits for a workload, a pod or a Job.
    pub(crate) fn is_waiting(&self) -> bool {
        self.actions().any(|action| matches!(action, Action::AwaitReadiness(..)))
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.0.iter().map(|operation| &operation.action)
    }
}

pub(crate) fn existing((kind, name): &ObjectKey, live: &LiveObject) -> Existing {
    Existing { subject: Subject::Object(*kind), name: name.clone(), uid: live.uid.clone() }
}

pub(crate) fn existing_pod(pod: &Pod) -> Existing {
    Existing { subject: Subject::Object(Kind::Pod), name: pod.name.clone(), uid: pod.uid.clone() }
}

pub(crate) fn delete_pod(pod: &Pod) -> Action {
    Action::Delete(existing_pod(pod))
}
