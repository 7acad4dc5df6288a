//! What must pass before an update changes anything: its image pre-pulls and its jobs.

use std::time::Duration;

use super::draft::DraftPlan;
use crate::{
    base::time::add_duration,
    builder::{Object, object::Kind},
    plan::{
        deadlines::Awaited,
        fault::RevisionFault,
        jobs::{self, Hook, JobRunner},
        operation::{Action, Existing, OperationId},
        prepull::{self, Prepull},
    },
};

/// A pre-pull that its node turned away is tried again after this long.
const PREPULL_RETRY: Duration = Duration::from_secs(10);

/// Starts the pre-pulls and the jobs that the wanted revision needs, and makes the waits for them prerequisites of
/// `draft`. The error is a job that has failed.
pub(super) fn run(draft: &mut DraftPlan<'_>) -> Result<(), RevisionFault> {
    for prepull in prepull::needed(draft.builder, draft.target, draft.observed, draft.record) {
        draft.kept.insert(prepull.pod.key());
        draft.kept.extend(prepull.secret.as_ref().map(Object::key));
        if let Some(wait) = run_prepull(draft, prepull) {
            draft.prerequisites.pending_preflight.push(wait);
        }
    }
    run_owed_jobs(draft)
}

/// Starts or retries one pre-pull, and gives the wait for it. `None` if it has passed.
fn run_prepull(draft: &mut DraftPlan<'_>, Prepull { service, pod, secret }: Prepull) -> Option<OperationId> {
    let observed = draft.observed;
    let live = observed.pods.get(&pod.name).map(|pod| &**pod);
    // A pre-pull that has passed is a failed pod, which operators' cron jobs delete. So the status keeps the result.
    let is_recorded = draft.record.status.prepulled.get(&service) == Some(&draft.record.spec.revision);
    if is_recorded || live.is_some_and(|live| live.pulled) {
        draft.plan.prepulled.push(service);
        return None;
    }

    let mut after = draft.prerequisites.isolated.clone();
    if let Some(secret) = secret {
        let write = draft.apply(secret, &after);
        after.extend(write);
    }
    let wait = Action::AwaitReadiness { kind: Kind::Pod, name: pod.name.clone() };
    match live {
        None => after = vec![draft.plan.graph.add(Action::create(pod), &after)],
        Some(live) if live.is_live() && observed.is_on_lost_node(live) => {
            draft.plan.graph.add(Action::delete(Existing::pod(live)), &[]);
        }
        Some(live) if live.has_ended && !live.deleting => {
            let retry_at = add_duration(live.created, PREPULL_RETRY);
            if draft.context.now >= retry_at {
                draft.plan.graph.add(Action::delete(Existing::pod(live)), &[]);
            } else {
                draft.requeue_by(retry_at);
            }
        }
        Some(_) => {}
    }

    let progressed = match live {
        None if !draft.context.is_retry => Some(draft.context.now),
        _ => live.filter(|live| !live.has_ended).map(|live| live.progressed),
    };
    draft.awaited.push(Awaited { service, new_pods: live.into_iter().collect(), progressed });
    Some(draft.plan.graph.add(wait, &after))
}

/// Runs the upgrade jobs after the pre-pulls, and the provision jobs after both.
fn run_owed_jobs(draft: &mut DraftPlan<'_>) -> Result<(), RevisionFault> {
    let DraftPlan { observed, record, context, target, builder, .. } = *draft;
    let prerequisites = &mut draft.prerequisites;
    let mut runner = JobRunner { observed, record, context, builder, graph: &mut draft.plan.graph };
    let services_owed = |hook| {
        let services = target.services.iter().copied();
        services.filter(move |(service, pinned)| jobs::owed(observed, service, pinned, &record.spec) == Some(hook))
    };

    prerequisites.pending_preflight.extend(runner.await_earlier_jobs());

    let mut after = prerequisites.isolated.clone();
    after.extend(&prerequisites.pending_preflight);
    for (service, pinned) in services_owed(Hook::Upgrade) {
        if let Some(wait) = runner.run_hook(Hook::Upgrade, service, pinned, &after)? {
            prerequisites.pending_preflight.push(wait);
        }
    }

    after.extend(&prerequisites.pending_preflight);
    for (service, pinned) in services_owed(Hook::Provision) {
        if let Some(wait) = runner.run_hook(Hook::Provision, service, pinned, &after)? {
            prerequisites.pending_provision.insert(service.name.clone(), wait);
        }
    }
    Ok(())
}
