//! Judges whether a pending revision has failed: by an image that cannot be pulled, a crash loop, or a timeout.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    context::PlanContext,
    fault::{FailureReason, RevisionFault},
};
use crate::{
    base::time::add_duration,
    builder::{object::Kind, policy, role::PodRole},
    manifest::service::ServiceName,
    observed::{lease::Observed, pod::Pod},
    record::{revision::Revision, tenancy::LeaseRecord},
};

/// How often a pull that fails for no lasting reason is looked at. Its Events then tell whether it has failed for good.
const PULL_PATIENCE: Duration = Duration::from_secs(30);

/// How much later than the daemon's own clock says the API server may date a new revision's Secret.
pub(crate) const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

/// A service that the revision is waiting for.
pub(super) struct Awaited<'a> {
    pub service: ServiceName,
    /// The pods that this revision made.
    pub new_pods: Vec<&'a Pod>,
    /// The last time that any of its pods got further.
    pub progressed: Option<Timestamp>,
}

/// When the wanted revision was stored. An older pod or Job is an earlier revision's.
///
/// The API server's clock is used where it can be, as that has dated the pods and Jobs.
pub(super) fn revision_sent_at(observed: &Observed, record: &LeaseRecord) -> Timestamp {
    let stored_at = observed.stored_revision(record.spec.revision).map(|stored| stored.created);
    time_sent_if_restored(observed, record).or(stored_at).unwrap_or_default()
}

/// When the wanted revision was sent, if its Secret is so much younger that it must be a restored copy.
pub(super) fn time_sent_if_restored(observed: &Observed, record: &LeaseRecord) -> Option<Timestamp> {
    let wanted = record.spec.revision;
    let sent_at = record.spec.revisions.iter().find(|entry| entry.number == wanted)?.created_at.0;
    (observed.stored_revision(wanted)?.created > add_duration(sent_at, MAX_CLOCK_SKEW)).then_some(sent_at)
}

/// Judges the wanted revision by the services that it waits for. Gives its fault, or else the time to look again.
pub(super) fn judge(
    awaited: &[Awaited<'_>],
    observed: &Observed,
    record: &LeaseRecord,
    context: &PlanContext<'_>,
) -> Result<Option<Timestamp>, RevisionFault> {
    let Some(first) = awaited.first() else { return Ok(None) };
    let mut next_checks = Vec::new();
    for (service, pod) in new_pods(awaited) {
        next_checks.extend(judge_pod(service, pod, context)?);
    }

    let timeout_fault = |reason, cause: &str, limit| {
        let cause = format!("{cause} {}", humantime::format_duration(limit));
        match new_pods(awaited).find(|(_, pod)| !pod.ready) {
            Some((service, pod)) => fault(reason, service, Some(pod), &cause),
            None => fault(reason, &first.service, None, &cause),
        }
    };
    let limits = &context.settings.rollouts;

    let began = clock_start(observed, record, context);
    let start_time = longest_start(observed, record, context);
    let time_for_each = limits.timeout + start_time + longest_extra_grace(observed, context);
    let time_limit = time_for_each.saturating_mul(pulls_done(observed, record).saturating_add(1));
    let times_out_at = add_duration(began, time_limit);
    if context.now >= times_out_at {
        return Err(timeout_fault(FailureReason::TimedOut, "it was not ready after", time_limit));
    }

    let progress = awaited.iter().filter_map(|awaited| awaited.progressed).chain(context.last_active);
    let last_active = progress.fold(began, Timestamp::max);
    let stalls_at =
        add_duration(last_active, limits.idle_timeout + start_time + longest_min_ready(observed, record, context));
    if context.now >= stalls_at {
        return Err(timeout_fault(FailureReason::Stalled, "it made no progress for", limits.idle_timeout + start_time));
    }

    next_checks.extend([times_out_at, stalls_at]);
    Ok(next_checks.into_iter().min())
}

/// Each pod that the revision made, with its service.
fn new_pods<'a>(awaited: &'a [Awaited<'a>]) -> impl Iterator<Item = (&'a ServiceName, &'a Pod)> {
    awaited.iter().flat_map(|awaited| awaited.new_pods.iter().map(|pod| (&awaited.service, *pod)))
}

/// Judges one new pod. Gives its fault, or else the time at which a pull that keeps failing will be one.
fn judge_pod(service: &ServiceName, pod: &Pod, context: &PlanContext<'_>) -> Result<Option<Timestamp>, RevisionFault> {
    let last_seen_pulling = pod.created.max(context.timeouts_start_at).max(context.last_active.unwrap_or_default());
    let pull_deadline = add_duration(last_seen_pulling, PULL_PATIENCE);
    if pod.cannot_pull() && (pod.is_pull_refused() || context.now >= pull_deadline) {
        return Err(fault(FailureReason::ImagePull, service, Some(pod), "its image cannot be pulled"));
    }
    if pod.is_crashing() {
        let cause = format!("its container has been restarted {} times, and has stopped again", pod.restarts);
        return Err(fault(FailureReason::Crashing, service, Some(pod), &cause));
    }
    Ok(pod.cannot_pull().then_some(pull_deadline))
}

/// The time from which the revision's timeouts count.
fn clock_start(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Timestamp {
    let status = &record.status;
    let progressing_since = record.timeouts_began().map_or(context.now, |since| since.0);
    // Time in which we could not see the cluster is not held against the revision.
    let start = progressing_since.max(context.timeouts_start_at);
    // Nor is the time of a canary's earlier steps, or of jobs, which have limits of their own.
    let step_starts = status.rollouts.values().map(|canary| canary.position.since.0);
    let job_ends = observed.of_kind(|kind| kind == Kind::Job).filter_map(|(_, job)| job.ended_at);
    step_starts.chain(job_ends).fold(start, Timestamp::max)
}

/// How many of the wanted revision's pre-pulls and pods have their image. Replicas are replaced in turn, and each may have
/// a node that must pull it anew.
fn pulls_done(observed: &Observed, record: &LeaseRecord) -> u32 {
    let sent_at = revision_sent_at(observed, record);
    let new_pods =
        observed.pods.values().filter(|pod| pod.service.is_some() && pod.is_live() && pod.created >= sent_at);
    let pulls = new_pods.filter(|pod| pod.pulled).count() + record.status.prepulled.len();
    pulls.try_into().unwrap_or(u32::MAX)
}

/// The longest that the probes of the wanted revision let a container take to start.
fn longest_start(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Duration {
    let services = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
    services.map(|(service, _)| policy::startup_allowance(service, context.settings)).max().unwrap_or_default()
}

/// The most that a policy's `grace` adds to the time in which an old pod stops. It may be any earlier revision's.
fn longest_extra_grace(observed: &Observed, context: &PlanContext<'_>) -> Duration {
    let policies =
        observed.all_revisions().flat_map(Revision::services).map(|(service, _)| policy::of(service, context.settings));
    let longest = policies.map(|policy| policy::grace(&policy, context.settings)).max();
    longest.unwrap_or_default().saturating_sub(policy::DEFAULT_GRACE)
}

/// The longest that a pod of the wanted revision must be ready before it is available. It shows no progress meanwhile.
fn longest_min_ready(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Duration {
    let services = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
    services.map(|(service, _)| policy::min_ready(service, context.settings)).max().unwrap_or_default()
}

/// A fault whose message is `cause`, followed by the state of `pod`.
fn fault(reason: FailureReason, service: &ServiceName, pod: Option<&Pod>, cause: &str) -> RevisionFault {
    let detail = match pod {
        None => String::new(),
        Some(pod) if pod.detail.is_empty() => format!(": {}", pod.state),
        // The cause says already that it crashes.
        Some(pod) if reason == FailureReason::Crashing => format!(": {}", pod.detail),
        Some(pod) => format!(": {}: {}", pod.state, pod.detail),
    };
    // Otherwise its tenant would look for the cause in the new version.
    let is_of_baseline = pod.is_some_and(|pod| pod.role == PodRole::Baseline);
    let subject = if is_of_baseline { "its experiment's baseline, which runs the old version, failed: " } else { "" };
    RevisionFault {
        reason,
        service: service.clone(),
        pod: pod.map(|pod| pod.name.clone()),
        message: format!("{subject}{cause}{detail}"),
    }
}
