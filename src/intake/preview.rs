//! What a change would do: its plan, each object's differences, and the pods that would stop.

use std::sync::Arc;

use serde_json::Value;

use super::change::RecordChange;
use crate::{
    base::json::{at, number_at, text_at},
    builder::{Object, object::Kind},
    observed::{
        lease::{Observed, StoredRevision},
        redaction::Redactor,
    },
    plan::{
        context::PlanContext,
        drift::{self, Difference},
        operation::{Action, Graph, Subject},
        projection,
    },
    record::{status::TenancyStatus, tenancy::LeaseRecord},
};

const HIDDEN: &str = "(hidden)";

pub(crate) struct Preview {
    pub graph: Graph,
    /// For each operation, in the graph's order.
    pub effects: Vec<OperationEffect>,
}

#[derive(Default)]
pub(crate) struct OperationEffect {
    pub fields: Vec<FieldChange>,
    pub stopped_pods: Vec<String>,
}

/// The values are JSON; empty means absent.
pub(crate) struct FieldChange {
    pub path: String,
    pub from: String,
    pub to: String,
}

/// `observed` as it will be once `change` is stored.
pub(crate) fn with_change(observed: &Observed, change: &RecordChange, context: &PlanContext<'_>) -> Observed {
    let mut next = observed.clone();
    if let Some(encoded) = &change.revision {
        let mut stored = StoredRevision::read(&encoded.secret);
        stored.created = context.now;
        next.revisions.insert(encoded.name.clone(), Arc::new(stored));
    }
    let old = observed.readable_record();
    if old.is_none_or(|old| old.spec != change.spec) {
        next.record = Some(Ok(Arc::new(LeaseRecord {
            uid: old.map(|old| old.uid.clone()).unwrap_or_default(),
            resource_version: String::new(),
            generation: old.map_or(1, |old| old.generation + 1),
            spec: change.spec.clone(),
            status: old.map_or_else(|| TenancyStatus::initial(&change.spec), |old| old.status.clone()),
        })));
    }
    next
}

pub(crate) fn preview(observed: &Observed, change: &RecordChange, context: &PlanContext<'_>) -> Preview {
    let next = with_change(observed, change, context);
    let graph = projection::whole_update(&next, context);
    let redactor = Redactor::of(&next);
    Preview { effects: graph.actions().map(|action| effect(action, &next, &redactor)).collect(), graph }
}

fn effect(action: &Action, observed: &Observed, redactor: &Redactor) -> OperationEffect {
    let stopped_pods = match action {
        Action::Update(object) => return update_effect(object, observed, redactor),
        Action::Patch(existing, fields) => {
            let replaces = fields.iter().any(|(path, _)| *path == "/spec/template");
            let replicas = fields.iter().find(|(path, _)| *path == "/spec/replicas");
            let staying = if replaces { 0 } else { replicas.map_or(u32::MAX, |(_, count)| number_at(count, &[])) };
            pods_beyond(staying, existing.subject, &existing.name, observed)
        }
        Action::Recreate(existing) | Action::Delete(existing) => {
            pods_beyond(0, existing.subject, &existing.name, observed)
        }
        _ => Vec::new(),
    };
    OperationEffect { stopped_pods, ..OperationEffect::default() }
}

fn update_effect(object: &Object, observed: &Observed, redactor: &Redactor) -> OperationEffect {
    let live = observed.objects.get(&object.key()).map(|live| live.json()).unwrap_or_default();
    let differences = drift::differences(&object.body, &live, true);
    let replaces = differences.iter().any(|difference| difference.path.starts_with("spec.template."));
    let staying = if replaces { 0 } else { number_at(&object.body, &["spec", "replicas"]) };
    let shown = differences.iter().filter(|difference| !difference.path.contains("leasehold.dev/"));
    OperationEffect {
        fields: shown.map(|difference| show(object, difference, redactor)).collect(),
        stopped_pods: pods_beyond(staying, Subject::Object(object.kind), &object.name, observed),
    }
}

/// The names of a workload's live pods, less those `staying`. Which ones go when the count falls is the controller's
/// choice; it prefers the last.
fn pods_beyond(staying: u32, subject: Subject, name: &str, observed: &Observed) -> Vec<String> {
    let Subject::Object(kind) = subject else { return Vec::new() };
    let Some(workload) = observed.objects.get(&(kind, name.into())).filter(|_| kind.is_workload()) else {
        return Vec::new();
    };
    let service = workload.service.as_deref().or(workload.canary_of.as_deref()).unwrap_or_default();
    let pods = observed.pods_of(service).filter(|pod| pod.is_live() && pod.is_canary == workload.canary_of.is_some());
    pods.skip(staying as usize).map(|pod| pod.name.clone()).collect()
}

fn show(object: &Object, difference: &Difference<'_>, redactor: &Redactor) -> FieldChange {
    let path = &difference.path;
    let is_secret = matches!(object.kind, Kind::Secret | Kind::Manifest)
        || [".env", ".command", ".args"].iter().any(|part| path.contains(part));
    let shown = |value: Option<&Value>| match value {
        None => String::new(),
        // A whole container, which someone else added, has env of its own.
        Some(value) if is_secret || text_at(value, &["image"]).is_some() || !at(value, &["env"]).is_null() => {
            HIDDEN.into()
        }
        Some(value) => redactor.clean(&value.to_string()),
    };
    FieldChange { path: path.clone(), from: shown(difference.live), to: shown(difference.wanted) }
}
