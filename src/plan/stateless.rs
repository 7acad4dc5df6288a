//! The library's plan: built objects against live ones, with no record.

use std::{collections::HashSet, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{
    apply,
    desired::stamped,
    node_ports,
    operation::{Action, Graph},
    prune,
};
use crate::{
    builder::{Built, Object, object::Kind},
    observed::{lease::Observed, object::LiveObject},
};

/// One step of a [`plan`]. Each must succeed before the next.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Write it by server-side apply, with force.
    Apply(Object),
    /// Delete it from the lease's namespace, in the foreground, and wait until it is gone. It holds no data.
    #[non_exhaustive]
    Delete {
        /// Such as `Deployment`.
        kind: String,
        /// Its `metadata.name`.
        name: String,
    },
}

/// The steps that take a lease's `live` objects to those that were `built`; none once they are equal. Node ports and
/// immutable fields are kept, and others' fields and objects are left alone. Each live object needs its `kind`.
///
/// Unlike the daemon it has no memory, so new settings give new pod templates, and nothing waits for readiness.
pub fn plan<'a>(built: &Built, live: impl IntoIterator<Item = &'a Value>) -> Vec<Step> {
    let namespace = built.objects().find(|object| object.kind == Kind::Namespace).map(Object::name).unwrap_or_default();
    let observed = observe(namespace, live);
    let node_ports = node_ports::known(&observed, &[]);
    let mut graph = Graph::default();
    let mut kept: HashSet<_> = built.objects().map(Object::key).collect();
    for object in built.objects() {
        for action in apply::need(stamped(object.clone()), &observed, &node_ports).into_actions() {
            // What has a step already, such as a workload that makes way for another, is not pruned as well.
            let (kind, name) = action.subject();
            kept.extend(kind_named(kind).map(|kind| (kind, name)));
            graph.add(action, &[]);
        }
    }
    prune::prune(&mut graph, &observed, &kept, &HashSet::new(), &[]);
    graph.into_operations().into_iter().map(|operation| step(operation.action)).collect()
}

/// The fields that say which object a live one is.
#[derive(Deserialize)]
struct ObjectHeader {
    kind: String,
    metadata: ObjectNames,
}

#[derive(Deserialize)]
struct ObjectNames {
    name: Option<String>,
    namespace: Option<String>,
}

/// Reads the `live` objects that belong to the lease in `namespace`, other than its pods and Jobs.
fn observe<'a>(namespace: &str, live: impl IntoIterator<Item = &'a Value>) -> Observed {
    let mut observed = Observed::default();
    for object in live {
        let Ok(ObjectHeader { kind, metadata }) = ObjectHeader::deserialize(object) else { continue };
        let Some(kind) = kind_named(&kind) else { continue };
        let name = metadata.name.unwrap_or_default();
        let is_of_lease = match kind {
            Kind::Pod | Kind::Job => false,
            Kind::Namespace => name == namespace,
            _ => metadata.namespace.unwrap_or_default() == namespace,
        };
        if is_of_lease {
            observed.objects.insert((kind, name), Arc::new(LiveObject::read(kind, object)));
        }
    }
    observed
}

fn kind_named(name: &str) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.as_str() == name)
}

/// The step for an action. With no record, every action that is not a write is a removal or the wait for one.
fn step(action: Action) -> Step {
    match action {
        Action::Create { object, .. } | Action::Update(object) => Step::Apply(object),
        removal => {
            let (kind, name) = removal.subject();
            Step::Delete { kind: kind.into(), name }
        }
    }
}
