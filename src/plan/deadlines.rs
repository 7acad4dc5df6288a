//! Has a pending revision failed?

use std::time::Duration;

use jiff::Timestamp;

use super::{
    context::PlanContext,
    fault::{FailureReason, RevisionFault},
};
use crate::{
    base::time::later,
    builder::policy,
    observed::{lease::Observed, pod::Pod},
    record::{revision::Revision, tenancy::LeaseRecord},
};

/// A pull that fails for no lasting reason is retried for this long.
const PULL_PATIENCE: Duration = Duration::from_secs(30);

/// A service that the revision is waiting for.
pub(crate) struct Awaited<'a> {
    pub service: String,
    /// The pods that this revision made.
    pub new_pods: Vec<&'a Pod>,
    /// The last time that any of its pods got further.
    pub progressed: Option<Timestamp>,
}

/// The fault, or else the time to look again.
pub(crate) fn judge(
    awaited: &[Awaited<'_>],
    observed: &Observed,
    record: &LeaseRecord,
    context: &PlanContext<'_>,
) -> Result<Option<Timestamp>, RevisionFault> {
    let Some(first) = awaited.first() else { return Ok(None) };
    let fault = |reason, service: &str, pod: Option<&Pod>, cause: &str| {
        let detail = pod.map(|pod| format!(": {} {}", pod.state, pod.detail)).unwrap_or_default();
        RevisionFault {
            reason,
            service: service.into(),
            pod: pod.map(|pod| pod.name.clone()),
            message: format!("{cause}{}", detail.trim_end()),
        }
    };
    let (limits, now) = (&context.settings.rollouts, context.now);
    let mut checks = Vec::new();
    for (service, pod) in awaited.iter().flat_map(|awaited| awaited.new_pods.iter().map(|pod| (&awaited.service, *pod)))
    {
        let patience = later(pod.created.max(context.timeouts_start_at), PULL_PATIENCE);
        if pod.cannot_pull() && (is_lasting(pod) || now >= patience) {
            return Err(fault(FailureReason::ImagePull, service, Some(pod), "its image cannot be pulled"));
        } else if pod.is_crashing() {
            return Err(fault(
                FailureReason::Crashing,
                service,
                Some(pod),
                &format!("its container stopped after each of {} restarts", pod.restarts),
            ));
        }
        checks.extend(pod.cannot_pull().then_some(patience));
    }

    // Time in which we could not see the cluster is not held against the revision.
    let status = &record.status;
    let since = status.progressing_since.as_ref().filter(|_| status.observed_generation == record.generation);
    // Nor is the time of a canary's earlier steps, or of jobs, which have limits of their own.
    let steps = status.rollouts.values().map(|canary_status| canary_status.position.since.0);
    let jobs = observed.pods.values().filter(|pod| pod.job.is_some()).filter_map(|pod| Some(pod.last_stop.as_ref()?.0));
    let began =
        steps.chain(jobs).fold(since.map_or(now, |since| since.0).max(context.timeouts_start_at), Timestamp::max);
    let active =
        awaited.iter().filter_map(|awaited| awaited.progressed).chain(context.last_active).fold(began, Timestamp::max);
    let wanted = observed.revision(record.spec.revision).into_iter().flat_map(Revision::services);
    let min_ready = wanted.map(|(service, _)| policy::min_ready(service, context.settings)).max().unwrap_or_default();
    let deadlines = [
        (FailureReason::TimedOut, later(began, limits.timeout), "it was not ready after", limits.timeout),
        (
            FailureReason::Stalled,
            later(active, limits.idle_timeout + min_ready),
            "it made no progress for",
            limits.idle_timeout,
        ),
    ];
    for (reason, deadline, cause, limit) in deadlines {
        if now >= deadline {
            let mut unready = awaited
                .iter()
                .flat_map(|a| a.new_pods.iter().filter(|pod| !pod.ready).map(|pod| (&a.service, Some(*pod))));
            let (service, pod) = unready.next().unwrap_or((&first.service, None));
            return Err(fault(reason, service, pod, &format!("{cause} {}", humantime::format_duration(limit))));
        }
        checks.push(deadline);
    }
    Ok(checks.into_iter().min())
}

/// Whether the registry itself has said no.
fn is_lasting(pod: &Pod) -> bool {
    let answer = pod.detail.to_lowercase();
    let refusals =
        ["not found", "manifest unknown", "unauthorized", "access denied", "forbidden", "no match for platform"];
    pod.state == "InvalidImageName" || refusals.iter().any(|refusal| answer.contains(refusal))
}
