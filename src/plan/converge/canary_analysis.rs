//! Takes the measurements of a canary's analyses: by a Job, or by asking the daemon for HTTP checks or queries.

use jiff::Timestamp;

use super::draft::DraftPlan;
use crate::{
    builder::{names, object::Kind, policy, role::PodRole},
    manifest::{
        policy::{AnalysisKind, Job, Metric},
        service::EnvEntry,
    },
    plan::{
        jobs::{self, JobProgress, WantedJob},
        operation::{Action, Existing},
    },
    record::canary::{CanaryStatus, MetricResults},
    rollout::{
        analysis::Analysis,
        canary::Canary,
        measurement::{HttpCheck, Measurement, MeasurementResult, MeasurementTarget, Sides},
    },
};

/// The most pods that one HTTP measurement asks.
const MAX_CHECKED_PODS: usize = 10;

/// Why a measurement cannot be taken.
#[derive(Debug, thiserror::Error)]
enum MeasurementError {
    #[error("no new pod is ready")]
    NoReadyPod,
    #[error("no pod of the baseline is ready")]
    NoReadyBaseline,
    #[error("it has no port")]
    NoPort,
    #[error("the provider no longer has this query")]
    UnknownQuery,
}

/// The next measurement of one metric.
struct NextMeasurement {
    kind: AnalysisKind,
    due_at: Timestamp,
    metric: Metric,
    /// The metric's place in its analysis.
    index: usize,
    /// If a Job takes the measurement, this is its name.
    id: String,
    /// The id of the metric's measurement before this one.
    counted_id: String,
    /// Whether its Job exists.
    has_begun: bool,
}

/// Starts the measurements that are due, or adds their results to `status`. The background
/// analysis goes on while the canary `is_paused`, as the canary keeps its traffic.
pub(super) fn measure(draft: &mut DraftPlan<'_>, canary: &Canary<'_>, status: &mut CanaryStatus, is_paused: bool) {
    let now = draft.context.now;
    let mut analyses = Vec::new();
    if !is_paused && is_step_measurable(canary, status) {
        analyses.push(status.step_analysis(&canary.strategy, now));
    }
    if is_background_measurable(draft, canary, status) {
        analyses.push(status.background_analysis(&canary.strategy));
    }
    let mut open: Vec<_> =
        analyses.into_iter().flat_map(|analysis| next_measurements(draft, canary, status, analysis)).collect();
    open.sort_by_key(|next| (!next.has_begun, next.due_at, next.index));
    // A service has room for one job. Of the other measurements, each analysis takes one at a time.
    let first_job = open.iter().find(|next| next.metric.job.is_some());
    let first_other = |is_in_background: bool| {
        open.iter()
            .find(|next| next.metric.job.is_none() && (next.kind == AnalysisKind::Background) == is_in_background)
    };
    for next in [first_job, first_other(false), first_other(true)].into_iter().flatten() {
        if next.due_at > now {
            draft.requeue_by(next.due_at);
            continue;
        }
        delete_job(draft, &next.counted_id);
        let Some(result) = take(draft, canary, next) else { continue };
        let is_in_background = next.kind == AnalysisKind::Background;
        let tallies = if is_in_background { &mut status.background_results } else { &mut status.metric_results };
        tallies.resize(tallies.len().max(next.index + 1), MetricResults::default());
        if let Some(tally) = tallies.get_mut(next.index) {
            tally.add(result, now);
        }
    }
}

/// Whether a Job is taking a measurement of the current step. An experiment whose time is up waits for its result.
pub(super) fn has_running_job(draft: &DraftPlan<'_>, canary: &Canary<'_>, status: &CanaryStatus) -> bool {
    let analysis = status.step_analysis(&canary.strategy, draft.context.now);
    next_measurements(draft, canary, status, analysis).iter().any(|next| next.has_begun)
}

/// Whether the current step has the pods that its metrics are about. The first measurement waits for them; a later one
/// that finds none is an error.
fn is_step_measurable(canary: &Canary<'_>, status: &CanaryStatus) -> bool {
    if canary.strategy.experiment(status.position.step).is_some() {
        status.running_experiment(&canary.strategy).is_some()
    } else {
        !status.is_experiment_leaving() && (!status.metric_results.is_empty() || !canary.lacks_pods())
    }
}

/// Whether the new version has a ready pod, or should have one by the steps so far.
fn is_background_measurable(draft: &DraftPlan<'_>, canary: &Canary<'_>, status: &CanaryStatus) -> bool {
    canary.strategy.after(status.position.step).canary_pods > 0
        || !new_pods(draft, canary, AnalysisKind::Background).is_empty()
}

/// The next measurement of each metric of `analysis` that has no verdict yet, or has a Job that was not counted.
fn next_measurements(
    draft: &DraftPlan<'_>,
    canary: &Canary<'_>,
    status: &CanaryStatus,
    analysis: Analysis<'_>,
) -> Vec<NextMeasurement> {
    let place = match analysis.kind {
        AnalysisKind::Background => "background".into(),
        AnalysisKind::Step | AnalysisKind::Experiment => status.position.step.to_string(),
    };
    let run = format!("{}{}{}", status.template, status.steps, status.started_at.0);
    let mut measurements = Vec::new();
    for (index, (metric, tally)) in analysis.paired().enumerate() {
        let id_of = |number: u32| names::job(canary.name(), &format!("check-{place}-{index}-{number}"), &run);
        let id = id_of(tally.taken);
        let has_begun = draft.observed.objects.contains_key(&(Kind::Job, id.clone()));
        let due_at = if has_begun { Some(Timestamp::MIN) } else { analysis.next_due(metric, &tally) };
        let Some(due_at) = due_at else { continue };
        let counted_id = id_of(tally.taken.wrapping_sub(1));
        measurements.push(NextMeasurement {
            kind: analysis.kind,
            due_at,
            metric: metric.clone(),
            index,
            id,
            counted_id,
            has_begun,
        });
    }
    measurements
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
fn take(draft: &mut DraftPlan<'_>, canary: &Canary<'_>, next: &NextMeasurement) -> Option<MeasurementResult> {
    if let Some(job) = &next.metric.job {
        return run_job(draft, canary, job, next);
    }
    match measurement_target(draft, canary, next) {
        Ok(target) => {
            draft.plan.measurements.push(Measurement { id: next.id.clone(), target });
            draft.context.measurement_results.get(&next.id).cloned()
        }
        Err(error) => Some(MeasurementResult::Error(error.to_string())),
    }
}

/// Runs the Job of a measurement, and gives its result once it has ended.
fn run_job(
    draft: &mut DraftPlan<'_>,
    canary: &Canary<'_>,
    job: &Job,
    next: &NextMeasurement,
) -> Option<MeasurementResult> {
    let mut service = canary.service.clone();
    if next.kind == AnalysisKind::Experiment {
        for (variable, role) in [("LEASEHOLD_BASELINE", PodRole::Baseline), ("LEASEHOLD_CANDIDATE", PodRole::Candidate)]
        {
            service
                .env
                .get_or_insert_default()
                .push(EnvEntry(format!("{variable}={}", role.object_name(canary.name()))));
        }
    }
    let wanted = WantedJob { service: &service, job, name: &next.id, is_free: false };
    match jobs::run(&wanted, draft.builder, draft.observed, &mut draft.plan.graph, &[]) {
        JobProgress::Unfinished => None,
        JobProgress::Succeeded => Some(MeasurementResult::Passed("its job passed".into())),
        JobProgress::Failed { message } => Some(MeasurementResult::Failed(message)),
    }
}

/// The names of the service's ready pods in `role`.
fn ready_pods(draft: &DraftPlan<'_>, canary: &Canary<'_>, role: PodRole) -> Vec<String> {
    canary.pods(draft.observed, role).filter(|pod| pod.ready).map(|pod| pod.name.clone()).collect()
}

/// The names of the new version's ready pods that an analysis of this `kind` is about.
fn new_pods(draft: &DraftPlan<'_>, canary: &Canary<'_>, kind: AnalysisKind) -> Vec<String> {
    let of_role = |role| ready_pods(draft, canary, role);
    let is_experiment_running = canary.status.running_experiment(&canary.strategy).is_some();
    match kind {
        AnalysisKind::Experiment => of_role(PodRole::Candidate),
        AnalysisKind::Background if is_experiment_running => {
            [PodRole::Canary, PodRole::Candidate].map(of_role).concat()
        }
        AnalysisKind::Background | AnalysisKind::Step => of_role(PodRole::Canary),
    }
}

/// What the daemon should ask in order to measure a metric that has no job.
fn measurement_target(
    draft: &DraftPlan<'_>,
    canary: &Canary<'_>,
    NextMeasurement { kind, metric, .. }: &NextMeasurement,
) -> Result<MeasurementTarget, MeasurementError> {
    let mut pods = new_pods(draft, canary, *kind);
    if pods.is_empty() {
        return Err(MeasurementError::NoReadyPod);
    }
    let baseline_pods = || {
        let pods = ready_pods(draft, canary, PodRole::Baseline);
        if pods.is_empty() { Err(MeasurementError::NoReadyBaseline) } else { Ok(pods) }
    };
    let is_in_experiment = *kind == AnalysisKind::Experiment;
    let own_metric = Box::new(metric.clone());

    if let Some(path) = &metric.http {
        let first_port = || policy::first_port(canary.service)?.try_into().ok();
        let port = metric.port.or_else(first_port).ok_or(MeasurementError::NoPort)?;
        let check = HttpCheck { port, path: path.clone() };
        if is_in_experiment {
            let pods = Sides { baseline: baseline_pods()?, candidate: pods };
            return Ok(MeasurementTarget::HttpComparison { pods, check, metric: own_metric });
        }
        pods.truncate(MAX_CHECKED_PODS);
        return Ok(MeasurementTarget::Http { pods, check });
    }

    let queries = &draft.context.settings.policies.queries.0;
    let template =
        metric.prometheus.as_ref().and_then(|name| queries.get(name)).ok_or(MeasurementError::UnknownQuery)?;
    // Each value is made of DNS labels, so none can leave its place in the query.
    let query_about = |pods: &[String]| {
        template
            .replace("$namespace", &draft.builder.namespace)
            .replace("$service", canary.name())
            .replace("$pods", &pods.join("|"))
    };
    if is_in_experiment && metric.compares_query() {
        let queries = Sides { baseline: query_about(&baseline_pods()?), candidate: query_about(&pods) };
        return Ok(MeasurementTarget::QueryComparison(queries, own_metric));
    }
    Ok(MeasurementTarget::Query(query_about(&pods), own_metric))
}
