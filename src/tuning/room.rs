//! Keeps the autopilot from raising requests past what a node has.
//!
//! The scheduler counts a request as soon as it is asked for, even if the kubelet cannot give it. On a node that is
//! overdrawn like that, a pod that stops has no place to come back to.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    effect::TuningGoal,
    leases::{Leases, is_settled, open_leases},
};
use crate::{
    capacity::{
        fit::{Outlook, ProjectedCluster, Requester},
        ledger::Ledger,
    },
    lease::LeaseNamespace,
    observed::lease::Observed,
    plan::resize,
    resources::amounts::Amounts,
    settings::Settings,
};

/// An amount on each node, by the node's name.
pub(crate) type ByNode = BTreeMap<String, Amounts>;

/// What is free on each node, once every replica that was admitted or reserved has its place.
pub(crate) fn free_by_node(ledger: &Ledger, settings: &Settings, now: Timestamp) -> ByNode {
    ProjectedCluster::with_outlook(ledger, settings, now, Requester::default(), Outlook::Sold).free_by_node()
}

/// Those of the leases in `queue` that can have the `goal`'s requests, each after the ones before it.
pub(super) fn leases_with_room<'a>(
    queue: Vec<&'a LeaseNamespace>,
    leases: &Leases,
    goal: &TuningGoal<'_>,
    mut free: ByNode,
) -> Vec<&'a LeaseNamespace> {
    let mut by_namespace = BTreeMap::new();
    for lease in open_leases(leases) {
        by_namespace.insert(lease.namespace, lease.observed);
        // An earlier wave's pods may not have been resized yet.
        for pod in lease.observed.pods.values() {
            if let Some(wanted) = resize::due(pod, &lease.record.spec)
                && let Some(free) = pod.usage.node.as_ref().and_then(|node| free.get_mut(node))
            {
                *free -= growth(pod.size.requested.over(Amounts::default()), wanted.over(Amounts::default()));
            }
        }
    }
    let mut with_room = Vec::new();
    for namespace in queue {
        let Some(needs) = by_namespace.get(namespace).and_then(|observed| growth_by_node(observed, goal)) else {
            continue;
        };
        if needs.iter().all(|(node, needed)| free.get(node).is_some_and(|free| free.covers(needed))) {
            for (node, needed) in needs {
                free.entry(node).and_modify(|free| *free -= needed);
            }
            with_room.push(namespace);
        }
    }
    with_room
}

/// How much more the lease's pods would request on each node. `None` if a replica that would grow has no settled place.
fn growth_by_node(observed: &Observed, goal: &TuningGoal<'_>) -> Option<ByNode> {
    let record = observed.readable_record()?;
    let mut needs = ByNode::new();
    for effect in goal.all_effects(observed) {
        let each = growth(effect.before, effect.after);
        if each == Amounts::default() {
            continue;
        }
        let live = observed.pods_of(&effect.service.name).filter(|pod| pod.is_live());
        let nodes: Vec<&String> = live.filter_map(|pod| pod.usage.node.as_ref()).collect();
        if !is_settled(record) || nodes.len() < effect.service.count as usize {
            return None;
        }
        for node in nodes {
            *needs.entry(node.clone()).or_default() += each;
        }
    }
    Some(needs)
}

fn growth(before: Amounts, after: Amounts) -> Amounts {
    (after - before).at_least(Amounts::default())
}
