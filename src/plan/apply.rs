//! What it takes to make one object as wanted: nothing, a create, an update, or a replacement.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    drift, node_ports,
    operation::{
        Action, Existing, Graph, OperationId, PatchedField, REPLICAS_POINTER, TEMPLATE_POINTER, pod_template_id,
    },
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
    record::{status::NodePort, template::TemplateId},
};

/// The actions that make one object as wanted.
pub(super) enum Need {
    /// It is as wanted already.
    Nothing,
    /// One action does it.
    Now(Action),
    /// `action` does it, once all of `first` are done.
    After { first: Vec<Action>, action: Action },
}

impl Need {
    /// Adds its operations, and gives the one after which the object is as wanted.
    pub fn add_to(self, graph: &mut Graph, after: &[OperationId]) -> Option<OperationId> {
        match self {
            Self::Nothing => None,
            Self::Now(action) => Some(graph.add(action, after)),
            Self::After { first, action } => {
                let first: Vec<OperationId> = first.into_iter().map(|first| graph.add(first, after)).collect();
                Some(graph.add(action, &first))
            }
        }
    }

    /// Its actions, in the order that they run in.
    pub fn into_actions(self) -> Vec<Action> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Now(action) => vec![action],
            Self::After { first, action } => first.into_iter().chain([action]).collect(),
        }
    }
}

/// What it takes to make the lease have `object`. A Service gets those of the `node_ports` that are its own.
pub(super) fn need(mut object: Object, observed: &Observed, node_ports: &[NodePort]) -> Need {
    let key = object.key();
    let live = observed.objects.get(&key);
    let is_as_applied = live.is_some_and(|live| was_applied_from(live, &object));
    if is_as_applied && live.is_some_and(|live| live.settled) {
        return Need::Nothing;
    }
    node_ports::restore(&mut object, node_ports);
    let Some(live) = live else { return create(object, observed) };

    let found = live.json();
    if live.deleting || must_be_replaced(&object, &found) {
        return Need::After { first: vec![remove(&key, live)], action: Action::create(object) };
    }
    if observed.is_adopted() && pod_template_id(&object).is_some_and(|id| id.is_from_go_provider()) {
        return patch_adopted_workload(&object, live, &found);
    }
    keep_immutable_fields(&mut object, &found);
    if is_as_applied && drift::holds(&object.body, &found) {
        return Need::Nothing;
    }
    if object.kind.is_claim() {
        // If another lease has taken the name since we looked, this makes the write fail.
        put(&mut object.body, &["metadata", "uid"], live.uid.as_str());
    }
    if observed.is_adopted() && (!live.is_ours || live_template_id(live).is_some_and(TemplateId::is_from_go_provider)) {
        let take_over = Action::TakeOver(Existing::object(&key, live));
        return Need::After { first: vec![take_over], action: Action::Update(object) };
    }
    Need::Now(Action::Update(object))
}

/// Whether our last write of `live` was this very `object`. Others may have changed it since.
pub(super) fn was_applied_from(live: &LiveObject, object: &Object) -> bool {
    !live.deleting && live.applied.as_deref() == text_at(&object.body, &["metadata", "annotations", APPLIED_ANNOTATION])
}

/// What identifies the pod template of `live`, if it is a workload.
fn live_template_id(live: &LiveObject) -> Option<&TemplateId> {
    live.workload.as_ref()?.template.as_ref()
}

/// What it takes to make an object that does not exist.
fn create(object: Object, observed: &Observed) -> Need {
    let first = predecessors(&object, observed);
    let action = Action::create(object);
    if first.is_empty() { Need::Now(action) } else { Need::After { first, action } }
}

/// What it takes for a workload that should have the Go provider's template. Only its replica count and its template
/// are patched, as server-side apply may refuse that template.
fn patch_adopted_workload(object: &Object, live: &LiveObject, found: &Value) -> Need {
    let mut fields = Vec::new();
    let replicas = spec_field(&object.body, "replicas");
    if replicas != spec_field(found, "replicas") {
        fields.push(PatchedField { pointer: REPLICAS_POINTER, value: replicas.clone() });
    }
    if live_template_id(live) != pod_template_id(object).as_ref() {
        fields.push(PatchedField { pointer: TEMPLATE_POINTER, value: spec_field(&object.body, "template").clone() });
    }
    if fields.is_empty() {
        Need::Nothing
    } else {
        Need::Now(Action::Patch { target: Existing::object(&object.key(), live), fields })
    }
}

/// Deletes an object that is in the way, or waits for it if it is going already.
fn remove(key @ (kind, name): &ObjectKey, live: &LiveObject) -> Action {
    if live.deleting {
        Action::AwaitAbsence { kind: *kind, name: name.clone() }
    } else {
        Action::recreate(Existing::object(key, live))
    }
}

/// What must be gone before a new workload starts, or two copies of its service would run.
fn predecessors(object: &Object, observed: &Observed) -> Vec<Action> {
    if !object.kind.is_workload() {
        return Vec::new();
    }
    let Some(service) = object.service() else { return Vec::new() };
    let workloads = observed
        .of_service(&service, Kind::is_workload)
        .filter(|(_, live)| live.is_ours || observed.is_adopted())
        .map(|(key, live)| remove(key, live));
    let stopping_pods = observed
        .pods_of(&service)
        .filter(|pod| pod.deleting && !pod.has_ended)
        .map(|pod| Action::AwaitAbsence { kind: Kind::Pod, name: pod.name.clone() });
    workloads.chain(stopping_pods).collect()
}

/// Whether a field that cannot be updated has to change. None of these objects holds data: a
/// StatefulSet's claims outlive it.
fn must_be_replaced(object: &Object, found: &Value) -> bool {
    let wanted = &object.body;
    let differs_in = |field| at(wanted, &[field]) != at(found, &[field]);
    match object.kind {
        Kind::Service => {
            let has_other_class = spec_field(wanted, "loadBalancerClass") != spec_field(found, "loadBalancerClass");
            let stays_a_load_balancer = [wanted, found].iter().all(|side| *spec_field(side, "type") == "LoadBalancer");
            is_headless(wanted) != is_headless(found) || (has_other_class && stays_a_load_balancer)
        }
        Kind::Secret => differs_in("type"),
        Kind::RoleBinding => differs_in("roleRef"),
        Kind::StatefulSet => claim_names(wanted) != claim_names(found),
        _ => false,
    }
}

fn is_headless(service: &Value) -> bool {
    *spec_field(service, "clusterIP") == "None"
}

/// The names of a StatefulSet's volume claim templates.
fn claim_names(stateful_set: &Value) -> BTreeSet<&str> {
    let claims = items_at(stateful_set, &["spec", "volumeClaimTemplates"]);
    claims.iter().filter_map(|claim| text_at(claim, &["metadata", "name"])).collect()
}

/// Gives a StatefulSet the values that it was `found` with in the fields that cannot be updated.
fn keep_immutable_fields(object: &mut Object, found: &Value) {
    if object.kind != Kind::StatefulSet {
        return;
    }
    for field in ["serviceName", "podManagementPolicy", "volumeClaimTemplates"] {
        put(&mut object.body, &["spec", field], spec_field(found, field).clone());
    }
    // The Go provider's have no `serviceName`.
    if let Some(spec) = object.body.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|_, field| !field.is_null());
    }
}

/// A field of an object's `spec`, which is null if it is absent.
fn spec_field<'a>(object: &'a Value, field: &str) -> &'a Value {
    at(object, &["spec", field])
}
