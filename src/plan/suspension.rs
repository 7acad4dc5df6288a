//! Stops a suspended lease's pods, and starts them again. Both go by what runs, so they work whatever has become of
//! the lease's revisions.

use jiff::Timestamp;

use super::operation::{Action, Existing, Graph, OperationId, PatchedField, REPLICAS_POINTER};
use crate::{
    builder::object::Kind,
    manifest::service::ServiceName,
    observed::lease::Observed,
    record::{canary::CanaryStatuses, tenancy::LeaseRecord},
};

/// The operations that leave the lease with no pod. None waits for another, so no refused write can keep a pod running.
pub(super) fn stop(observed: &Observed) -> Graph {
    let mut graph = Graph::default();
    let managed = observed.objects.iter().filter(|(_, live)| !live.deleting && (live.is_ours || observed.is_adopted()));
    for (key @ (kind, _), live) in managed {
        if live.workload.as_ref().is_some_and(|workload| workload.wanted > 0) {
            graph.add(scale(Existing::object(key, live), 0), &[]);
        } else if *kind == Kind::Job && live.outcome.is_none() {
            graph.add(Action::delete(Existing::object(key, live)), &[]);
        }
    }
    // No controller removes a pre-pull, or a replica that was evicted.
    for pod in observed.pods.values().filter(|pod| !pod.deleting) {
        if pod.is_prepull || (pod.has_ended && pod.service.is_some()) {
            graph.add(Action::delete(Existing::pod(pod)), &[]);
        }
    }
    graph
}

/// The statuses of the lease's canaries, each kept at its step with its clocks stopped.
pub(super) fn canary_statuses(record: &LeaseRecord, now: Timestamp) -> CanaryStatuses {
    record.status.rollouts.iter().map(|(service, status)| (service.clone(), status.suspended(now))).collect()
}

/// Starts the workloads that have no replicas, as they are, of each service whose update `is_held_back`. Its tenant
/// should not wait for a pre-pull or a job, and the job may need the running services.
pub(super) fn start_stopped(
    graph: &mut Graph,
    observed: &Observed,
    record: &LeaseRecord,
    isolated: &[OperationId],
    is_held_back: impl Fn(&ServiceName) -> bool,
) {
    for (name, number) in record.status.fallback.iter().filter(|(name, _)| is_held_back(name)) {
        let Some((service, _)) = observed.revision(*number).and_then(|revision| revision.service(name)) else {
            continue;
        };
        for (key, live) in observed.of_service(name, Kind::is_workload) {
            if !live.deleting && live.workload.as_ref().is_some_and(|workload| workload.wanted == 0) {
                graph.add(scale(Existing::object(key, live), service.count), isolated);
            }
        }
    }
}

/// Sets a workload's replica count, and nothing else.
fn scale(workload: Existing, replicas: u32) -> Action {
    Action::Patch { target: workload, fields: vec![PatchedField { pointer: REPLICAS_POINTER, value: replicas.into() }] }
}
