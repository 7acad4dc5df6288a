//! A lease's next status, from its plan and from how the plan went.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{
    health::{Health, Serving},
    nodes::{self, Disruption},
    notices::{self, NoticeKind, Reading},
    summary::{self, LeaseState},
};
use crate::{
    domains,
    observed::{lease::Observed, running},
    plan::{context::PlanContext, node_ports, result::Plan},
    record::{
        canary::CanaryStage,
        status::{
            DISRUPTED, PROGRESSING, PendingEvent, READY, RECONCILED, RevisionFailure, RevisionState, RevisionStatus,
            TenancyStatus, WARNINGS,
        },
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// How a plan went.
#[derive(Default)]
pub(crate) struct ReconcileOutcome {
    /// The plan got as far as marking the wanted revision deployed.
    pub deployed: bool,
    /// Why the wanted revision has failed, if it has.
    pub failure: Option<RevisionFailure>,
    /// Why an operation failed, without secrets.
    pub error: Option<String>,
}

/// The status to store once `plan` has run. `record` is the one that was planned from; `observed` also has the plan's
/// own writes.
pub(crate) fn next(
    record: &LeaseRecord,
    observed: &Observed,
    plan: &Plan,
    outcome: ReconcileOutcome,
    context: &PlanContext<'_>,
) -> TenancyStatus {
    let LeaseRecord { spec, status: old, .. } = record;
    let now = Time(context.now);
    let mut status = TenancyStatus {
        observed_generation: record.generation,
        deployed: old.deployed,
        fallback: plan.fallback.clone(),
        ..TenancyStatus::default()
    };
    if outcome.deployed {
        status.deployed = Some(spec.revision);
        if let Some(deployed) = observed.revision(spec.revision) {
            status.fallback = running::all_of(deployed);
        }
    }
    if spec.state != DesiredState::Closed {
        status.node_ports = node_ports::known(observed, if context.node_ports_lost { &[] } else { &old.node_ports });
        status.node_ports.sort();
        status.domains = domains::state::to_store(observed, record, context.settings);
        status.rollouts = plan.canary_statuses.as_ref().unwrap_or(&old.rollouts).clone();
    } else if plan.graph.is_empty() {
        status.closed_at = Some(old.closed_at.clone().unwrap_or(now.clone()));
    }
    if outcome.failure.is_some() {
        // Stored with the verdict: a revision that follows at once must not take over a step or a measurement.
        for canary in status.rollouts.values_mut().filter(|canary| !canary.is_leaving()) {
            *canary = canary.at(CanaryStage::Retiring, context.now);
        }
    }
    status.revisions = spec
        .revisions
        .iter()
        .map(|entry| revision_status(entry.number, record, status.deployed, &outcome, &now))
        .collect();
    if spec.state == DesiredState::Active && status.state_of(spec.revision) == RevisionState::Pending {
        status.progressing_since = Some(record.timeouts_began().unwrap_or(&now).clone());
        status.progressing_spec = record.spec_digest();
    }
    if spec.state != DesiredState::Closed && status.state_of(spec.revision) == RevisionState::Pending {
        status.prepulled.clone_from(&old.prepulled);
        status.prepulled.retain(|_, revision| *revision == spec.revision);
        status.prepulled.extend(plan.prepulled.iter().map(|service| (service.clone(), spec.revision)));
    }

    let state = LeaseState::of(spec, &status, plan.ready);
    let problem = plan.obstacle.clone().or(outcome.error);
    status.phase = state.as_str().into();
    status.conditions = vec![
        ready(record, state, plan.ready, &now),
        progressing(record, &status, state, &now),
        reconciled(record, problem, &now),
    ];
    if spec.state != DesiredState::Closed
        && let Some(Disruption { reason, message }) = nodes::disruption(observed)
    {
        status.conditions.push(condition(record, DISRUPTED, true, reason, message, &now));
    }
    if spec.state != DesiredState::Closed {
        let of_notice = |(name, kind)| notice_condition(name, kind, record, observed, &now);
        status.conditions.extend(notices::ON_CHAIN.into_iter().filter_map(of_notice));
    }
    let health = Health::with(observed, record, &status, context.settings, context.now);
    // A new lease's verdict follows its last ready pod within moments, and one write does for both.
    let awaits_first_verdict = state == LeaseState::Deploying && status.deployed.is_none();
    status.serving = match health.serving {
        Serving::Fully if awaits_first_verdict && !old.serving.is_empty() => old.serving.clone(),
        serving => serving.as_str().into(),
    };
    status.reason = health.concern.reason;
    // An Event is stored with its verdict and published afterwards, so that a crash cannot lose it and a status that
    // is refused leaves none.
    let warnings = WARNINGS.map(|kind| condition_event(kind, record, &status));
    let new_events = [new_event(record, &status), suspension_event(record, &status)].into_iter().chain(warnings);
    status.unpublished_events = old.unpublished_events.iter().cloned().chain(new_events.flatten()).collect();
    status.unpublished_events.extend(domains::report::events(record, &status.domains, context.settings));
    status
}

/// The condition called `name` that stores the lease's notice of this `kind`, if it has one.
fn notice_condition(
    name: &str,
    kind: NoticeKind,
    record: &LeaseRecord,
    observed: &Observed,
    now: &Time,
) -> Option<Condition> {
    let stored = record.status.condition(name);
    let Reading::Known(notice) = notices::on_chain(kind, observed, record) else { return stored.cloned() };
    let notice = notice?;
    // The estimate of when funds run out moves a little with each block, which is worth no write.
    let unchanged = stored.filter(|stored| stored.message.starts_with(&notice.reason));
    Some(unchanged.cloned().unwrap_or_else(|| condition(record, name, true, name, notice.message(), now)))
}

/// The next status of revision `number`. `deployed` is the revision that the next status has as deployed.
fn revision_status(
    number: u32,
    record: &LeaseRecord,
    deployed: Option<u32>,
    outcome: &ReconcileOutcome,
    now: &Time,
) -> RevisionStatus {
    let fresh = RevisionStatus { number, state: RevisionState::Pending, deployed_at: None, failure: None };
    let old = record.status.revision(number).cloned().unwrap_or(fresh.clone());
    if number != record.spec.revision {
        let keeps_state = old.state == RevisionState::Failed || deployed == Some(number);
        return if keeps_state { old } else { RevisionStatus { state: RevisionState::Superseded, ..old } };
    }
    if outcome.deployed {
        RevisionStatus { state: RevisionState::Deployed, deployed_at: Some(now.clone()), ..fresh }
    } else if let Some(failure) = &outcome.failure {
        RevisionStatus { state: RevisionState::Failed, failure: Some(failure.clone()), ..fresh }
    } else {
        old
    }
}

/// The `Ready` condition: the lease is active, and its pods are available.
fn ready(record: &LeaseRecord, state: LeaseState, are_pods_ready: bool, now: &Time) -> Condition {
    let is_active = record.spec.state == DesiredState::Active;
    let mut ready = condition(record, READY, is_active && are_pods_ready, state.as_str(), String::new(), now);
    // A lease is closed on chain for having been unready too long, and a suspension must not count towards that.
    let was_suspended = record.status.phase == LeaseState::Suspended.as_str();
    if is_active && was_suspended {
        ready.last_transition_time = now.clone();
    }
    ready
}

/// The `Progressing` condition of the `new` status: the wanted revision is being rolled out.
fn progressing(record: &LeaseRecord, new: &TenancyStatus, state: LeaseState, now: &Time) -> Condition {
    let wanted = record.spec.revision;
    let (reason, message) = match new.revision(wanted).and_then(|revision| revision.failure.as_ref()) {
        Some(failure) => (failure.reason.as_str(), format!("revision {wanted} failed: {}", failure.summary())),
        None => (state.as_str(), format!("revision {wanted} is {}", new.state_of(wanted).as_str())),
    };
    condition(record, PROGRESSING, new.progressing_since.is_some(), reason, message, now)
}

/// The `Reconciled` condition: the plan met no `problem`.
fn reconciled(record: &LeaseRecord, problem: Option<String>, now: &Time) -> Condition {
    match problem {
        None => condition(record, RECONCILED, true, "Applied", String::new(), now),
        Some(problem) => condition(record, RECONCILED, false, "Error", problem, now),
    }
}

/// A condition, which keeps the transition time that it has in `record` unless its value changes.
fn condition(record: &LeaseRecord, kind: &str, holds: bool, reason: &str, message: String, now: &Time) -> Condition {
    let value = if holds { "True" } else { "False" };
    let unchanged = record.status.condition(kind).filter(|old| old.status == value);
    Condition {
        type_: kind.into(),
        status: value.into(),
        reason: reason.into(),
        message,
        last_transition_time: unchanged.map_or(now, |old| &old.last_transition_time).clone(),
        observed_generation: Some(record.generation),
    }
}

/// The Event of a suspension that the `new` status has and the old one lacks.
fn suspension_event(record: &LeaseRecord, new: &TenancyStatus) -> Option<PendingEvent> {
    let is_news =
        new.phase == LeaseState::Suspended.as_str() && record.status.phase != new.phase && !record.is_restored();
    if !is_news {
        return None;
    }
    let (_, message) = notices::stop_reason(record)?;
    Some(PendingEvent { generation: record.generation, is_warning: true, reason: "Suspended".into(), message })
}

/// The Event of the condition of this `kind` in the `new` status, unless the old one said the same.
fn condition_event(kind: &str, record: &LeaseRecord, new: &TenancyStatus) -> Option<PendingEvent> {
    let Condition { reason, message, .. } = new.condition(kind)?;
    let is_news = record.status.condition(kind).is_none_or(|old| old.message != *message);
    is_news.then(|| PendingEvent {
        generation: record.generation,
        is_warning: true,
        reason: reason.clone(),
        message: message.clone(),
    })
}

/// The Event that the `new` status is worth, if it has a verdict or a close that the old one lacks.
fn new_event(record: &LeaseRecord, new: &TenancyStatus) -> Option<PendingEvent> {
    let old = &record.status;
    let wanted = record.spec.revision;
    let event = |reason: &str, message: &str| PendingEvent {
        generation: record.generation,
        is_warning: false,
        reason: reason.into(),
        message: message.trim_end_matches([' ', ':']).into(),
    };
    if new.closed_at.is_some() && old.closed_at.is_none() {
        return Some(event("Closed", &format!("the lease is closed: {}", record.spec.reason)));
    }
    match new.state_of(wanted) {
        state if state == old.state_of(wanted) => None,
        RevisionState::Deployed => Some(event("RevisionDeployed", &format!("revision {wanted} is deployed"))),
        _ => {
            let message = summary::failure_message(record, new)?;
            Some(PendingEvent { is_warning: true, ..event("RevisionFailed", &message) })
        }
    }
}
