//! A lease's next status, from its plan and from how the plan went.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::summary::{self, LeaseState};
use crate::{
    observed::{lease::Observed, running},
    plan::{context::PlanContext, node_ports, result::Plan},
    record::{
        canary::CanaryStage,
        status::{
            PROGRESSING, PendingEvent, READY, RECONCILED, RevisionFailure, RevisionState, RevisionStatus, TenancyStatus,
        },
        tenancy::{DesiredState, LeaseRecord},
    },
};

#[derive(Default)]
pub(crate) struct ReconcileOutcome {
    /// The plan got as far as marking the wanted revision deployed.
    pub deployed: bool,
    pub failure: Option<RevisionFailure>,
    /// Why an operation failed, without secrets.
    pub error: Option<String>,
}

impl TenancyStatus {
    /// Whether it was written while the lease was suspended.
    fn is_suspended(&self) -> bool {
        self.phase == LeaseState::Suspended.as_str()
    }
}

/// `record` is the one that was planned from; `observed` also has the plan's own writes.
pub(crate) fn next(
    record: &LeaseRecord,
    observed: &Observed,
    plan: &Plan,
    outcome: ReconcileOutcome,
    context: &PlanContext<'_>,
) -> TenancyStatus {
    let (spec, old, now) = (&record.spec, &record.status, Time(context.now));
    let is_closed = spec.state == DesiredState::Closed;
    let mut status = TenancyStatus {
        observed_generation: record.generation,
        deployed: if outcome.deployed { Some(spec.revision) } else { old.deployed },
        fallback: observed
            .revision(spec.revision)
            .filter(|_| outcome.deployed)
            .map_or_else(|| plan.fallback.clone(), running::all_of),
        closed_at: (is_closed && plan.graph.0.is_empty()).then(|| old.closed_at.clone().unwrap_or(now.clone())),
        ..TenancyStatus::default()
    };
    if !is_closed {
        status.node_ports = node_ports::known(observed, if context.node_ports_lost { &[] } else { &old.node_ports });
        status.node_ports.sort();
        status.rollouts = plan.rollouts.as_ref().unwrap_or(&old.rollouts).clone();
    }
    if outcome.failure.is_some() {
        // Stored with the verdict: a revision that follows at once must not take over a step or a measurement.
        for canary_status in status.rollouts.values_mut().filter(|canary_status| !canary_status.is_leaving()) {
            *canary_status = canary_status.at(CanaryStage::Retiring, context.now);
        }
    }
    status.revisions =
        spec.revisions.iter().map(|entry| revision(entry.number, record, status.deployed, &outcome, &now)).collect();
    if spec.state == DesiredState::Active && status.state_of(spec.revision) == RevisionState::Pending {
        let unchanged = old.progressing_since.clone().filter(|_| old.observed_generation == record.generation);
        status.progressing_since = Some(unchanged.unwrap_or(now.clone()));
    }

    let state = LeaseState::of(spec, &status, plan.ready);
    let wanted = status.state_of(spec.revision);
    let problem = plan.obstacle.clone().or(outcome.error);
    let progress = match status.revision(spec.revision).and_then(|revision| revision.failure.as_ref()) {
        Some(failure) => (failure.reason.as_str(), format!("revision {} failed: {}", spec.revision, failure.summary())),
        None => (state.as_str(), format!("revision {} is {}", spec.revision, wanted.as_str())),
    };
    let conditions = [
        (READY, plan.ready && spec.state == DesiredState::Active, (state.as_str(), String::new())),
        (PROGRESSING, status.progressing_since.is_some(), progress),
        (RECONCILED, problem.is_none(), problem.map_or(("Applied", String::new()), |problem| ("Error", problem))),
    ];
    // A lease is closed on chain for having been unready too long, and a suspension must not count towards that.
    let is_resuming = old.is_suspended() && spec.state == DesiredState::Active;
    let condition = |(kind, holds, (reason, message)): (&str, bool, (&str, String))| {
        let value = if holds { "True" } else { "False" };
        let starts_again = kind == READY && is_resuming;
        let unchanged = old.condition(kind).filter(|old| old.status == value && !starts_again);
        let since = unchanged.map(|old| old.last_transition_time.clone());
        Condition {
            type_: kind.into(),
            status: value.into(),
            reason: reason.into(),
            message,
            last_transition_time: since.unwrap_or(now.clone()),
            observed_generation: Some(record.generation),
        }
    };
    // An Event is stored with its verdict and published afterwards, so that a crash cannot lose it and a status that
    // is refused leaves none.
    let unpublished_events = old.unpublished_events.iter().cloned().chain(notice(record, &status)).collect();
    TenancyStatus {
        unpublished_events,
        conditions: conditions.map(condition).into(),
        phase: state.as_str().into(),
        ..status
    }
}

fn revision(
    number: u32,
    record: &LeaseRecord,
    deployed: Option<u32>,
    outcome: &ReconcileOutcome,
    now: &Time,
) -> RevisionStatus {
    let fresh = RevisionStatus { number, state: RevisionState::Pending, deployed_at: None, failure: None };
    let old = record.status.revision(number).cloned().unwrap_or(fresh.clone());
    let is_wanted = number == record.spec.revision;
    match (is_wanted, &outcome.failure) {
        (true, _) if outcome.deployed => {
            RevisionStatus { state: RevisionState::Deployed, deployed_at: Some(now.clone()), ..fresh }
        }
        (true, Some(failure)) => {
            RevisionStatus { state: RevisionState::Failed, failure: Some(failure.clone()), ..fresh }
        }
        _ if is_wanted || old.state == RevisionState::Failed || deployed == Some(number) => old,
        _ => RevisionStatus { state: RevisionState::Superseded, ..old },
    }
}

/// What a `new` status is worth an Event for.
fn notice(record: &LeaseRecord, new: &TenancyStatus) -> Option<PendingEvent> {
    let (old, wanted) = (&record.status, record.spec.revision);
    let (is_warning, reason, message) = match new.state_of(wanted) {
        _ if new.closed_at.is_some() && old.closed_at.is_none() => {
            (false, "Closed", format!("the lease is closed: {}", record.spec.reason))
        }
        state if state == old.state_of(wanted) => return None,
        RevisionState::Deployed => (false, "RevisionDeployed", format!("revision {wanted} is deployed")),
        _ => (true, "RevisionFailed", summary::failure_message(record, new)?),
    };
    let message = message.trim_end_matches([' ', ':']).into();
    Some(PendingEvent { generation: record.generation, is_warning, reason: reason.into(), message })
}
