//! The plans that remove a lease. Only [`close`] removes a namespace, and with it the volume claims.

use std::{collections::HashSet, time::Duration};

use super::{
    context::PlanContext,
    jobs,
    operation::{Action, Existing, Subject, existing},
    prune::{delete_lost_routes, delete_revisions},
    result::Plan,
};
use crate::{base::time::later, builder::object::Kind, observed::lease::Observed, record::tenancy::LeaseRecord};

/// How long a revision may wait for the `Tenancy` that is written after it.
const UNLISTED_REVISION_GRACE: Duration = Duration::from_mins(10);

/// Hostnames are released last, so that no other lease gets one while this lease's route still has it.
pub(crate) fn close(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    if let Some(mut graph) = jobs::on_close(observed, record, context) {
        delete_lost_routes(&mut graph, observed, context, &HashSet::new());
        return Plan {
            graph,
            requeue_at: record.spec.close_jobs_until.as_ref().map(|until| until.0),
            ..Plan::default()
        };
    }
    let mut plan = Plan::default();
    let graph = &mut plan.graph;
    if let Some((key, namespace)) = observed.namespace() {
        let deleted = (!namespace.deleting).then(|| graph.add(Action::Delete(existing(key, namespace)), &[]));
        graph.add(Action::AwaitAbsence(Kind::Namespace, key.1.clone()), deleted.as_slice());
    }
    let gone = graph.ends();
    for (key, live) in observed.of_kind(Kind::is_akash_resource).filter(|(_, live)| !live.deleting) {
        graph.add(Action::Delete(existing(key, live)), &gone);
    }
    delete_revisions(graph, observed, &gone, |_, _| true);

    let held = record.spec.released.iter().map(|released| released.until.0);
    let expiry = record
        .status
        .closed_at
        .as_ref()
        .map(|closed| held.fold(later(closed.0, context.settings.rollouts.closed_retention), jiff::Timestamp::max));
    if graph.0.is_empty() && expiry.is_some_and(|expiry| context.now >= expiry) {
        let tenancy =
            Existing { subject: Subject::Tenancy, name: record.spec.lease.namespace(), uid: record.uid.clone() };
        graph.add(Action::Delete(tenancy), &[]);
        plan.skips_status_write = true;
    } else {
        plan.requeue_at = expiry.filter(|expiry| *expiry > context.now);
    }
    plan
}

/// A lease with no record is never touched. Only a revision that never got its `Tenancy` is removed.
pub(crate) fn unrecorded(observed: &Observed, context: &PlanContext<'_>) -> Plan {
    let mut plan = Plan { skips_status_write: true, ..Plan::default() };
    let newest = observed.revisions.values().map(|stored| stored.created).max();
    if let Some(newest) = newest.filter(|_| observed.objects.is_empty()) {
        let expiry = later(newest.max(context.timeouts_start_at), UNLISTED_REVISION_GRACE);
        if context.now >= expiry {
            delete_revisions(&mut plan.graph, observed, &[], |_, stored| stored.content.is_ok());
        } else {
            plan.requeue_at = Some(expiry);
        }
    }
    plan
}
