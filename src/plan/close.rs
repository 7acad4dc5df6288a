//! The plans that remove a lease. Only [`close`] removes a namespace, and with it the volume claims.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    context::PlanContext,
    jobs,
    operation::{Action, Existing, Graph, OperationId, Subject},
    prune::{delete_lost_routes, delete_revisions},
    result::Plan,
    unsynced,
};
use crate::{
    base::{json::text_at, time::add_duration},
    builder::{
        object::{Kind, ObjectKey},
        policy,
    },
    observed::{lease::Observed, object::LiveObject},
    record::tenancy::LeaseRecord,
};

/// How long a revision may wait for the `Tenancy` that is written after it.
const UNLISTED_REVISION_GRACE: Duration = Duration::from_mins(10);

/// The plan of a closed lease: run its close jobs, then remove its objects, and after a while its record.
pub(super) fn close(observed: &Observed, record: &LeaseRecord, context: &PlanContext<'_>) -> Plan {
    if let Some(mut graph) = jobs::on_close(observed, record, context) {
        delete_lost_routes(&mut graph, observed, context, &HashSet::new());
        let requeue_at = record.spec.close_jobs_until.as_ref().map(|until| until.0);
        return Plan { graph, requeue_at, ..Plan::default() };
    }
    let mut plan = Plan { graph: remove_objects(observed), ..Plan::default() };
    if record.spec.unpaid {
        take_grace_back(&mut plan.graph, observed, context);
    }
    if record.status.closed_at.is_none() {
        // It may have such objects that the index lacks, and they are not removed with its namespace.
        for kind in context.unsynced.kinds.iter().filter(|kind| kind.is_akash_resource()) {
            plan.graph.add(Action::AwaitWatch { resource: unsynced::plural(*kind) }, &[]);
        }
    }
    let expiry = record_expiry(record, context);
    if plan.graph.is_empty() && expiry.is_some_and(|expiry| context.now >= expiry) {
        plan.graph.add(Action::delete(Existing::tenancy(record)), &[]);
        plan.skips_status_write = true;
    } else {
        plan.requeue_at = expiry.filter(|expiry| *expiry > context.now);
    }
    plan
}

/// The operations that remove all of a lease but its record.
///
/// Kubernetes deletes nothing else in a namespace while a pod is left, and a pod on a lost node stays. So what holds a
/// hostname, a leased IP or a node port is deleted by itself. A claim is released once nothing answers on it any more.
fn remove_objects(observed: &Observed) -> Graph {
    let mut graph = Graph::default();
    let mut namespace_gone = Vec::new();
    let mut routes_gone = Vec::new();
    let mut services_gone = Vec::new();
    if let Some((key, namespace)) = observed.namespace() {
        namespace_gone.push(remove(&mut graph, key, namespace));
        for (key, live) in observed.of_kind(|kind| kind.is_route() || kind == Kind::ListenerSet) {
            routes_gone.push(remove(&mut graph, key, live));
        }
        // Its leased IP may go to another tenant. Nothing waits for this, as the namespace's removal does it too.
        for (key, live) in observed.of_kind(|kind| kind == Kind::DnsEndpoint).filter(|(_, live)| !live.deleting) {
            graph.add(Action::delete(Existing::object(key, live)), &[]);
        }
        for (key, live) in observed.of_kind(|kind| kind == Kind::Service).filter(|(_, live)| is_published(live)) {
            services_gone.push(remove(&mut graph, key, live));
        }
    }
    for (key @ (kind, _), live) in observed.of_kind(Kind::is_akash_resource).filter(|(_, live)| !live.deleting) {
        let after = match kind {
            Kind::ProviderHost => &routes_gone,
            Kind::ProviderLeasedIp => &services_gone,
            _ => &namespace_gone,
        };
        graph.add(Action::delete(Existing::object(key, live)), after);
    }
    delete_revisions(&mut graph, observed, &namespace_gone, |_, _| true);
    graph
}

/// Gives each pod whose policy has a longer `grace` only the usual time to stop.
///
/// A kubelet keeps to the period that it was first given, so this must come before the namespace controller's own
/// delete, which follows the namespace's by 5 seconds. It must come after the namespace's, or the pod is replaced.
fn take_grace_back(graph: &mut Graph, observed: &Observed, context: &PlanContext<'_>) {
    let is_namespace_delete = |action: &Action| matches!(action, Action::Delete { target, .. } if target.subject == Subject::Object(Kind::Namespace));
    let after = graph.actions().position(is_namespace_delete);
    for pod in observed.pods.values().filter(|pod| !pod.has_ended) {
        let drain = observed.origin_of(pod).and_then(|(service, _)| policy::of(service, context.settings).drain);
        let seconds = drain.map_or(0, |span| span.0.as_secs()) + policy::DEFAULT_GRACE.as_secs();
        if pod.grace_seconds > seconds {
            graph.add(Action::DeleteWithin { pod: Existing::pod(pod), seconds }, after.as_slice());
        }
    }
}

/// Deletes an object unless it is going already, and gives the wait for it to be gone.
fn remove(graph: &mut Graph, key @ (kind, name): &ObjectKey, live: &LiveObject) -> OperationId {
    let mut after = Vec::new();
    if !live.deleting {
        after.push(graph.add(Action::delete(Existing::object(key, live)), &[]));
    }
    graph.add(Action::AwaitAbsence { kind: *kind, name: name.clone() }, &after)
}

/// Whether a Service has node ports or a load balancer.
fn is_published(service: &LiveObject) -> bool {
    matches!(text_at(&service.json(), &["spec", "type"]), Some("NodePort" | "LoadBalancer"))
}

/// When a closed lease's record may go: after its retention, and once it holds no hostname for its owner. `None` while
/// the lease is still closing.
fn record_expiry(record: &LeaseRecord, context: &PlanContext<'_>) -> Option<Timestamp> {
    let closed_at = record.status.closed_at.as_ref()?;
    let retained_until = add_duration(closed_at.0, context.settings.rollouts.closed_retention);
    Some(record.spec.released.iter().map(|released| released.until.0).fold(retained_until, Timestamp::max))
}

/// The plan of a lease with no record, which is never touched. Only a revision that never got its `Tenancy` is removed.
pub(super) fn unrecorded(observed: &Observed, context: &PlanContext<'_>) -> Plan {
    let mut plan = Plan { skips_status_write: true, ..Plan::default() };
    if observed.objects.is_empty()
        && let Some(newest) = observed.revisions.values().map(|stored| stored.created).max()
    {
        let expiry = add_duration(newest.max(context.timeouts_start_at), UNLISTED_REVISION_GRACE);
        if context.now >= expiry {
            delete_revisions(&mut plan.graph, observed, &[], |_, stored| stored.content.is_ok());
        } else {
            plan.requeue_at = Some(expiry);
        }
    }
    plan
}
