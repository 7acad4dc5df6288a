//! Picks the kind of plan that a lease needs, by the state that its record wants.

use super::{
    close,
    context::PlanContext,
    converge,
    fault::{FailureReason, RevisionFault},
    foundation, jobs,
    operation::{Action, Graph, Subject},
    ranks, resize,
    result::Plan,
    suspension,
};
use crate::{
    builder::metadata,
    manifest::service::ServiceName,
    observed::{
        lease::Observed,
        running::{self, RevisionChoice, Target},
    },
    record::{
        status::RevisionState,
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// The plan that gives the lease what `record` wants.
pub(super) fn plan(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    match record.spec.state {
        DesiredState::Active => active(observed, record, context),
        DesiredState::Suspended => suspended(observed, record, context),
        DesiredState::Closed => close::close(observed, record, context),
    }
}

/// The plan of an active lease. Whatever else it does, it resizes and ranks the pods that need it.
fn active(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    let fallback = running::fallback(observed, record);
    let mut plan = if fallback != record.status.fallback {
        store_fallback(record, fallback, context)
    } else if record.is_aborting() {
        abort(record, fallback)
    } else {
        run_target(observed, record, fallback, context)
    };
    resize::assign(&mut plan.graph, observed, &record.spec);
    // The pods of a lease that is wholly as the Go provider made it do not know the metadata service.
    let has_our_workload = observed.objects.values().any(|live| live.is_ours && live.workload.is_some());
    if metadata::is_on(context.settings) && has_our_workload {
        ranks::assign(&mut plan.graph, observed);
    }
    plan
}

/// The plan of a suspended lease. It stops the pods before it looks after the other objects.
fn suspended(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    let fallback = running::fallback(observed, record);
    let mut stops = suspension::stop(observed);
    let mut plan = if fallback != record.status.fallback {
        store_fallback(record, fallback, context)
    } else if !stops.is_empty() {
        // A stop may be refused, or wait for a watch, and its pod runs meanwhile.
        foundation::keep(&mut stops, observed, record, context);
        Plan { graph: stops, fallback, ..Plan::default() }
    } else {
        run_target(observed, record, fallback, context)
    };
    jobs::await_watch(&mut plan.graph, observed, context);
    plan.canary_statuses = Some(suspension::canary_statuses(record, context.now));
    plan
}

/// The plan that only stores a new fallback. Nothing may act on it before: the pods that it was learned from may be
/// replaced next.
fn store_fallback(record: &LeaseRecord, fallback: RevisionChoice, context: &PlanContext<'_>) -> Plan {
    Plan { fallback, requeue_at: Some(context.now), ready: record.status.is_ready(), ..Plan::default() }
}

/// The plan that marks an aborted revision failed. It reads no revision, so it also ends an update that has lost one.
fn abort(record: &LeaseRecord, fallback: RevisionChoice) -> Plan {
    let mut graph = Graph::default();
    graph.add(Action::MarkRevision { number: record.spec.revision, state: RevisionState::Failed }, &[]);
    let fault = RevisionFault {
        reason: FailureReason::Aborted,
        service: ServiceName::default(),
        pod: None,
        message: "it was aborted".into(),
    };
    Plan { graph, fault: Some(fault), fallback, ready: record.status.is_ready(), ..Plan::default() }
}

/// The plan that gives each service the revision that it should run now.
fn run_target(observed: &Observed, record: &LeaseRecord, fallback: RevisionChoice, context: &PlanContext<'_>) -> Plan {
    match Target::choose(observed, record, &fallback) {
        Ok(target) => converge::plan(observed, record, &target, fallback, context),
        Err(unreadable) => without_revision(unreadable.number, observed, record, context),
    }
}

/// The plan of a lease that needs revision `number`, which cannot be read.
fn without_revision(number: u32, observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    let mut graph = converge::leave_as_it_runs(observed, record, context);
    graph.add(Action::AwaitPresence { subject: Subject::Revision, name: number.to_string() }, &[]);

    let error = observed.stored_revision(number).and_then(|stored| stored.content.as_ref().err());
    let cause = error.map_or_else(|| "its Secret is missing; send the manifest again".into(), ToString::to_string);
    let obstacle = Some(format!("revision {number} cannot be read, so the lease is left as it is: {cause}"));
    let fallback = record.status.fallback.clone();
    let ready = !fallback.is_empty() && observed.are_serving(fallback.keys());
    Plan { graph, fallback, ready, obstacle, ..Plan::default() }
}
