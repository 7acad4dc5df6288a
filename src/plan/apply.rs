//! What it takes to make one object as wanted: nothing, a create, an update, or a replacement.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    drift, node_ports,
    operation::{Action, Graph, OperationId, existing},
};
use crate::{
    base::json::{at, items_at, put, text_at},
    builder::{
        Object,
        object::{Kind, ObjectKey},
    },
    observed::{
        lease::Observed,
        object::{APPLIED_ANNOTATION, LiveObject},
    },
    record::{
        status::NodePort,
        template::{is_from_go_provider, template_id},
    },
};

pub(crate) enum Need {
    Nothing,
    Now(Action),
    /// The action, once these others are done.
    After(Vec<Action>, Action),
}

impl Need {
    /// Adds its operations, and gives the step after which the object is as wanted.
    pub fn add_to(self, graph: &mut Graph, after: &[OperationId]) -> Option<OperationId> {
        match self {
            Self::Nothing => None,
            Self::Now(action) => Some(graph.add(action, after)),
            Self::After(first, action) => {
                let first: Vec<OperationId> = first.into_iter().map(|first| graph.add(first, after)).collect();
                Some(graph.add(action, &first))
            }
        }
    }
}

pub(crate) fn need(mut object: Object, observed: &Observed, node_ports: &[NodePort]) -> Need {
    let key = object.key();
    let live = observed.objects.get(&key);
    let is_as_applied = live.is_some_and(|live| {
        !live.deleting
            && live.applied.as_deref() == text_at(&object.body, &["metadata", "annotations", APPLIED_ANNOTATION])
    });
    if is_as_applied && live.is_some_and(|live| live.settled) {
        return Need::Nothing;
    }
    node_ports::restore(&mut object, node_ports);
    let Some(live) = live else {
        let in_the_way = predecessors(&object, observed);
        return if in_the_way.is_empty() {
            Need::Now(Action::Create(object))
        } else {
            Need::After(in_the_way, Action::Create(object))
        };
    };
    let found = live.json();
    if live.deleting || must_be_replaced(&object, &found) {
        return Need::After(vec![remove(&key, live)], Action::Create(object));
    }
    let running = live.workload.as_ref().and_then(|workload| workload.template.as_ref());
    let wanted = template_id(at(&object.body, &["spec", "template"]));
    if observed.is_adopted() && is_from_go_provider(wanted.as_ref()) {
        let field = |name| at(&object.body, &["spec", name]).clone();
        let replicas =
            (field("replicas") != *at(&found, &["spec", "replicas"])).then(|| ("/spec/replicas", field("replicas")));
        let fields: Vec<_> = replicas
            .into_iter()
            .chain((running != wanted.as_ref()).then(|| ("/spec/template", field("template"))))
            .collect();
        return if fields.is_empty() { Need::Nothing } else { Need::Now(Action::Patch(existing(&key, live), fields)) };
    }
    keep_immutable_fields(&mut object, &found);
    if is_as_applied && drift::holds(&object.body, &found) {
        return Need::Nothing;
    }
    if object.kind.is_exclusive() {
        // If another lease has taken the name since we looked, this makes the write fail.
        put(&mut object.body, &["metadata", "uid"], live.uid.as_str());
    }
    if observed.is_adopted() && (!live.ours || is_from_go_provider(running)) {
        return Need::After(vec![Action::TakeOver(existing(&key, live))], Action::Update(object));
    }
    Need::Now(Action::Update(object))
}

fn remove(key: &ObjectKey, live: &LiveObject) -> Action {
    if live.deleting { Action::AwaitAbsence(key.0, key.1.clone()) } else { Action::Recreate(existing(key, live)) }
}

/// What must be gone before a new workload starts, or two copies of its service would run.
fn predecessors(object: &Object, observed: &Observed) -> Vec<Action> {
    let Some(service) = object.service().filter(|_| object.kind.is_workload()) else { return Vec::new() };
    let workloads = observed
        .of_service(service, Kind::is_workload)
        .filter(|(_, live)| live.ours || observed.is_adopted())
        .map(|(key, live)| remove(key, live));
    let stopping = observed.pods_of(service).filter(|pod| pod.deleting && !pod.has_ended);
    workloads.chain(stopping.map(|pod| Action::AwaitAbsence(Kind::Pod, pod.name.clone()))).collect()
}

/// Whether a field that cannot be updated has to change. None of these objects holds data: a
/// StatefulSet's claims outlive it.
fn must_be_replaced(object: &Object, found: &Value) -> bool {
    let differs = |fact: &dyn Fn(&Value) -> Value| fact(&object.body) != fact(found);
    match object.kind {
        Kind::Service => differs(&|service| (text_at(service, &["spec", "clusterIP"]) == Some("None")).into()),
        Kind::Secret => differs(&|secret| at(secret, &["type"]).clone()),
        Kind::RoleBinding => differs(&|binding| at(binding, &["roleRef"]).clone()),
        Kind::StatefulSet => differs(&|set| {
            let claims = items_at(set, &["spec", "volumeClaimTemplates"])
                .iter()
                .filter_map(|claim| text_at(claim, &["metadata", "name"]));
            claims.collect::<BTreeSet<_>>().into_iter().collect()
        }),
        _ => false,
    }
}

fn keep_immutable_fields(object: &mut Object, found: &Value) {
    if object.kind != Kind::StatefulSet {
        return;
    }
    for field in ["serviceName", "podManagementPolicy", "volumeClaimTemplates"] {
        let path = ["spec", field];
        put(&mut object.body, &path, at(found, &path).clone());
    }
    // The Go provider's have no `serviceName`.
    object
        .body
        .get_mut("spec")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|spec| spec.retain(|_, field| !field.is_null()));
}
