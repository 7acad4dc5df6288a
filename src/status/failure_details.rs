//! What a failure's record may say: its cause, events and log lines, without the tenant's secrets.

use std::collections::BTreeMap;

use crate::{
    observed::{event::Event, lease::Observed, redaction::Redactor},
    plan::fault::{FailureReason, RevisionFault},
    record::status::RevisionFailure,
};

/// The most Events that a failure's record has.
const MAX_EVENTS: usize = 10;
/// How many of the failed pod's last log lines a failure's record has.
pub(crate) const KEPT_LOG_LINES: usize = 20;

/// The failure to record for `fault`, given the lease's `events`, oldest first. `None` if the revision only seemed
/// stalled, because a live pod is pulling its image.
pub(crate) fn describe(
    fault: &RevisionFault,
    events: &[Event],
    logs: &[String],
    observed: &Observed,
) -> Option<RevisionFailure> {
    if fault.reason == FailureReason::Stalled && is_pulling(events, observed) {
        return None;
    }
    let redactor = Redactor::of(observed);
    let about_the_pod =
        |event: &Event| fault.pod.as_deref().is_some_and(|pod| event.object.strip_prefix("Pod/") == Some(pod));
    let mut relevant: Vec<&Event> = events
        .iter()
        .filter(|event| about_the_pod(event) || (event.severity == "Warning" && !event.object.starts_with("Pod/")))
        .collect();
    // The last are kept, so the pod's own go last.
    relevant.sort_by_key(|event| about_the_pod(event));
    let shown = relevant.iter().rev().take(MAX_EVENTS).rev();
    Some(RevisionFailure {
        service: fault.service.clone(),
        reason: fault.reason.as_str().into(),
        message: redactor.clean(&fault.message),
        events: shown
            .map(|event| redactor.clean(&format!("{} {}: {}", event.object, event.reason, event.message)))
            .collect(),
        logs: logs.iter().map(|line| redactor.clean(line)).collect(),
    })
}

/// Whether a live pod is pulling its image. Its status does not tell a pull from a mount that hangs, but its events do.
fn is_pulling(events: &[Event], observed: &Observed) -> bool {
    // By pod, the pulls that have begun less those that have ended.
    let mut unfinished: BTreeMap<&str, i64> = BTreeMap::new();
    for event in events {
        let Some(pod) = event.object.strip_prefix("Pod/") else { continue };
        let change = match event.reason.as_str() {
            "Pulling" => 1,
            "Pulled" => -1,
            "Failed" if event.message.starts_with("Failed to pull") => -1,
            _ => 0,
        };
        *unfinished.entry(pod).or_default() += change * i64::from(event.count);
    }
    let waits = |name: &str| observed.pods.get(name).is_some_and(|pod| pod.is_live() && !pod.pulled);
    unfinished.into_iter().any(|(pod, pulls)| pulls > 0 && waits(pod))
}
