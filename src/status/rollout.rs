//! What a tenant or an operator is shown of a rollout.

use jiff::Timestamp;
use serde::Serialize;

use super::{health::Health, summary::LeaseState};
use crate::{
    builder::{Builder, canary, object::Kind, role::PodRole},
    manifest::{
        Group,
        policy::{AnalysisKind, CanaryStep},
    },
    observed::{lease::Observed, object::LiveObject, redaction::Redactor},
    record::{
        canary::{CanaryStage, CheckCounts, ExperimentStage},
        tenancy::LeaseRecord,
    },
    rollout::{
        analysis::Analysis,
        canary::{Canary, is_paused},
    },
    settings::Settings,
};

/// A lease's latest update. The gateway sends it as JSON, so its field names are public.
#[derive(Debug, Serialize)]
pub(crate) struct RolloutOverview {
    /// The wanted revision.
    pub revision: u32,
    /// The name of the [`LeaseState`].
    pub state: &'static str,
    pub message: String,
    pub paused: bool,
    /// The services that have a canary.
    pub services: Vec<ServiceOverview>,
    pub jobs: Vec<JobOverview>,
}

/// One of the lease's Jobs.
#[derive(Debug, Serialize)]
pub(crate) struct JobOverview {
    pub name: String,
    /// `running`, `done` or `failed`.
    pub state: &'static str,
    /// How it failed, if it has.
    pub message: String,
}

/// One metric of an analysis.
#[derive(Debug, Serialize)]
pub(crate) struct MetricOverview {
    /// What it measures, such as `HTTP check`.
    pub kind: String,
    /// How many measurements it takes in all, or 0 if it is measured for as long as there is time.
    pub count: u32,
    pub passed: u32,
    pub failed: u32,
    pub dry_run: bool,
    /// What the last measurement saw.
    pub last: String,
    /// The sum of its checks, if it is an experiment's `http` metric that has been measured.
    pub checks: Option<ChecksOverview>,
}

/// The HTTP checks of an experiment's metric.
#[derive(Debug, Serialize)]
pub(crate) struct ChecksOverview {
    /// How many requests each side was sent.
    pub requests: u32,
    pub baseline_errors: u32,
    pub candidate_errors: u32,
}

/// An experiment that has pods.
#[derive(Debug, Serialize)]
pub(crate) struct ExperimentOverview {
    pub stage: ExperimentStage,
    /// Each side's percentage of the traffic now.
    pub weight: u32,
    /// How many of the baseline's pods are ready.
    pub baseline_pods: u32,
    /// How many of the candidate's pods are ready.
    pub candidate_pods: u32,
}

/// One service's canary.
#[derive(Debug, Serialize)]
pub(crate) struct ServiceOverview {
    pub name: String,
    pub stage: CanaryStage,
    /// The index of the current step, from 0.
    pub step: u32,
    pub steps: Vec<StepOverview>,
    /// The canary's percentage of the traffic now.
    pub weight: u32,
    /// How many stable pods are ready.
    pub own_pods: u32,
    /// How many canary pods are ready.
    pub canary_pods: u32,
    /// The host that reaches only the canary, which is empty if there is none.
    pub preview_host: String,
    pub metrics: Vec<MetricOverview>,
    pub experiment: Option<ExperimentOverview>,
    /// The metrics of the background analysis, once its first step has begun.
    pub background_metrics: Vec<MetricOverview>,
}

/// One step of a canary.
#[derive(Debug, Serialize)]
pub(crate) struct StepOverview {
    /// The step in words.
    pub step: String,
    /// The canary's percentage of the traffic after this step.
    pub weight: u32,
    /// When the step should end. `None` if it is done, or comes after a wait for `promote`.
    pub projected_end: Option<Timestamp>,
}

/// The overview of the lease that has `record`.
pub(crate) fn overview(
    observed: &Observed,
    record: &LeaseRecord,
    settings: &Settings,
    now: Timestamp,
) -> RolloutOverview {
    let redactor = Redactor::of(observed);
    let describe = |canary: &Canary<'_>| ServiceOverview {
        name: canary.name().to_string(),
        stage: canary.status.stage,
        step: canary.status.position.step,
        steps: steps(canary, now),
        weight: canary.weight(),
        own_pods: canary.counts.stable_ready,
        canary_pods: canary.counts.canary_ready,
        preview_host: preview_host(canary, observed, record, settings).unwrap_or_default(),
        metrics: metrics(latest_analysis(canary), &redactor),
        experiment: canary.status.experiment.map(|stage| experiment(canary, stage, observed)),
        background_metrics: metrics(canary.status.background_analysis(&canary.strategy), &redactor),
    };
    RolloutOverview {
        revision: record.spec.revision,
        state: LeaseState::of(&record.spec, &record.status, record.status.is_ready()).as_str(),
        message: Health::of(observed, settings, now).message(observed),
        paused: is_paused(record),
        services: Canary::all(observed, record, settings, now).iter().map(describe).collect(),
        jobs: observed.of_kind(|kind| kind == Kind::Job).map(|((_, name), live)| job(name, live)).collect(),
    }
}

/// The canary's steps, of which one that is leaving shows none.
fn steps(Canary { status, strategy, .. }: &Canary<'_>, now: Timestamp) -> Vec<StepOverview> {
    if status.is_leaving() {
        return Vec::new();
    }
    // The ends of the steps from the current one on.
    let ends = match status.stage {
        CanaryStage::Stepping => status.position.projection(&strategy.timing(), now),
        _ => Vec::new(),
    };
    let describe = |(step, index): (&CanaryStep, u32)| StepOverview {
        step: step.to_string(),
        weight: strategy.after(index + 1).share.weight.into(),
        projected_end: index.checked_sub(status.position.step).and_then(|ahead| ends.get(ahead as usize)).copied(),
    };
    strategy.steps.iter().zip(0..).map(describe).collect()
}

fn experiment(canary: &Canary<'_>, stage: ExperimentStage, observed: &Observed) -> ExperimentOverview {
    let ready = |role| canary.pods(observed, role).filter(|pod| pod.ready).count().try_into().unwrap_or(u32::MAX);
    ExperimentOverview {
        stage,
        weight: canary.layout.share.experiment_weight.into(),
        baseline_pods: ready(PodRole::Baseline),
        candidate_pods: ready(PodRole::Candidate),
    }
}

/// The analysis of the latest step with metrics that the canary has reached.
fn latest_analysis<'a>(Canary { status, strategy, .. }: &'a Canary<'_>) -> Analysis<'a> {
    let step = (0..=status.position.step).rfind(|step| !strategy.metrics(*step).is_empty()).unwrap_or(0);
    let kind = strategy.analysis_kind(step);
    Analysis { kind, metrics: strategy.metrics(step), tallies: &status.metric_results, is_open: false }
}

fn metrics(analysis: Analysis<'_>, redactor: &Redactor) -> Vec<MetricOverview> {
    analysis
        .paired()
        .map(|(metric, tally)| MetricOverview {
            // A path or a command could hold a secret. A query's name is the operator's.
            kind: match (&metric.prometheus, &metric.job) {
                (Some(query), _) => format!("query {query}"),
                (None, Some(_)) => "job".into(),
                (None, None) => "HTTP check".into(),
            },
            count: if analysis.kind == AnalysisKind::Step { metric.count() } else { metric.count.unwrap_or(0) },
            passed: tally.passed,
            failed: tally.failed,
            dry_run: metric.dry_run,
            last: redactor.clean(&tally.last),
            checks: tally.checks.map(|CheckCounts { requests, baseline_errors, candidate_errors }| ChecksOverview {
                requests,
                baseline_errors,
                candidate_errors,
            }),
        })
        .collect()
}

/// The host that reaches only the canary, once a route has it.
fn preview_host(canary: &Canary<'_>, observed: &Observed, record: &LeaseRecord, settings: &Settings) -> Option<String> {
    let group = Group { name: String::new(), services: Vec::new() };
    let host = canary::preview_host(&Builder::new(&record.spec.lease, &group, settings), canary.service)?;
    let has_route = observed.of_kind(Kind::is_route).any(|((_, name), _)| *name == host);
    has_route.then_some(host)
}

fn job(name: &str, live: &LiveObject) -> JobOverview {
    let (state, message) = match &live.outcome {
        None => ("running", String::new()),
        Some(Ok(())) => ("done", String::new()),
        Some(Err(cause)) => ("failed", cause.to_string()),
    };
    JobOverview { name: name.into(), state, message }
}
