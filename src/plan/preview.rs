//! What a change would do: its plan, each object's differences, and the pods that would stop.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Context,
    drift::{self, Difference},
    intake::Change,
    observed::{Observed, Record, StoredRevision},
    operation::{Action, Graph, Subject},
    record::Status,
    redaction::Redactor,
};
use crate::{
    builder::{Object, object::Kind},
    json::{at, number_at, text_at},
};

const HIDDEN: &str = "(hidden)";

pub(crate) struct Preview {
    pub graph: Graph,
    /// For each operation, in the graph's order.
    pub effects: Vec<Effect>,
}

#[derive(Default)]
pub(crate) struct Effect {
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
pub(crate) fn with_change(observed: &Observed, change: &Change, context: &Context<'_>) -> Observed {
    let mut next = observed.clone();
    if let Some(encoded) = &change.revision {
        let mut stored = StoredRevision::read(&encoded.secret);
        stored.created = context.now;
        next.revisions.insert(encoded.name.clone(), Arc::new(stored));
    }
    let old = observed.readable_record();
    if old.is_none_or(|old| old.spec != change.spec) {
        next.record = Some(Ok(Arc::new(Record {
            uid: old.map(|old| old.uid.clone()).unwrap_or_default(),
            resource_version: String::new(),
            generation: old.map_or(1, |old| old.generation + 1),
            spec: change.spec.clone(),
            status: old.map_or_else(|| Status::initial(&change.spec), |old| old.status.clone()),
        })));
    }
    next
}

pub(crate) fn preview(observed: &Observed, change: &Change, context: &Context<'_>) -> Preview {
    let mut next = with_change(observed, change, context);
    if let Some(mut record) = next.readable_record().cloned() {
        record.status.fallback = super::target::fallback(&next, &record);
        next.record = Some(Ok(Arc::new(record)));
    }
    let (graph, redactor) = (super::plan(&next, context).graph, Redactor::of(&next));
    Preview { effects: graph.actions().map(|action| effect(action, &next, &redactor)).collect(), graph }
}

fn effect(action: &Action, observed: &Observed, redactor: &Redactor) -> Effect {
    let pods = |service: Option<&str>| {
        service
            .into_iter()
            .flat_map(|service| observed.pods_of(service))
            .filter(|pod| pod.is_live())
            .map(|pod| pod.name.clone())
            .collect()
    };
    match action {
        Action::Update(object) => {
            let live = observed.objects.get(&object.key()).map(|live| live.json()).unwrap_or_default();
            let differences = drift::differences(&object.body, &live, true);
            let restarts = differences.iter().any(|difference| difference.path.starts_with("spec.template."));
            let mut stopped_pods: Vec<String> = pods(object.service().filter(|_| object.kind.is_workload()));
            if !restarts {
                // Which ones go when the count falls is the controller's choice; it prefers the last.
                let staying = usize::try_from(number_at(&object.body, &["spec", "replicas"])).unwrap_or(usize::MAX);
                stopped_pods.drain(..staying.min(stopped_pods.len()));
            }
            let shown = differences.iter().filter(|difference| !difference.path.contains("leasehold.dev/"));
            Effect { fields: shown.map(|difference| show(object, difference, redactor)).collect(), stopped_pods }
        }
        Action::Amend(_, fields) if fields.iter().all(|(path, _)| *path != "/spec/template") => Effect::default(),
        Action::Recreate(existing) | Action::Delete(existing) | Action::Amend(existing, _) => match existing.subject {
            Subject::Object(kind) if kind.is_workload() => {
                let service =
                    observed.objects.get(&(kind, existing.name.clone())).and_then(|live| live.service.as_deref());
                Effect { stopped_pods: pods(service), ..Effect::default() }
            }
            _ => Effect::default(),
        },
        _ => Effect::default(),
    }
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
