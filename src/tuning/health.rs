//! Judges how a lease's pods have taken their move to new commit levels.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    base::time::add_duration,
    capacity::lease_allocation,
    observed::{lease::Observed, pod::Pod},
    plan::resize,
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord, Tuned},
    },
    status::summary,
    steps::GoalStatus,
};

/// A container that stopped less than this long ago may be in a crash loop, and would stop again anyway.
const CRASH_LOOP_WINDOW: Duration = Duration::from_mins(10);

/// Whether all of the lease's replicas are ready, and none has stopped lately.
///
/// Only a lease that was healthy can show that a change has hurt it.
pub(super) fn is_healthy(observed: &Observed, now: Timestamp) -> bool {
    are_all_replicas_ready(observed) && !service_pods(observed).any(|pod| may_be_crash_looping(pod, now))
}

/// The restart count of each pod that has restarted or been evicted, by uid. A move stores it, to compare with later.
pub(super) fn restart_counts(observed: &Observed) -> BTreeMap<String, u32> {
    service_pods(observed)
        .filter(|pod| pod.restarts > 0 || pod.evicted)
        .map(|pod| (pod.uid.clone(), pod.restarts))
        .collect()
}

/// The live pods that do not run with the requests that the record wants.
pub(super) fn pods_awaiting_resize<'a>(
    observed: &'a Observed,
    record: &'a LeaseRecord,
) -> impl Iterator<Item = &'a Pod> {
    service_pods(observed)
        .filter(|pod| pod.is_live())
        .filter(|pod| resize::due(pod, &record.spec).is_some() || is_resize_pending_on_node(pod))
}

/// Judges the lease since the move that `tuned` describes.
pub(super) fn judge(observed: &Observed, record: &LeaseRecord, tuned: &Tuned) -> GoalStatus {
    // Once the lease is suspended or updated, what happens to its pods is the tenant's doing.
    if record.spec.state != DesiredState::Active || record.spec.revision != tuned.revision {
        return GoalStatus::Met;
    }
    if tuned.restarted_from.is_some() {
        match record.status.state_of(tuned.revision) {
            RevisionState::Failed => return GoalStatus::Failed(summary::message(observed)),
            RevisionState::Pending => return GoalStatus::Unmet("its new pods are not ready".into()),
            _ => {}
        }
    }
    if tuned.was_healthy {
        for pod in service_pods(observed) {
            if let Some(failure) = failure_since_move(pod, tuned) {
                return GoalStatus::Failed(format!("pod {} {failure}", pod.name));
            }
        }
    }
    if let Some(pod) = pods_awaiting_resize(observed, record).find(|pod| tuned.was_healthy || pod.ready) {
        let obstacle = pod.size.obstacle.as_ref().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
        return GoalStatus::Unmet(format!("pod {} is not resized{obstacle}", pod.name));
    }
    if tuned.was_healthy && !are_all_replicas_ready(observed) {
        return GoalStatus::Unmet("not all of its pods are ready".into());
    }
    GoalStatus::Met
}

/// What has gone wrong with `pod` since the move, if anything has, in words that follow the pod's name.
fn failure_since_move(pod: &Pod, tuned: &Tuned) -> Option<&'static str> {
    let restarts_before = tuned.restarts.get(&pod.uid).copied();
    if pod.evicted && restarts_before.is_none() {
        return Some("was evicted");
    }
    if !pod.is_live() {
        return None;
    }
    let has_restarted = pod.restarts > restarts_before.unwrap_or(0);
    let has_become_unready = pod.started && !pod.ready && pod.created < tuned.at.0;
    if !has_restarted && !has_become_unready {
        return None;
    }
    Some(match &pod.last_stop {
        Some((_, reason)) if reason == "OOMKilled" => "was killed for lack of memory",
        Some(_) => "has stopped or restarted",
        None => "is no longer ready",
    })
}

/// The pods of the lease's services, with the one that was last evicted.
fn service_pods(observed: &Observed) -> impl Iterator<Item = &Pod> {
    observed.pods.values().chain(&observed.last_evicted).map(|pod| &**pod).filter(|pod| pod.service.is_some())
}

fn are_all_replicas_ready(observed: &Observed) -> bool {
    lease_allocation::services(observed).iter().all(|(service, _)| {
        let ready = observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).count();
        ready >= service.count as usize
    })
}

fn may_be_crash_looping(pod: &Pod, now: Timestamp) -> bool {
    pod.is_live()
        && pod.last_stop.as_ref().is_some_and(|(stopped_at, _)| add_duration(*stopped_at, CRASH_LOOP_WINDOW) > now)
}

/// Whether the pod's spec asks for other requests than its kubelet has given it.
fn is_resize_pending_on_node(pod: &Pod) -> bool {
    pod.size.allocated.is_some_and(|given| given != pod.size.requested)
}
