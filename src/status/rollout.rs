//! What a tenant or an operator is shown of a rollout.

use jiff::Timestamp;
use serde::Serialize;

use super::{health::Health, summary::LeaseState};
use crate::{
    builder::{Builder, canary, object::Kind},
    manifest::{Group, policy::CanaryStep},
    observed::{lease::Observed, object::LiveObject, redaction::Redactor},
    record::{canary::CanaryStage, tenancy::LeaseRecord},
    rollout::{
        analysis,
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
    /// How many measurements it takes in all.
    pub count: u32,
    pub passed: u32,
    pub failed: u32,
    pub dry_run: bool,
    /// What the last measurement saw.
    pub last: String,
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
        metrics: metrics(canary, &redactor),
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

/// The metrics of the latest analysis that the canary has reached.
fn metrics(Canary { status, strategy, .. }: &Canary<'_>, redactor: &Redactor) -> Vec<MetricOverview> {
    let mut reached = (0..=status.position.step).rev().map(|step| strategy.metrics(step));
    let latest = reached.find(|metrics| !metrics.is_empty()).unwrap_or_default();
    analysis::paired(latest, &status.metric_results)
        .map(|(metric, tally)| MetricOverview {
            // A path or a command could hold a secret. A query's name is the operator's.
            kind: match (&metric.prometheus, &metric.job) {
                (Some(query), _) => format!("query {query}"),
                (None, Some(_)) => "job".into(),
                (None, None) => "HTTP check".into(),
            },
            count: metric.count(),
            passed: tally.passed,
            failed: tally.failed,
            dry_run: metric.dry_run,
            last: redactor.clean(&tally.last),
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
