//! Gives each pod of a Deployment a rank from 0 to count-1; a canary has its own. A StatefulSet's pods have their ordinals.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::operation::{Action, Graph, existing_pod};
use crate::{
    builder::object::Kind,
    observed::{
        lease::Observed,
        pod::{Pod, RANK_ANNOTATION},
    },
};

/// The cost makes a scale-down take the highest ranks, so that the others stay in range.
pub(crate) fn annotations(rank: u32) -> Value {
    json!({RANK_ANNOTATION: rank.to_string(), "controller.kubernetes.io/pod-deletion-cost": (-i64::from(rank)).to_string()})
}

pub(crate) fn assign(graph: &mut Graph, observed: &Observed) {
    for (_, live) in observed.of_kind(|kind| kind == Kind::Deployment) {
        let (Some(service), Some(workload)) = (live.service.as_ref().or(live.canary_of.as_ref()), &live.workload)
        else {
            continue;
        };
        let mut pods: Vec<&Pod> = observed
            .pods_of(service)
            .filter(|pod| pod.is_live() && !pod.has_stable_name && pod.is_canary == live.canary_of.is_some())
            .collect();
        pods.sort_by_key(|pod| pod.created);
        let mut free: BTreeSet<u32> = (0..workload.wanted).collect();
        // Of two pods with one rank, the older keeps it.
        pods.retain(|pod| !pod.rank().is_some_and(|rank| free.remove(&rank)));
        // A rank that is too high moves only if a scale-down has taken a lower one, and after the newcomers.
        pods.sort_by_key(|pod| pod.rank().is_some());
        for (pod, rank) in pods.into_iter().zip(free) {
            graph.add(Action::Rank(existing_pod(pod), rank), &[]);
        }
    }
}
