//! What a change would do: its plan, each object's differences, and the pods that would stop.

use std::sync::Arc;

use serde::Deserialize;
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
        operation::{Action, Graph, PatchedField, REPLICAS_POINTER, Subject, TEMPLATE_POINTER},
        projection,
    },
    record::{checkpoint::Provenance, status::TenancyStatus, tenancy::LeaseRecord},
};

/// What is shown in place of a value that may be a secret.
const HIDDEN: &str = "(hidden)";

/// All that a change would do to a lease.
pub(crate) struct Preview {
    pub graph: Graph,
    /// The effect of each operation, in the graph's order.
    pub effects: Vec<OperationEffect>,
}

/// What one operation would change.
#[derive(Default)]
pub(crate) struct OperationEffect {
    pub fields: Vec<FieldChange>,
    /// The names of the pods that it would stop or replace.
    pub stopped_pods: Vec<String>,
}

/// The change of one field. Its values are JSON, and empty where the field is absent.
pub(crate) struct FieldChange {
    pub path: String,
    pub from: String,
    pub to: String,
}

/// The `observed` lease as it will be once `change` is stored.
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
            // A new revision ends a hold.
            provenance: match old {
                Some(old) if change.revision.is_none() => old.provenance,
                _ => Provenance::Trusted,
            },
            checkpoint: None,
        })));
    }
    next
}

/// What storing `change` would lead to, with no secret in it.
pub(crate) fn preview(observed: &Observed, change: &RecordChange, context: &PlanContext<'_>) -> Preview {
    let next = with_change(observed, change, context);
    let graph = projection::whole_update(&next, context);
    let redactor = Redactor::of(&next);
    Preview { effects: graph.actions().map(|action| effect(action, &next, &redactor)).collect(), graph }
}

fn effect(action: &Action, observed: &Observed, redactor: &Redactor) -> OperationEffect {
    let stopped_pods = match action {
        Action::Update(object) => return update_effect(object, observed, redactor),
        Action::Patch { target, fields } => pods_beyond(pods_left_by(fields), target.subject, &target.name, observed),
        Action::Recreate { target, .. } | Action::Delete { target, .. } => {
            pods_beyond(0, target.subject, &target.name, observed)
        }
        _ => Vec::new(),
    };
    OperationEffect { stopped_pods, ..OperationEffect::default() }
}

/// The most pods of a workload that outlast a patch of these `fields`.
fn pods_left_by(fields: &[PatchedField]) -> u32 {
    if fields.iter().any(|field| field.pointer == TEMPLATE_POINTER) {
        return 0;
    }
    match fields.iter().find(|field| field.pointer == REPLICAS_POINTER) {
        Some(replicas) => u32::deserialize(&replicas.value).unwrap_or(0),
        None => u32::MAX,
    }
}

/// The effect of applying `object` over the live one. Our own labels and annotations are left out.
fn update_effect(object: &Object, observed: &Observed, redactor: &Redactor) -> OperationEffect {
    let live = observed.objects.get(&object.key()).map(|live| live.json()).unwrap_or_default();
    let differences = drift::differences(&object.body, &live);
    let replaces_pods = differences.iter().any(|difference| difference.path.starts_with("spec.template."));
    let staying = if replaces_pods { 0 } else { number_at(&object.body, &["spec", "replicas"]) };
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
    if !kind.is_workload() {
        return Vec::new();
    }
    let Some(workload) = observed.objects.get(&(kind, name.into())) else { return Vec::new() };
    let Some(service) = workload.owning_service() else { return Vec::new() };
    let pods = observed.pods_of(service).filter(|pod| pod.is_live() && pod.role == workload.role);
    pods.skip(staying as usize).map(|pod| pod.name.clone()).collect()
}

/// One difference in `object` as it may be shown, with what could be a secret hidden.
fn show(object: &Object, difference: &Difference<'_>, redactor: &Redactor) -> FieldChange {
    let path = &difference.path;
    let is_secret = matches!(object.kind, Kind::Secret | Kind::Manifest)
        || [".env", ".command", ".args"].iter().any(|part| path.contains(part));
    let shown = |value: Option<&Value>| match value {
        None => String::new(),
        // A whole container has env of its own.
        Some(value) if is_secret || text_at(value, &["image"]).is_some() || !at(value, &["env"]).is_null() => {
            HIDDEN.into()
        }
        Some(value) => redactor.clean(&value.to_string()),
    };
    FieldChange { path: path.clone(), from: shown(difference.live), to: shown(difference.wanted) }
}
