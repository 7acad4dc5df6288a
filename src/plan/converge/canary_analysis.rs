//! Takes the measurements of a canary's analysis step: by a Job, or by asking the daemon for an HTTP check or a query.

use jiff::Timestamp;

use super::draft::DraftPlan;
use crate::{
    builder::{names, policy},
    manifest::policy::Metric,
    plan::{
        jobs::{self, JobProgress, WantedJob},
        operation::{Action, Existing},
    },
    record::canary::{CanaryStatus, MetricResults},
    rollout::{
        analysis::{self, MeasurementResult},
        canary::Canary,
        measurement::{Measurement, MeasurementTarget},
    },
};

/// The most pods that one HTTP measurement asks.
const MAX_CHECKED_PODS: usize = 10;

/// Why a measurement cannot be taken.
#[derive(Debug, thiserror::Error)]
enum MeasurementError {
    #[error("no new pod is ready")]
    NoReadyPod,
    #[error("it has no port")]
    NoPort,
    #[error("the provider no longer has this query")]
    UnknownQuery,
}

/// The next measurement of one metric.
struct NextMeasurement<'m> {
    due_at: Timestamp,
    metric: &'m Metric,
    /// The metric's place in its analysis.
    index: usize,
    /// How many measurements of the metric came before.
    taken: u32,
}

/// Starts the measurement that is due, or adds its result to `status`. One is taken at a time, so that a service never
/// has two jobs.
pub(super) fn measure(draft: &mut DraftPlan<'_>, canary: &Canary<'_>, status: &mut CanaryStatus) {
    let now = draft.context.now;
    let metrics = canary.strategy.metrics(status.position.step);
    let Some(next) = next_measurement(metrics, &status.metric_results) else { return };
    if next.due_at > now {
        draft.requeue_by(next.due_at);
        return;
    }
    // The first measurement waits for the pods; a later one that finds none is an error.
    if status.metric_results.is_empty() && canary.lacks_pods() {
        return;
    }

    let counted_id = measurement_id(canary, status, next.index, next.taken.wrapping_sub(1));
    delete_job(draft, &counted_id);

    let id = measurement_id(canary, status, next.index, next.taken);
    let Some(result) = take(draft, canary, next.metric, id) else { return };
    status.metric_results.resize(metrics.len(), MetricResults::default());
    if let Some(tally) = status.metric_results.get_mut(next.index) {
        tally.add(result, now);
    }
}

/// The measurement that is due first. `None` once every metric has its verdict.
fn next_measurement<'m>(metrics: &'m [Metric], tallies: &[MetricResults]) -> Option<NextMeasurement<'m>> {
    let open = analysis::paired(metrics, tallies).enumerate().filter_map(|(index, (metric, tally))| {
        Some(NextMeasurement { due_at: tally.next_due(metric)?, metric, index, taken: tally.taken })
    });
    open.min_by_key(|next| (next.due_at, next.index))
}

/// The id of measurement `number` of the metric at `index`. If a Job takes the measurement, this is its name.
fn measurement_id(canary: &Canary<'_>, status: &CanaryStatus, index: usize, number: u32) -> String {
    let step = status.position.step;
    let run = format!("{}{}{}", status.template, status.steps, status.started_at.0);
    names::job(canary.name(), &format!("check-{step}-{index}-{number}"), &run)
}

/// Deletes what is left of the Job called `name`.
fn delete_job(draft: &mut DraftPlan<'_>, name: &str) {
    for key in jobs::parts(name) {
        if let Some(live) = draft.observed.objects.get(&key).filter(|live| !live.deleting) {
            draft.plan.graph.add(Action::delete(Existing::object(&key, live)), &[]);
        }
    }
}

/// Has one measurement taken, and gives its result once there is one.
fn take(draft: &mut DraftPlan<'_>, canary: &Canary<'_>, metric: &Metric, id: String) -> Option<MeasurementResult> {
    if let Some(job) = &metric.job {
        let wanted = WantedJob { service: canary.service, job, name: &id, is_free: false };
        return match jobs::run(&wanted, draft.builder, draft.observed, &mut draft.plan.graph, &[]) {
            JobProgress::Unfinished => None,
            JobProgress::Succeeded => Some(MeasurementResult::Passed("its job passed".into())),
            JobProgress::Failed { message } => Some(MeasurementResult::Failed(message)),
        };
    }
    match measurement_target(draft, canary, metric) {
        Ok(subject) => {
            let result = draft.context.measurement_results.get(&id).cloned();
            draft.plan.measurements.push(Measurement { id, target: subject });
            result
        }
        Err(error) => Some(MeasurementResult::Error(error.to_string())),
    }
}

/// What the daemon should ask in order to measure a metric that has no job.
fn measurement_target(
    draft: &DraftPlan<'_>,
    canary: &Canary<'_>,
    metric: &Metric,
) -> Result<MeasurementTarget, MeasurementError> {
    let mut pods: Vec<String> =
        canary.pods(draft.observed).filter(|pod| pod.ready).map(|pod| pod.name.clone()).collect();
    if pods.is_empty() {
        return Err(MeasurementError::NoReadyPod);
    }
    if let Some(path) = &metric.http {
        let first_port = || policy::first_port(canary.service)?.try_into().ok();
        let port = metric.port.or_else(first_port).ok_or(MeasurementError::NoPort)?;
        pods.truncate(MAX_CHECKED_PODS);
        return Ok(MeasurementTarget::Http { pods, port, path: path.clone() });
    }
    let queries = &draft.context.settings.policies.queries.0;
    let template =
        metric.prometheus.as_ref().and_then(|name| queries.get(name)).ok_or(MeasurementError::UnknownQuery)?;
    // Each value is made of DNS labels, so none can leave its place in the query.
    let query = template
        .replace("$namespace", &draft.builder.namespace)
        .replace("$service", canary.name())
        .replace("$pods", &pods.join("|"));
    Ok(MeasurementTarget::Query(query, Box::new(metric.clone())))
}
