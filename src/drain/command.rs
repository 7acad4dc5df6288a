//! What an operator's commands, and the passing of time, do to a node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    base::{diagnostic::quote, rejection::Rejection, time::floor_to_second},
    observed::node::Node,
    record::maintenance::{MAINTENANCE_ANNOTATION, Maintenance},
};

/// What an operator asks of a node. It travels between replicas as JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DrainCommand {
    /// Drains it from this time on, or from now.
    Drain(Option<Timestamp>),
    /// Calls its maintenance off, or ends it.
    Undrain,
}

/// The state to give a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeChange {
    pub maintenance: Option<Maintenance>,
    pub is_cordoned: bool,
}

impl NodeChange {
    /// The change as a JSON merge patch.
    pub fn patch(&self) -> Value {
        json!({
            "metadata": {"annotations": {MAINTENANCE_ANNOTATION: self.maintenance.as_ref().map(Maintenance::encode)}},
            "spec": {"unschedulable": self.is_cordoned.then_some(true)},
        })
    }

    /// The change that begins the drain of `node`.
    fn start(node: &Node, at: Timestamp) -> Self {
        Self {
            maintenance: Some(Maintenance { at, has_started: true, was_cordoned: node.is_cordoned }),
            is_cordoned: true,
        }
    }

    fn unless_in_place(self, node: &Node) -> Option<Self> {
        (self != Self { maintenance: node.stored_maintenance, is_cordoned: node.is_cordoned }).then_some(self)
    }
}

/// The refusal of a name that no node has.
pub(crate) fn no_such_node(name: &str) -> Rejection {
    Rejection::NotFound(format!("there is no node {}; `leasehold capacity` lists them", quote(name)))
}

/// What `command` changes of `node`, if anything.
pub(crate) fn decide(command: DrainCommand, node: &Node, now: Timestamp) -> Result<Option<NodeChange>, Rejection> {
    let under_way = node.maintenance().filter(|maintenance| maintenance.has_started);
    let change = match (command, under_way) {
        (DrainCommand::Undrain, _) => {
            let is_cordoned = under_way.map_or(node.is_cordoned, |maintenance| maintenance.was_cordoned);
            NodeChange { maintenance: None, is_cordoned }
        }
        (DrainCommand::Drain(Some(at)), None) if at > now => {
            let maintenance = Maintenance { at: floor_to_second(at), has_started: false, was_cordoned: false };
            NodeChange { maintenance: Some(maintenance), is_cordoned: node.is_cordoned }
        }
        (DrainCommand::Drain(Some(at)), Some(_)) if at > now => {
            let name = &node.name;
            return Err(Rejection::Conflict(format!(
                "the drain of {name} has begun; run `leasehold undrain {name}` first"
            )));
        }
        (DrainCommand::Drain(_), Some(_)) => return Ok(None),
        (DrainCommand::Drain(_), None) => NodeChange::start(node, floor_to_second(now)),
    };
    Ok(change.unless_in_place(node))
}

/// The change that is due by itself: the start of an announced drain, or the end of one whose node was uncordoned.
pub(crate) fn due(node: &Node, now: Timestamp) -> Option<NodeChange> {
    match node.maintenance() {
        Some(Maintenance { at, has_started: false, .. }) if at <= now => Some(NodeChange::start(node, at)),
        Some(_) => None,
        None => NodeChange { maintenance: None, is_cordoned: node.is_cordoned }.unless_in_place(node),
    }
}
