//! Takes each of a lease's canaries a step further: waits for its pods, has it measured, and removes what it no longer
//! needs.

use super::{canary_analysis, draft::DraftPlan, readiness::Readiness};
use crate::{
    base::time::add_duration,
    builder::{names, object::Kind, role::PodRole},
    plan::{
        context::PlanContext,
        deadlines::Awaited,
        fault::{FailureReason, RevisionFault},
        operation::{Action, OperationId},
    },
    record::canary::{CanaryStage, CanaryStatus, ExperimentStage},
    rollout::{
        canary::{self, Canary},
        fleet_ramp,
        signals::{CanaryClock, Signals},
    },
    settings::value::ShowValue,
    steps::StepKind,
};

/// Takes each canary as far as it can go now, and puts its next status in the plan. The error is why one has failed.
pub(super) fn drive<'a>(
    draft: &mut DraftPlan<'a>,
    canaries: &[Canary<'a>],
    readiness: Readiness,
) -> Result<(), RevisionFault> {
    let have_all_stepped = canaries.iter().all(|canary| canary.status.has_stepped(&canary.strategy));
    let may_promote = readiness.are_all_without_canary_up && have_all_stepped;
    for canary in canaries {
        if canary.held_until.is_some() || canary.status.is_recovering(&canary.strategy, canary.counts) {
            stand_still(draft, canary);
        } else {
            advance(draft, canary, may_promote)?;
        }
    }
    Ok(())
}

/// Keeps a canary at its step, with no measurement and no deadline of its own, while pods start.
fn stand_still<'a>(draft: &mut DraftPlan<'a>, canary: &Canary<'a>) {
    await_pods(draft, canary);
    delete_unused(draft, canary);
    if !canary.is_stored {
        draft.requeue_by(draft.context.now);
    } else if let Some(held_until) = canary.held_until {
        draft.requeue_by(held_until);
    }
    record_status(draft, canary, canary.status.clone());
}

/// Takes one canary at most one step or stage further.
fn advance<'a>(draft: &mut DraftPlan<'a>, canary: &Canary<'a>, may_promote: bool) -> Result<(), RevisionFault> {
    let record = draft.record;
    let clock = clock(draft.context);
    let mut status = canary.status.resumed(clock.now);
    if !status.is_leaving() {
        check_time_limit(draft, canary, &status)?;
        await_pods(draft, canary);
    }

    let is_routing_in_place = delete_unused(draft, canary);
    let is_routed = is_routing_in_place && canary.is_stored;
    let is_paused = canary::is_paused(record);
    let mut has_running_job = false;
    if is_routed && status.stage == CanaryStage::Stepping {
        canary_analysis::measure(draft, canary, &mut status, is_paused);
        has_running_job = canary_analysis::has_running_job(draft, canary, &status);
    }

    let control = canary::rollout_control(record);
    let step = status.position.step;
    let is_promoted = control.promoted.get(canary.name()) == Some(&step);
    let fleet_share = fleet_ramp::allowed_weight(&record.spec, canary.service, draft.context.settings);
    let is_behind_fleet = fleet_share.is_some_and(|share| u32::from(canary.strategy.after(step).share.weight) < share);
    let ends_step = is_promoted || is_behind_fleet;
    let signals = Signals { is_routed, may_promote, has_running_job, is_paused, ends_step, skips_steps: control.full };
    let next = status
        .advanced(&canary.strategy, canary.counts, signals, clock)
        .map_err(|failure| fault(canary, FailureReason::Analysis, failure.to_string()))?;

    let has_moved = next.as_ref() != record.status.rollouts.get(canary.name());
    if has_moved {
        draft.requeue_by(clock.now);
    } else if let Some(time) = status.next_timer(&canary.strategy, clock) {
        draft.requeue_by(time);
    }
    if let Some(next) = next {
        record_status(draft, canary, next);
    }
    Ok(())
}

/// Fails a canary that has taken longer than a rollout may, or else has it looked at again when its time is up.
fn check_time_limit(
    draft: &mut DraftPlan<'_>,
    canary: &Canary<'_>,
    status: &CanaryStatus,
) -> Result<(), RevisionFault> {
    // A fleet takes the time that the operator has given it.
    if fleet_ramp::current(&draft.record.spec).is_some() {
        return Ok(());
    }
    let context = draft.context;
    let limit = context.settings.policies.max_rollout;
    let deadline = add_duration(status.started_at.0.max(context.timeouts_start_at), limit);
    if deadline <= context.now {
        let message = format!("its rollout did not end within {}", limit.show());
        return Err(fault(canary, FailureReason::TimedOut, message));
    }
    draft.requeue_by(deadline);
    Ok(())
}

/// Holds the revision back until the canary is promoted, and has it judged by the canary's pods while they start.
fn await_pods<'a>(draft: &mut DraftPlan<'a>, canary: &Canary<'a>) {
    let status = &canary.status;
    if status.stage == CanaryStage::Promoting {
        return;
    }
    draft.plan.graph.add(Action::AwaitReadiness { kind: Kind::Deployment, name: names::canary(canary.name()) }, &[]);

    let new_pods: Vec<_> = canary.pods(draft.observed, PodRole::Canary).collect();
    let is_running = status.position.stopped_at.is_none() || status.suspended_at.is_some();
    let is_growing = canary.lacks_pods() && is_running;
    let has_pod_that_never_ran = new_pods.len() < canary.layout.canary_pods.unwrap_or(0) as usize
        || new_pods.iter().any(|pod| !pod.ready && pod.restarts == 0);
    let step_waits_for_pods = canary.step_kind() == Some(StepKind::Reach);
    // A pod that is down for a moment in a long pause has not stalled.
    let can_stall = is_growing && (has_pod_that_never_ran || step_waits_for_pods);
    if can_stall || new_pods.iter().any(|pod| pod.is_crashing()) {
        let progressed = new_pods.iter().map(|pod| pod.progressed).max();
        draft.awaited.push(Awaited { service: canary.name().clone(), new_pods, progressed });
    }
    await_experiment(draft, canary);
}

/// Has the revision judged by an experiment's pods while they start, and if one of them crashes later.
fn await_experiment<'a>(draft: &mut DraftPlan<'a>, canary: &Canary<'a>) {
    let Some(wanted) = canary.layout.experiment_pods else { return };
    let status = &canary.status;
    let is_starting = status.experiment == Some(ExperimentStage::Starting) && status.position.stopped_at.is_none();
    let can_stall = (is_starting || status.suspended_at.is_some()) && canary.counts.experiment_available < wanted;
    let new_pods: Vec<_> = PodRole::EXPERIMENT.into_iter().flat_map(|role| canary.pods(draft.observed, role)).collect();
    if can_stall || new_pods.iter().any(|pod| pod.is_crashing()) {
        let progressed = new_pods.iter().map(|pod| pod.progressed).max();
        draft.awaited.push(Awaited { service: canary.name().clone(), new_pods, progressed });
    }
}

/// Deletes the canary's objects that its layout has no use for, and says whether the layout's routing is in place.
/// Pruning would wait for the end of the update.
fn delete_unused(draft: &mut DraftPlan<'_>, canary: &Canary<'_>) -> bool {
    let mut routing = draft.writes.iter().filter(|((kind, _), _)| *kind == Kind::Service || kind.is_route()).peekable();
    let mut is_routing_in_place = routing.peek().is_none();
    // A new host's route sends nothing to the canary, and may wait as long as an upgrade job for its claim.
    let routing_writes: Vec<OperationId> =
        routing.filter(|(key, _)| draft.observed.objects.contains_key(*key)).map(|(_, write)| *write).collect();
    for (key @ (kind, name), live) in &draft.observed.objects {
        if live.canary_of.as_ref() != Some(canary.name()) || draft.kept.contains(key) {
            continue;
        }
        if kind.is_route() {
            is_routing_in_place = false;
            // If the watch of routes is broken, this wait is what tells so.
            if live.deleting {
                draft.plan.graph.add(Action::AwaitAbsence { kind: *kind, name: name.clone() }, &[]);
            }
        }
        draft.delete_before_pruning(key, live, &routing_writes);
    }
    is_routing_in_place
}

/// Has `status` stored as the canary's, once the plan has run.
fn record_status(draft: &mut DraftPlan<'_>, canary: &Canary<'_>, status: CanaryStatus) {
    draft.plan.canary_statuses.get_or_insert_default().insert(canary.name().clone(), status);
}

fn fault(canary: &Canary<'_>, reason: FailureReason, message: String) -> RevisionFault {
    RevisionFault { reason, service: canary.name().clone(), pod: None, message }
}

fn clock(context: &PlanContext<'_>) -> CanaryClock {
    CanaryClock {
        now: context.now,
        timeouts_start_at: context.timeouts_start_at,
        drain: context.settings.policies.drain,
        patience: context.settings.rollouts.idle_timeout,
    }
}
