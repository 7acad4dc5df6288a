//! Gives each pod of a Deployment a rank from 0 to count-1; a canary or a side of an experiment has its own. A StatefulSet's pods have their ordinals.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::operation::{Action, Existing, Graph};
use crate::{
    builder::object::Kind,
    observed::{
        lease::Observed,
        pod::{Pod, RANK_ANNOTATION},
    },
};

/// The annotations of a pod that has `rank`. The deletion cost makes a scale-down take the highest ranks, so that the
/// others stay in range.
pub(crate) fn annotations(rank: u32) -> Value {
    json!({
        RANK_ANNOTATION: rank.to_string(),
        "controller.kubernetes.io/pod-deletion-cost": (-i64::from(rank)).to_string(),
    })
}

/// Adds a rank for each pod that has none, shares its own with another pod, or has one that is out of range.
pub(super) fn assign(graph: &mut Graph, observed: &Observed) {
    for (_, live) in observed.of_kind(|kind| kind == Kind::Deployment) {
        let Some(service) = live.owning_service() else { continue };
        let Some(workload) = &live.workload else { continue };
        let pods =
            observed.pods_of(service).filter(|pod| pod.is_live() && !pod.has_stable_name && pod.role == live.role);
        assign_in_deployment(graph, pods.collect(), workload.wanted);
    }
}

/// Hands the ranks below `replicas` that no pod has to the `pods` that need one.
fn assign_in_deployment(graph: &mut Graph, mut pods: Vec<&Pod>, replicas: u32) {
    let mut free: BTreeSet<u32> = (0..replicas).collect();
    let mut in_need = Vec::new();
    // Of two pods with one rank, the older keeps it.
    pods.sort_by_key(|pod| pod.created);
    for pod in pods {
        match pod.rank() {
            Some(rank) if free.contains(&rank) => {
                free.remove(&rank);
            }
            _ => in_need.push(pod),
        }
    }
    // A rank that is too high moves only if a scale-down has taken a lower one, and after the newcomers.
    in_need.sort_by_key(|pod| pod.rank().is_some());
    for (pod, rank) in in_need.into_iter().zip(free) {
        graph.add(Action::Rank { pod: Existing::pod(pod), rank }, &[]);
    }
}
