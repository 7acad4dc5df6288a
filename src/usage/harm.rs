//! Finds pods that over-commit of memory has just killed or evicted.
//!
//! A pod that reaches its own limit is killed on any node, and any tenant can bring that about. So a kill counts only
//! on a node that has more memory leased than it has, and that was short of it at the time.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    base::time::add_duration,
    capacity::ledger::Ledger,
    observed::{lease::Leases, pod::Pod},
    resources::amounts::{Resource, to_float},
};

/// How long after a kill or an eviction it still counts, and how far from it the node may have been seen short.
const MAX_AGE: Duration = Duration::from_mins(5);

/// A pod that was killed or evicted because its node was over-committed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Harm {
    pub at: Timestamp,
    /// What happened, to which pod and on which node.
    pub description: String,
    /// How many times over the node's memory was leased.
    pub overcommit: f64,
}

/// The latest harm that is still fresh at `now`. `short_of_memory_at` says when each node was last seen short.
pub(crate) fn latest(
    leases: &Leases,
    ledger: &Ledger,
    short_of_memory_at: &BTreeMap<String, Timestamp>,
    now: Timestamp,
) -> Option<Harm> {
    let mut all = Vec::new();
    for (namespace, observed) in leases {
        for pod in observed.pods.values().chain(&observed.last_evicted) {
            let Some(Incident { at, node, verb }) = incident(pod, ledger, short_of_memory_at) else { continue };
            let Some(overcommit) = overcommit(node, ledger, pod) else { continue };
            if now < add_duration(at, MAX_AGE) && overcommit > 1.0 {
                let description =
                    format!("pod {namespace}/{} was {verb} on {node}, which ran short of memory", pod.name);
                all.push(Harm { at, description, overcommit });
            }
        }
    }
    all.into_iter().max_by(|a, b| a.at.cmp(&b.at).then_with(|| a.description.cmp(&b.description)))
}

/// What happened to a pod on a node that was short of memory.
struct Incident<'a> {
    at: Timestamp,
    node: &'a str,
    verb: &'static str,
}

fn incident<'a>(pod: &'a Pod, ledger: &Ledger, short_at: &BTreeMap<String, Timestamp>) -> Option<Incident<'a>> {
    if let Some(eviction) = &pod.memory_eviction {
        return Some(Incident { at: eviction.at, node: &eviction.node, verb: "evicted" });
    }
    let at = pod.oom_killed_at()?;
    let node = pod.usage.node.as_ref()?;
    let has_pressure = ledger.node(node)?.has_memory_pressure;
    let was_short = short_at.get(node).is_some_and(|short_at| at <= add_duration(*short_at, MAX_AGE));
    (has_pressure || was_short).then_some(Incident { at, node, verb: "OOM-killed" })
}

/// How many times over the node's memory for leases is leased, with that of `pod` too.
fn overcommit(name: &str, ledger: &Ledger, pod: &Pod) -> Option<f64> {
    let load = ledger.load_of(name);
    let for_leases = ledger.node(name)?.allocatable - load.others;
    // The ledger no longer counts a pod that has ended.
    let leased = if pod.usage.node.is_none() { load.leased + pod.usage.limits } else { load.leased };
    Some(to_float(leased.get(Resource::Memory)) / to_float(for_leases.get(Resource::Memory).max(1)))
}
