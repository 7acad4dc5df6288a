//! The planner's entry point, which picks the kind of plan that a lease needs.

use std::collections::HashSet;

use super::{
    close,
    context::PlanContext,
    converge,
    fault::{FailureReason, RevisionFault},
    foundation,
    operation::{Action, Graph, Subject},
    prune, ranks, resize,
    result::Plan,
    suspension,
};
use crate::{
    observed::{
        lease::Observed,
        running::{self, RevisionChoice, Target},
    },
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// The operations that take the lease from what is observed to what its record wants. Empty once it is there.
pub(crate) fn plan(observed: &Observed, context: &PlanContext<'_>) -> Plan {
    if observed.unreadable().is_some() {
        return Plan { skips_status_write: true, ..Plan::default() };
    }
    let Some(record) = observed.readable_record() else { return close::unrecorded(observed, context) };
    if record.spec.state == DesiredState::Closed {
        return close::close(observed, record, context);
    }
    let fallback = running::fallback(observed, record);
    let is_suspended = record.spec.state == DesiredState::Suspended;
    let stops = if is_suspended { suspension::stop(observed) } else { Graph::default() };
    let mut plan = if fallback != record.status.fallback {
        // Stored before anything acts on it: the pods that it was learned from may be replaced next.
        Plan { fallback, requeue_at: Some(context.now), ready: record.status.is_ready(), ..Plan::default() }
    } else if !stops.0.is_empty() {
        Plan { graph: stops, fallback, ..Plan::default() }
    } else if !is_suspended && record.is_aborting() {
        abort(record, fallback)
    } else {
        match Target::choose(observed, record, &fallback) {
            Ok(target) => converge::plan(observed, record, &target, fallback, context),
            Err(number) => without_revision(number, observed, record, context),
        }
    };
    if is_suspended {
        plan.rollouts = Some(suspension::canary_statuses(record, context.now));
        return plan;
    }
    resize::assign(&mut plan.graph, observed, &record.spec);
    // The pods of a lease that is wholly as the Go provider made it do not know the metadata service.
    let is_ours = observed.objects.values().any(|live| live.ours && live.workload.is_some());
    if crate::builder::metadata::is_on(context.settings) && is_ours {
        ranks::assign(&mut plan.graph, observed);
    }
    plan
}

/// The plan that marks an aborted revision failed. It reads no revision, so it also ends an update that has lost one.
fn abort(record: &LeaseRecord, fallback: RevisionChoice) -> Plan {
    let mut graph = Graph::default();
    graph.add(Action::MarkRevision(record.spec.revision, RevisionState::Failed), &[]);
    let fault = RevisionFault {
        reason: FailureReason::Aborted,
        service: String::new(),
        pod: None,
        message: "it was aborted".into(),
    };
    Plan { graph, fault: Some(fault), fallback, ready: record.status.is_ready(), ..Plan::default() }
}

/// The plan of a lease that needs a revision which cannot be read.
fn without_revision(number: u32, observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    let mut graph = Graph::default();
    let isolated = foundation::keep(&mut graph, observed, record, context);
    if record.spec.state == DesiredState::Active {
        suspension::start_stopped(&mut graph, observed, record, &isolated, |_| true);
    }
    prune::delete_lost_routes(&mut graph, observed, context, &HashSet::new());
    graph.add(Action::AwaitPresence(Subject::Revision, number.to_string()), &[]);
    let cause = observed.stored(number).and_then(|stored| stored.content.as_ref().err());
    let cause = cause.map_or_else(|| "its Secret is missing; send the manifest again".into(), ToString::to_string);
    let obstacle = Some(format!("revision {number} cannot be read, so the lease is left as it is: {cause}"));
    let fallback = record.status.fallback.clone();
    let ready = !fallback.is_empty() && observed.are_serving(fallback.keys());
    Plan { graph, fallback, ready, obstacle, ..Plan::default() }
}
