//! What a failure's record may say: its cause, events and log lines, without the tenant's secrets.

use std::sync::Arc;

use crate::{
    observed::{event::Event, lease::Observed, pod::Pod, redaction::Redactor},
    plan::fault::{FailureReason, RevisionFault},
    record::status::RevisionFailure,
};

/// The most Events that a failure's record has.
const MAX_EVENTS: usize = 10;
/// How many of the failed pod's last log lines a failure's record has.
pub(crate) const KEPT_LOG_LINES: usize = 20;

/// How often a pull may fail for no lasting reason, such as a reset connection, before its revision does.
const MAX_FAILED_PULLS: u32 = 3;

/// The failure to record for `fault`, given the lease's `events`, oldest first. `None` if the revision only seemed to have
/// failed, because a pod may be pulling its image.
pub(crate) fn describe(
    fault: &RevisionFault,
    events: &[Event],
    logs: &[String],
    observed: &Observed,
) -> Option<RevisionFailure> {
    let is_pulling = |pod: &Arc<Pod>| may_be_pulling(pod, events) && !observed.is_on_lost_node(pod);
    let is_only_slow = match fault.reason {
        FailureReason::Stalled => observed.pods.values().any(is_pulling),
        FailureReason::ImagePull => fault.pod.as_ref().and_then(|name| observed.pods.get(name)).is_some_and(is_pulling),
        _ => false,
    };
    if is_only_slow {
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

/// Whether `pod` may be pulling its image.
///
/// Its status does not tell: a pull looks like a mount that hangs, and a retry that goes well shows the last try's error.
/// Its Events do, but those of a long pull expire. So it is taken to be pulling unless its Events show something else.
fn may_be_pulling(pod: &Pod, events: &[Event]) -> bool {
    let awaits_image = pod.cannot_pull() || ["ContainerCreating", "PodInitializing"].contains(&pod.state.as_str());
    if !pod.is_live() || pod.pulled || !awaits_image || pod.is_pull_refused() {
        return false;
    }
    let is_its_own = |event: &&Event| {
        event.object.strip_prefix("Pod/") == Some(&pod.name) && ["", &pod.uid].contains(&event.object_uid.as_str())
    };
    let mut begun = 0_u32;
    let mut failed = 0_u32;
    let mut is_held_up_otherwise = false;
    let mut has_pulled = false;
    for event in events.iter().filter(is_its_own) {
        match event.reason.as_str() {
            "Pulling" => begun = begun.saturating_add(event.count),
            // It may be an init container's image, after which the service's own is still to be pulled.
            "Pulled" => {
                has_pulled = true;
                begun = 0;
                failed = 0;
                is_held_up_otherwise = false;
            }
            "Failed" if event.message.starts_with("Failed to pull") => failed = failed.saturating_add(event.count),
            // The first follow each failed pull. The second are over, as the pod has a node.
            "Failed" | "FailedScheduling" => {}
            _ => is_held_up_otherwise |= event.severity == "Warning",
        }
    }
    if has_pulled && begun == 0 {
        return false;
    }
    begun > failed || (failed < MAX_FAILED_PULLS && !is_held_up_otherwise)
}
