//! Stops a suspended lease's pods, and starts them again. Both go by what runs, so they work whatever has become of
//! the lease's revisions.

use super::operation::{Action, Graph, OperationId, delete_pod, existing};
use crate::{
    builder::object::Kind,
    observed::lease::Observed,
    record::{canary::CanaryStatuses, tenancy::LeaseRecord},
};

const REPLICAS: &str = "/spec/replicas";

/// The operations that leave the lease with no pod. None waits for another, so no refused write can keep a pod running.
pub(crate) fn stop(observed: &Observed) -> Graph {
    let mut graph = Graph::default();
    let managed = observed.objects.iter().filter(|(_, live)| !live.deleting && (live.ours || observed.is_adopted()));
    for (key, live) in managed {
        if live.workload.as_ref().is_some_and(|workload| workload.wanted > 0) {
            graph.add(Action::Patch(existing(key, live), vec![(REPLICAS, 0.into())]), &[]);
        } else if key.0 == Kind::Job && live.ended.is_none() {
            graph.add(Action::Delete(existing(key, live)), &[]);
        }
    }
    // No controller removes a pre-pull, or a replica that was evicted.
    for pod in observed.pods.values().filter(|pod| !pod.deleting) {
        if pod.is_prepull || (pod.has_ended && pod.service.is_some()) {
            graph.add(delete_pod(pod), &[]);
        }
    }
    graph
}

/// The lease's canaries, each kept at its step with its clocks stopped.
pub(crate) fn canary_statuses(record: &LeaseRecord, now: jiff::Timestamp) -> CanaryStatuses {
    record
        .status
        .rollouts
        .iter()
        .map(|(service, canary_status)| (service.clone(), canary_status.suspended(now)))
        .collect()
}

/// Starts the workloads that have no replicas, as they are, of each service whose update `is_held_back`. Its tenant
/// should not wait for a pre-pull or a job, and the job may need the running services.
pub(crate) fn start_stopped(
    graph: &mut Graph,
    observed: &Observed,
    record: &LeaseRecord,
    isolated: &[OperationId],
    is_held_back: impl Fn(&str) -> bool,
) {
    for (name, number) in record.status.fallback.iter().filter(|(name, _)| is_held_back(name)) {
        let Some((service, _)) = observed.revision(*number).and_then(|revision| revision.service(name)) else {
            continue;
        };
        for (key, live) in observed.of_service(name, Kind::is_workload) {
            if !live.deleting && live.workload.as_ref().is_some_and(|workload| workload.wanted == 0) {
                graph.add(Action::Patch(existing(key, live), vec![(REPLICAS, service.count.into())]), isolated);
            }
        }
    }
}
