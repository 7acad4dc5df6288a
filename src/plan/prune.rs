//! Deletes what a running lease no longer needs. Nothing here removes a namespace or a volume claim.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::{
    context::PlanContext,
    operation::{Action, Existing, Graph, OperationId, Subject},
};
use crate::{
    builder::object::{Kind, ObjectKey},
    observed::{
        claims,
        lease::{Observed, StoredRevision},
        object::LiveObject,
        pod::Pod,
    },
    record::tenancy::LeaseRecord,
};

/// How many dead pods a service keeps, to show why they died.
const KEPT_DEAD_PODS: usize = 3;

/// Deletes each revision for which `is_unwanted` holds, given the name of its Secret and its content.
pub(crate) fn delete_revisions(
    graph: &mut Graph,
    observed: &Observed,
    after: &[OperationId],
    is_unwanted: impl Fn(&str, &StoredRevision) -> bool,
) {
    for (name, stored) in observed.revisions.iter().filter(|(name, stored)| is_unwanted(name, stored)) {
        let revision = Existing { subject: Subject::Revision, name: name.clone(), uid: stored.uid.clone() };
        graph.add(Action::delete(revision), after);
    }
}

/// Deletes our objects and the `adopted` ones that are not `kept`, each only when nothing that depends on it is left.
pub(super) fn prune(
    graph: &mut Graph,
    observed: &Observed,
    kept: &HashSet<ObjectKey>,
    adopted: &HashSet<ObjectKey>,
    after: &[OperationId],
) {
    let stale = observed
        .of_kind(|kind| kind != Kind::Namespace)
        .filter(|(key, live)| (live.is_ours || adopted.contains(*key)) && !kept.contains(*key) && !live.deleting);
    // A claim outlasts what uses its name, and a policy outlasts the workload that it isolates.
    let (last, first): (Vec<_>, Vec<_>) =
        stale.partition(|((kind, _), _)| kind.is_claim() || *kind == Kind::NetworkPolicy);

    let mut route_deletes: HashMap<&str, Vec<OperationId>> = HashMap::new();
    let mut before_last = after.to_vec();
    for (key @ (kind, name), live) in first {
        let delete = graph.add(Action::delete(Existing::object(key, live)), after);
        if kind.is_route() {
            route_deletes.entry(name).or_default().push(delete);
        } else {
            before_last.push(delete);
        }
    }
    for (key @ (kind, name), live) in last {
        // A hostname's claim has the name of its routes.
        let before = match route_deletes.get(name.as_str()) {
            Some(own_routes) if *kind == Kind::ProviderHost => own_routes,
            _ => &before_last,
        };
        graph.add(Action::delete(Existing::object(key, live)), before);
    }

    for pod in observed.pods.values() {
        if pod.is_prepull && !pod.deleting && !kept.contains(&(Kind::Pod, pod.name.clone())) {
            graph.add(Action::delete(Existing::pod(pod)), after);
        }
    }
}

/// Deletes the objects whose hostname or leased IP another lease holds or has won, and the `withheld` ones, and gives their
/// keys. This cannot wait for the end of an update as pruning does, since until then two leases would answer on one address.
pub(super) fn delete_lost_routes(
    graph: &mut Graph,
    observed: &Observed,
    context: &PlanContext<'_>,
    withheld: &HashSet<ObjectKey>,
) -> Vec<ObjectKey> {
    let mut deleted = Vec::new();
    let Some(((_, namespace), _)) = observed.namespace() else { return deleted };
    let is_contested =
        |claim: &ObjectKey| observed.readable_record().is_some_and(|record| record.spec.is_contested(claim));
    let is_lost = |key: &ObjectKey, live: &LiveObject| {
        let Some(claim) = claims::needed_by(key, live) else { return false };
        is_contested(&claim) || (context.claim_holder)(&claim).is_some_and(|holder| holder.as_str() != namespace)
    };
    let mut route_deletes = Vec::new();
    for (key, live) in observed.of_kind(|kind| !kind.is_akash_resource()) {
        if (live.is_ours || observed.is_adopted()) && !live.deleting && (withheld.contains(key) || is_lost(key, live)) {
            let delete = graph.add(Action::delete(Existing::object(key, live)), &[]);
            if key.0.is_route() {
                route_deletes.push(delete);
            }
            deleted.push(key.clone());
        }
    }
    // The host's proven owner takes the claim as soon as it is free, so the routes must go first.
    for (key, live) in observed.of_kind(Kind::is_claim).filter(|(key, live)| is_contested(key) && !live.deleting) {
        graph.add(Action::delete(Existing::object(key, live)), &route_deletes);
        deleted.push(key.clone());
    }
    deleted
}

/// Deletes revisions that have left the history, and piles of dead pods. Nothing waits for these.
pub(super) fn tidy(graph: &mut Graph, observed: &Observed, record: &LeaseRecord) {
    let is_listed = |name: &str| record.spec.revisions.iter().any(|entry| entry.secret == name);
    // A higher number may belong to a request that is about to list it.
    delete_revisions(graph, observed, &[], |name, stored| {
        !is_listed(name) && stored.content.as_ref().is_ok_and(|revision| revision.number <= record.spec.revision)
    });

    let mut dead: Vec<&Pod> = observed
        .pods
        .values()
        .map(|pod| &**pod)
        .filter(|pod| pod.has_ended && !pod.deleting && pod.service.is_some())
        .collect();
    dead.sort_by_key(|pod| (&pod.service, Reverse(pod.created)));
    for pile in dead.chunk_by(|one, next| one.service == next.service) {
        for pod in pile.iter().skip(KEPT_DEAD_PODS) {
            graph.add(Action::delete(Existing::pod(pod)), &[]);
        }
    }
}
