//! What is said about the nodes of a lease's pods. Tenants learn what happens and when; only the operator learns where.

use jiff::Timestamp;

use crate::observed::{lease::Observed, node::NodeTrouble, pod::Pod};

/// The most pods that one sentence names.
const MAX_NAMED_PODS: usize = 3;

/// Something that takes a lease's pods from their node.
pub(crate) struct Disruption {
    /// The reason of the condition and of its Event.
    pub reason: &'static str,
    pub message: String,
}

/// The loss of a node with the lease's pods, or else the earliest maintenance of one.
pub(crate) fn disruption(observed: &Observed) -> Option<Disruption> {
    let mut lost_since = None;
    let mut drained_at = None;
    for trouble in observed.troubled_nodes.values() {
        let (earliest, time) = match trouble {
            NodeTrouble::Lost { since } => (&mut lost_since, *since),
            NodeTrouble::Maintenance(maintenance) => (&mut drained_at, maintenance.at),
            NodeTrouble::Closed(_) => continue,
        };
        *earliest = Some(earliest.map_or(time, |known: Timestamp| known.min(time)));
    }
    if let Some(since) = lost_since {
        let message = format!("a node that has its pods has not been ready since {since}");
        return Some(Disruption { reason: "NodeLost", message });
    }
    let message = format!("a node that has its pods is drained from {}, and they will be replaced", drained_at?);
    Some(Disruption { reason: "MaintenanceScheduled", message })
}

/// What an operator should know and do about the nodes of the lease's pods, in a clause each.
pub(crate) fn advice(observed: &Observed, now: Timestamp) -> Vec<String> {
    let is_held_up = observed.readable_record().is_some_and(|record| record.status.held_up().is_some());
    let mut clauses = Vec::new();
    for (node, trouble) in &observed.troubled_nodes {
        let on_node = observed.pods.values().filter(|pod| pod.usage.node.as_ref() == Some(node));
        let pods = list_pods(on_node.map(|pod| &**pod));
        match trouble {
            NodeTrouble::Lost { .. } => {
                clauses.push(format!("node {node} is not ready and has {pods}: {}", remedy(node)));
            }
            NodeTrouble::Maintenance(maintenance) => {
                clauses.push(format!("node {node} has {pods}, and is drained from {}", maintenance.at));
            }
            NodeTrouble::Closed(obstacle) if is_held_up => {
                clauses.push(format!("node {node} has {pods}, and is {obstacle}"));
            }
            NodeTrouble::Closed(_) => {}
        }
    }
    let stuck = observed.pods.values().find(|pod| pod.is_overdue(now) && !observed.is_on_lost_node(pod));
    if let Some(pod) = stuck
        && let Some(node) = &pod.usage.node
    {
        clauses.push(format!(
            "node {node} has not stopped pod {}: check its kubelet and device plugins, and the pod's finalizers",
            pod.name
        ));
    }
    clauses
}

/// How an operator frees the pods of a lost node.
pub(crate) fn remedy(node: &str) -> String {
    format!(
        "bring it back, or make sure that it is off and run \
         `kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`"
    )
}

fn list_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> String {
    let names: Vec<&str> = pods.map(|pod| pod.name.as_str()).collect();
    match names.as_slice() {
        [only] => format!("pod {only}"),
        few if few.len() <= MAX_NAMED_PODS => format!("pods {}", few.join(", ")),
        many => format!("{} of its pods", many.len()),
    }
}
