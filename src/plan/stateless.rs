//! The library's plan: built objects against live ones, with no record.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;

use super::{
    apply::{self, Need},
    desired::stamped,
    node_ports,
    operation::{Action, Graph},
    prune,
};
use crate::{
    base::json::{metadata, text_at},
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
    let mut observed = Observed::default();
    for object in live {
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| text_at(object, &["kind"]) == Some(kind.as_str()) && !matches!(kind, Kind::Pod | Kind::Job));
        if let Some(kind) = kind
            .filter(|kind| metadata(object, if *kind == Kind::Namespace { "name" } else { "namespace" }) == namespace)
        {
            observed.objects.insert((kind, metadata(object, "name")), Arc::new(LiveObject::read(kind, object)));
        }
    }
    let (ports, mut graph) = (node_ports::known(&observed, &[]), Graph::default());
    let mut kept: HashSet<_> = built.objects().map(Object::key).collect();
    for object in built.objects() {
        let actions = match apply::need(stamped(object.clone()), &observed, &ports) {
            Need::Nothing => Vec::new(),
            Need::Now(action) => vec![action],
            Need::After(first, action) => first.into_iter().chain([action]).collect(),
        };
        for action in actions {
            kept.extend(
                observed
                    .objects
                    .keys()
                    .filter(|(kind, name)| action.subject() == (kind.as_str(), name.clone()))
                    .cloned(),
            );
            graph.add(action, &[]);
        }
    }
    prune::prune(&mut graph, &observed, &kept, &HashSet::new(), &[]);
    let step = |action: Action| match action {
        Action::Create(object) | Action::Update(object) => Step::Apply(object),
        removal => {
            let (kind, name) = removal.subject();
            Step::Delete { kind: kind.into(), name }
        }
    };
    graph.0.into_iter().map(|operation| step(operation.action)).collect()
}
