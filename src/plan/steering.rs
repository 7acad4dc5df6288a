//! What a tenant or an operator may tell a rollout, and what they are shown of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    intake::Rejection,
    membership,
    observed::{Observed, Record},
    progressive::Canary,
    record::{RevisionState, Spec, Steering},
    redaction::Redactor,
    report::{self, State},
};
use crate::{
    builder::{Builder, canary, object::Kind},
    rollout::{analysis, track::Stage},
    settings::Settings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// Ends the current pause or analysis.
    Promote,
    /// Skips all that are left.
    PromoteFully,
    Pause,
    Resume,
    Abort,
}

pub(super) fn steer(record: &Record, canaries: &[Canary<'_>], order: Order) -> Result<Spec, Rejection> {
    let mut steering = Canary::steering(record);
    let is_pending = record.status.state_of(record.spec.revision) == RevisionState::Pending;
    let has_steps = record.spec.revisions.last().is_some_and(|entry| !entry.allowance.canaries.is_empty());
    if !(is_pending && (has_steps || order == Order::Abort)) && !(order == Order::Abort && steering.aborted) {
        return Err(Rejection::Conflict(
            "no canary or blue-green update is under way; `rollout status` shows the last one".into(),
        ));
    }
    match order {
        Order::Promote | Order::Resume if membership::is_held(&record.spec) => {
            return Err(Rejection::Conflict(
                "its fleet's release holds it; `fleet resume` goes on, and `rollout promote --full` ends it here"
                    .into(),
            ));
        }
        Order::Promote if steering.paused => steering.paused = false,
        Order::Promote => {
            // The step of an earlier revision's canary, which is leaving, is no step of this one.
            let stepping = canaries.iter().filter(|canary| canary.is_stored && canary.track.stage == Stage::Stepping);
            steering.promoted = stepping.map(|canary| (canary.name().into(), canary.track.position.step)).collect();
        }
        Order::PromoteFully => (steering.full, steering.paused) = (true, false),
        Order::Pause | Order::Resume => steering.paused = order == Order::Pause,
        Order::Abort => steering.aborted = true,
    }
    Ok(Spec { steering: Some(Steering { revision: record.spec.revision, ..steering }), ..record.spec.clone() })
}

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
    pub stage: Stage,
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

pub(crate) fn overview(observed: &Observed, record: &Record, settings: &Settings, now: Timestamp) -> Overview {
    let redactor = Redactor::of(observed);
    let describe = |canary: Canary<'_>| {
        let (Canary { track, script, sight, .. }, step) = (&canary, canary.track.position.step);
        let ends =
            if track.stage == Stage::Stepping { track.position.projection(&script.timing(), now) } else { Vec::new() };
        let ends =
            std::iter::repeat_n(None, step as usize).chain(ends.into_iter().map(Some)).chain(std::iter::repeat(None));
        let steps = script.steps.iter().zip(1..).zip(ends).filter(|_| !track.is_leaving());
        let steps = steps.map(|((it, done), projected_end)| StepOverview {
            step: it.to_string(),
            weight: script.after(done).share.weight.into(),
            projected_end,
        });
        let analysed =
            (0..=step).rev().map(|step| script.metrics(step)).find(|metrics| !metrics.is_empty()).unwrap_or_default();
        let metrics = analysis::paired(analysed, &track.tallies).map(|(metric, tally)| MetricOverview {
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
            stage: track.stage,
            step,
            steps: steps.collect(),
            weight: canary.weight(),
            own_pods: sight.own_ready,
            canary_pods: sight.canary_ready,
            preview_host: preview
                .filter(|host| observed.of_kind(Kind::is_route).any(|((_, name), _)| name == host))
                .unwrap_or_default(),
            metrics: metrics.collect(),
        }
    };
    let jobs = observed.of_kind(|kind| kind == Kind::Job).map(|((_, name), live)| {
        let (state, message) = match &live.ended {
            None => ("running", ""),
            Some(Ok(())) => ("done", ""),
            Some(Err(cause)) => ("failed", cause.as_str()),
        };
        JobOverview { name: name.clone(), state, message: message.into() }
    });
    Overview {
        revision: record.spec.revision,
        state: State::of(&record.spec, &record.status, record.status.is_ready()).as_str(),
        message: report::message(observed),
        paused: Canary::is_paused(record),
        services: Canary::all(observed, record, settings, now).into_iter().map(describe).collect(),
        jobs: jobs.collect(),
    }
}
