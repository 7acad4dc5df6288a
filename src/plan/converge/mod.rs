//! The plan of a lease that is active or suspended. An update has all of these parts, and each other [`LeaseMode`]
//! has some of them:
//!
//! ```text
//! namespace ─▶ isolation ─▶ room, pre-pulls, ─▶ policies, secrets, services ─▶ workloads ─▶ ready ─▶ prune ─▶ mark
//!                           upgrade jobs     ├▶ claims ─▶ routes                 ▲ a canary's steps ─┘
//!                                            └▶ provision jobs ──────────────────┘
//! ```

mod budgets;
mod canary_analysis;
mod canary_steps;
mod draft;
mod mode;
mod nodes;
mod preflight;
mod readiness;

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use draft::{DraftPlan, Prerequisites};
use mode::LeaseMode;
use readiness::Readiness;

use super::{
    adopted,
    context::PlanContext,
    deadlines,
    desired::{self, Desired},
    fault::{FailureReason, RevisionFault},
    foundation,
    in_place::{self, ObjectsInPlace},
    jobs, node_ports,
    operation::{Action, Graph},
    prune, recreate,
    result::Plan,
    suspension, unsynced,
};
use crate::{
    builder::{Builder, Object, object::ObjectKey},
    manifest::service::ServiceName,
    observed::{
        lease::Observed,
        running::{RevisionChoice, Target},
    },
    record::{
        canary::CanaryStatuses,
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
    rollout::canary::Canary,
};

/// The plan that makes the lease run `target`, or the plan that fails the wanted revision.
pub(super) fn plan(
    observed: &Observed,
    record: &LeaseRecord,
    target: &Target<'_>,
    fallback: RevisionChoice,
    context: &PlanContext<'_>,
) -> Plan {
    let group = target.group();
    let settings = adopted::settings(record, context.settings);
    let builder =
        Builder::new(&record.spec.lease, &group, &settings).with_gpus(target.gpus()).with_hardware(target.hardware());
    let recorded_ports = if context.node_ports_lost { &[] } else { record.status.node_ports.as_slice() };
    let mut draft = DraftPlan {
        observed,
        record,
        context,
        target,
        builder: &builder,
        mode: LeaseMode::of(observed, record, target),
        node_ports: node_ports::known(observed, recorded_ports),
        plan: Plan { fallback: fallback.clone(), canary_statuses: Some(CanaryStatuses::new()), ..Plan::default() },
        prerequisites: Prerequisites::default(),
        writes: BTreeMap::new(),
        kept: HashSet::new(),
        awaited: Vec::new(),
    };
    let canaries = Canary::all(observed, record, context.settings, context.now);
    if let Some(resource) = unsynced::hiding_routes(&canaries, context) {
        return await_watch(resource, &draft, fallback);
    }
    match converge(&mut draft, canaries) {
        Ok(()) => draft.plan,
        Err(fault) => match unsynced::holding_up(&draft.plan.graph, observed, context) {
            // The revision may only seem to have failed.
            Some(resource) => await_watch(resource, &draft, fallback),
            None => fail(fault, draft.plan, record, fallback),
        },
    }
}

/// The plan of a lease that cannot go on without the watch of `resource`.
fn await_watch(resource: &'static str, draft: &DraftPlan<'_>, fallback: RevisionChoice) -> Plan {
    let DraftPlan { observed, record, context, .. } = *draft;
    let mut graph = leave_as_it_runs(observed, record, context);
    graph.add(Action::AwaitWatch { resource }, &[]);
    Plan { graph, fallback, ready: record.status.is_ready(), ..Plan::default() }
}

/// The operations of a lease that cannot converge for now. That can last, so the lease is kept isolated, gives up the
/// routes that it has lost, and gets its pods back if it was resumed.
pub(super) fn leave_as_it_runs(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Graph {
    let mut graph = Graph::default();
    let isolated = foundation::keep(&mut graph, observed, record, context);
    if record.spec.state == DesiredState::Active {
        suspension::start_stopped(&mut graph, observed, record, &isolated, |_| true);
    }
    prune::delete_lost_routes(&mut graph, observed, context, &HashSet::new());
    graph
}

/// Adds the operations of the lease's mode to `draft`. The error is why the wanted revision has failed.
fn converge<'a>(draft: &mut DraftPlan<'a>, canaries: Vec<Canary<'a>>) -> Result<(), RevisionFault> {
    match draft.mode {
        LeaseMode::Updating => {
            let mut rest = lay_foundation(draft, canaries);
            let waits_for_nodes = nodes::hold_update(draft, &rest.canaries);
            if !waits_for_nodes {
                preflight::run(draft)?;
            }
            keep_first_deploy_as_fallback(draft);
            run_services(draft, &mut rest)?;
            mark_deployed(draft);
            start_held_back_services(draft);
            finish(draft, rest)
        }
        LeaseMode::FailedInPlace => {
            let mut rest = lay_foundation(draft, canaries);
            nodes::hold_serving_services(draft, &rest.canaries);
            let readiness = run_services(draft, &mut rest)?;
            if readiness.are_all_up {
                mark_deployed(draft);
            }
            finish(draft, rest)
        }
        // These differ in their target and its desired objects, and none of them gives a revision its verdict.
        LeaseMode::Steady | LeaseMode::RolledBack | LeaseMode::DrainingCanary | LeaseMode::Suspended => {
            let mut rest = lay_foundation(draft, canaries);
            if draft.mode != LeaseMode::Suspended {
                nodes::hold_serving_services(draft, &rest.canaries);
            }
            run_services(draft, &mut rest)?;
            finish(draft, rest)
        }
        LeaseMode::NothingToRun => {
            keep_as_is(draft);
            Ok(())
        }
    }
}

/// The plan that marks the wanted revision failed, in place of the `discarded` one in which the fault was found.
fn fail(fault: RevisionFault, discarded: Plan, record: &LeaseRecord, fallback: RevisionChoice) -> Plan {
    let mut plan = Plan { progressed_at: discarded.progressed_at, ..Plan::default() };
    plan.graph.add(Action::MarkRevision { number: record.spec.revision, state: RevisionState::Failed }, &[]);
    // A job or an analysis fails a revision while the pods from before it still serve.
    if matches!(fault.reason, FailureReason::Job | FailureReason::Analysis) {
        plan.fallback = fallback;
        plan.ready = record.status.is_ready();
    } else {
        plan.fallback = discarded.fallback;
        plan.ready = discarded.ready;
    }
    plan.fault = Some(fault);
    plan
}

/// What the lease should consist of besides its foundation.
struct Remainder<'a> {
    /// The objects that run the services, in apply order.
    service_objects: Vec<Object>,
    /// The objects that the lease runs without, in apply order.
    add_ons: Vec<Object>,
    canaries: Vec<Canary<'a>>,
    /// The adopted objects that may be pruned.
    removable: HashSet<ObjectKey>,
    /// The finding to hand to the next plan, if none of the objects turns out to need a write.
    in_place: Option<ObjectsInPlace>,
}

/// Works out the desired objects, and adds what cannot wait for anything else: the removal of routes that another lease
/// has taken, and the [`foundation`].
fn lay_foundation<'a>(draft: &mut DraftPlan<'a>, canaries: Vec<Canary<'a>>) -> Remainder<'a> {
    let DraftPlan { observed, record, context, target, builder, .. } = *draft;
    let is_plain = canaries.is_empty()
        && record.spec.adopted.is_none()
        && !context.unsynced.lacks_addresses
        && recreate::stopping(target, observed, context.settings).is_empty();
    let digest = is_plain.then(|| in_place::digest(observed, record, target));
    let Desired { objects, kept, removable, withheld } = match &context.objects_in_place {
        Some(found) if Some(found.digest) == digest => Desired { kept: found.kept(observed), ..Desired::default() },
        _ => desired::desired(builder, target, observed, record, &canaries, context),
    };
    // What is withheld depends on other leases, which the digest does not cover.
    let in_place =
        if withheld.is_empty() { digest.map(|digest| ObjectsInPlace::new(digest, observed, &kept)) } else { None };
    draft.kept.extend(kept);
    draft.kept.extend(jobs::lasting(observed, record));

    let lost_routes = prune::delete_lost_routes(&mut draft.plan.graph, observed, context, &withheld);
    draft.kept.extend(lost_routes);

    let (foundation_objects, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(foundation::includes);
    draft.prerequisites.isolated = foundation::lay(&mut draft.plan.graph, observed, foundation_objects);

    let (mut add_ons, service_objects): (Vec<_>, Vec<_>) = rest.into_iter().partition(|object| object.kind.is_add_on());
    add_ons.extend(budgets::desired(draft));
    Remainder { service_objects, add_ons, canaries, removable, in_place }
}

/// Makes the target the fallback of a lease that was never deployed, once all of it may be applied. With nothing good
/// to go back to, the newest revision that was applied stays.
fn keep_first_deploy_as_fallback(draft: &mut DraftPlan<'_>) {
    let prerequisites = &draft.prerequisites;
    let is_all_applied = prerequisites.has_passed_preflight() && prerequisites.pending_provision.is_empty();
    if is_all_applied && draft.record.status.deployed.is_none() {
        draft.plan.fallback.clone_from(&draft.target.choice);
    }
}

/// Applies the services' objects, waits for their pods, takes each canary a step further, and then prunes.
fn run_services<'a>(draft: &mut DraftPlan<'a>, rest: &mut Remainder<'a>) -> Result<Readiness, RevisionFault> {
    draft.apply_all(mem::take(&mut rest.service_objects));
    if draft.mode != LeaseMode::Suspended {
        nodes::remove_stranded_pods(draft);
    }
    let readiness = readiness::await_services(draft, &rest.canaries);
    nodes::make_way_for_peers(draft, &rest.removable);

    // No new canary starts before the preflight has passed.
    if !draft.prerequisites.has_passed_preflight() {
        rest.canaries.retain(|canary| canary.is_stored);
    }
    canary_steps::drive(draft, &rest.canaries, readiness)?;

    let all_so_far = draft.plan.graph.ends();
    prune::prune(&mut draft.plan.graph, draft.observed, &draft.kept, &rest.removable, &all_so_far);
    Ok(readiness)
}

/// Marks the wanted revision deployed once every operation so far has succeeded.
fn mark_deployed(draft: &mut DraftPlan<'_>) {
    let all_so_far = draft.plan.graph.ends();
    draft
        .plan
        .graph
        .add(Action::MarkRevision { number: draft.record.spec.revision, state: RevisionState::Deployed }, &all_so_far);
}

/// Starts, as they were, the services that a suspension has stopped and that a waiting update does not start.
fn start_held_back_services(draft: &mut DraftPlan<'_>) {
    let DraftPlan { observed, record, target, prerequisites, plan, .. } = draft;
    if !plan.graph.is_waiting() {
        return;
    }
    // A service that the revision removes serves until the revision is deployed.
    let is_held_back = |name: &ServiceName| !prerequisites.has_passed_preflight() || !target.choice.contains_key(name);
    suspension::start_stopped(&mut plan.graph, observed, record, &prerequisites.isolated, is_held_back);
}

/// Adds what no revision waits for, and judges the wanted revision by its deadlines.
fn finish(draft: &mut DraftPlan<'_>, rest: Remainder<'_>) -> Result<(), RevisionFault> {
    // Last, so that no revision waits on cert-manager or on the Gateway's policies.
    draft.apply_all(rest.add_ons);
    prune::tidy(&mut draft.plan.graph, draft.observed, draft.record);
    if draft.writes.is_empty() && draft.prerequisites.isolated.is_empty() && draft.plan.obstacle.is_none() {
        draft.plan.objects_in_place = rest.in_place;
    }

    draft.plan.progressed_at = draft.awaited.iter().filter_map(|awaited| awaited.progressed).max();
    if let Some(next_check) = deadlines::judge(&draft.awaited, draft.observed, draft.record, draft.context)? {
        draft.requeue_by(next_check);
    }
    Ok(())
}

/// Keeps the lease isolated, and deletes only its lost routes and its pre-pull pods.
fn keep_as_is(draft: &mut DraftPlan<'_>) {
    let DraftPlan { observed, record, context, .. } = *draft;
    let graph = &mut draft.plan.graph;
    foundation::keep(graph, observed, record, context);
    prune::delete_lost_routes(graph, observed, context, &HashSet::new());
    let every_object = observed.objects.keys().cloned().collect();
    prune::prune(graph, observed, &every_object, &HashSet::new(), &[]);
}
