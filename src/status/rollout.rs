//! What a tenant or an operator is shown of a rollout.

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{self, LeaseState};
use crate::{
    builder::{Builder, canary, object::Kind},
    observed::{lease::Observed, redaction::Redactor},
    record::{canary::CanaryStage, tenancy::LeaseRecord},
    rollout::{analysis, canary::Canary},
    settings::Settings,
};

/// As the gateway gives it.
#[derive(Debug, Serialize)]
pub(crate) struct Overview {
    pub revision: u32,
    pub state: &'static str,
    pub message: String,
    pub paused: bool,
    pub services: Vec<ServiceOverview>,
    pub jobs: Vec<JobOverview>,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobOverview {
    pub name: String,
    pub state: &'static str,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct MetricOverview {
    pub count: u32,
    pub passed: u32,
    pub failed: u32,
    pub dry_run: bool,
    pub last: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct ServiceOverview {
    pub name: String,
    pub stage: CanaryStage,
    /// From 0.
    pub step: u32,
    pub steps: Vec<StepOverview>,
    /// The canary's percentage of the traffic now.
    pub weight: u32,
    pub own_pods: u32,
    pub canary_pods: u32,
    pub preview_host: String,
    pub metrics: Vec<MetricOverview>,
}

#[derive(Debug, Serialize)]
pub(crate) struct StepOverview {
    pub step: String,
    /// After it.
    pub weight: u32,
    /// `None` if it is done, or comes after a wait for `promote`.
    pub projected_end: Option<Timestamp>,
}

pub(crate) fn overview(observed: &Observed, record: &LeaseRecord, settings: &Settings, now: Timestamp) -> Overview {
    let redactor = Redactor::of(observed);
    let describe = |canary: Canary<'_>| {
        let (Canary { canary_status, strategy, counts, .. }, step) = (&canary, canary.canary_status.position.step);
        let ends = if canary_status.stage == CanaryStage::Stepping {
            canary_status.position.projection(&strategy.timing(), now)
        } else {
            Vec::new()
        };
        let ends =
            std::iter::repeat_n(None, step as usize).chain(ends.into_iter().map(Some)).chain(std::iter::repeat(None));
        let steps = strategy.steps.iter().zip(1..).zip(ends).filter(|_| !canary_status.is_leaving());
        let steps = steps.map(|((it, done), projected_end)| StepOverview {
            step: it.to_string(),
            weight: strategy.after(done).share.weight.into(),
            projected_end,
        });
        let analysed =
            (0..=step).rev().map(|step| strategy.metrics(step)).find(|metrics| !metrics.is_empty()).unwrap_or_default();
        let metrics = analysis::paired(analysed, &canary_status.tallies).map(|(metric, tally)| MetricOverview {
            count: metric.count(),
            passed: tally.passed,
            failed: tally.failed,
            dry_run: metric.dry_run,
            last: redactor.clean(&tally.last),
        });
        let group = crate::manifest::Group { name: String::new(), services: Vec::new() };
        let preview = canary::preview_host(&Builder::new(&record.spec.lease, &group, settings), canary.service);
        ServiceOverview {
            name: canary.name().into(),
            stage: canary_status.stage,
            step,
            steps: steps.collect(),
            weight: canary.weight(),
            own_pods: counts.stable_ready,
            canary_pods: counts.canary_ready,
            preview_host: preview
                .filter(|host| observed.of_kind(Kind::is_route).any(|((_, name), _)| name == host))
                .unwrap_or_default(),
            metrics: metrics.collect(),
        }
    };
    let jobs = observed.of_kind(|kind| kind == Kind::Job).map(|((_, name), live)| {
        let (state, message) = match &live.ended {
            None => ("running", String::new()),
            Some(Ok(())) => ("done", String::new()),
            Some(Err(cause)) => ("failed", cause.to_string()),
        };
        JobOverview { name: name.clone(), state, message }
    });
    Overview {
        revision: record.spec.revision,
        state: LeaseState::of(&record.spec, &record.status, record.status.is_ready()).as_str(),
        message: summary::message(observed),
        paused: Canary::is_paused(record),
        services: Canary::all(observed, record, settings, now).into_iter().map(describe).collect(),
        jobs: jobs.collect(),
    }
}
