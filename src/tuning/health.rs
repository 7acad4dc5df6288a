//! How a lease's pods have taken their move.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    base::time::later,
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
const CALM: Duration = Duration::from_mins(10);

fn pods(observed: &Observed) -> impl Iterator<Item = &Pod> {
    observed.pods.values().chain(&observed.last_evicted).map(|pod| &**pod).filter(|pod| pod.service.is_some())
}

fn are_all_ready(observed: &Observed) -> bool {
    lease_allocation::services(observed).iter().all(|(service, _)| {
        observed.pods_of(&service.name).filter(|pod| pod.is_live() && pod.ready).count() >= service.count as usize
    })
}

/// Only a lease that was healthy can show that a change has hurt it.
pub(super) fn is_healthy(observed: &Observed, now: Timestamp) -> bool {
    let is_shaky =
        |pod: &Pod| pod.is_live() && pod.last_stop.as_ref().is_some_and(|(time, _)| later(*time, CALM) > now);
    are_all_ready(observed) && !pods(observed).any(is_shaky)
}

/// By uid, the restarts of each pod that has had trouble.
pub(super) fn baseline(observed: &Observed) -> BTreeMap<String, u32> {
    pods(observed).filter(|pod| pod.restarts > 0 || pod.evicted).map(|pod| (pod.uid.clone(), pod.restarts)).collect()
}

/// A pod that does not have the requests that the record wants, and whether its node has said that it cannot.
pub(super) fn unresized<'a>(observed: &'a Observed, record: &'a LeaseRecord) -> impl Iterator<Item = &'a Pod> {
    let lags = |pod: &Pod| pod.size.given.is_some_and(|given| given != pod.size.asked);
    pods(observed).filter(move |pod| pod.is_live() && (resize::due(pod, &record.spec).is_some() || lags(pod)))
}

pub(super) fn judge(observed: &Observed, record: &LeaseRecord, tuned: &Tuned) -> GoalStatus {
    // From here on, what happens to its pods is the tenant's doing.
    if record.spec.state != DesiredState::Active || record.spec.revision != tuned.revision {
        return GoalStatus::Met;
    }
    match record.status.state_of(tuned.revision) {
        RevisionState::Failed if tuned.restarted_from.is_some() => {
            return GoalStatus::Failed(summary::message(observed));
        }
        RevisionState::Pending if tuned.restarted_from.is_some() => {
            return GoalStatus::Unmet("its new pods are not ready".into());
        }
        _ => {}
    }
    if let Some(harm) = pods(observed).filter(|_| tuned.was_healthy).find_map(|pod| harm(pod, tuned)) {
        return GoalStatus::Failed(harm);
    }
    if let Some(pod) = unresized(observed, record).find(|pod| tuned.was_healthy || pod.ready) {
        let obstacle = pod.size.obstacle.as_ref().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
        return GoalStatus::Unmet(format!("pod {} is not resized{obstacle}", pod.name));
    }
    if tuned.was_healthy && !are_all_ready(observed) {
        GoalStatus::Unmet("not all of its pods are ready".into())
    } else {
        GoalStatus::Met
    }
}

fn harm(pod: &Pod, tuned: &Tuned) -> Option<String> {
    let before = tuned.restarts.get(&pod.uid).copied();
    let what = if pod.evicted && before.is_none() {
        "was evicted"
    } else if !pod.is_live() {
        return None;
    } else if pod.restarts > before.unwrap_or(0) || (pod.started && !pod.ready && pod.created < tuned.at.0) {
        match &pod.last_stop {
            Some((_, reason)) if reason == "OOMKilled" => "was killed for lack of memory",
            Some(_) => "has stopped or restarted",
            None => "is no longer ready",
        }
    } else {
        return None;
    };
    Some(format!("pod {} {what}", pod.name))
}
