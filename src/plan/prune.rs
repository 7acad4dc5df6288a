//! Deletes what a running lease no longer needs. Nothing here removes a namespace or a volume claim.

use std::collections::{HashMap, HashSet};

use super::{
    context::PlanContext,
    operation::{Action, Existing, Graph, OperationId, Subject, delete_pod, existing},
};
use crate::{
    builder::object::{Kind, ObjectKey},
    observed::{claims, lease::Observed, object::LiveObject, pod::Pod},
    record::tenancy::LeaseRecord,
};

/// Dead pods that a service keeps, to show why they died.
const KEPT_DEAD_PODS: usize = 3;

pub(crate) fn delete_revisions(
    graph: &mut Graph,
    observed: &Observed,
    after: &[OperationId],
    unwanted: impl Fn(&str, &crate::observed::lease::StoredRevision) -> bool,
) {
    for (name, stored) in observed.revisions.iter().filter(|(name, stored)| unwanted(name, stored)) {
        graph.add(
            Action::Delete(Existing { subject: Subject::Revision, name: name.clone(), uid: stored.uid.clone() }),
            after,
        );
    }
}

/// Deletes our objects and the `adopted` ones that are not `kept`, each only when nothing that depends on it is left.
pub(crate) fn prune(
    graph: &mut Graph,
    observed: &Observed,
    kept: &HashSet<ObjectKey>,
    adopted: &HashSet<ObjectKey>,
    after: &[OperationId],
) {
    let stale = || {
        observed.objects.iter().filter(|(key, live)| {
            (live.ours || adopted.contains(key)) && !kept.contains(key) && key.0 != Kind::Namespace
        })
    };
    let is_last = |kind: Kind| kind.is_exclusive() || kind == Kind::NetworkPolicy;
    let mut before_last = after.to_vec();
    let mut routes: HashMap<&str, Vec<OperationId>> = HashMap::new();
    for (key, live) in stale().filter(|(key, live)| !is_last(key.0) && !live.deleting) {
        let step = graph.add(Action::Delete(existing(key, live)), after);
        if key.0.is_route() { routes.entry(&key.1).or_default().push(step) } else { before_last.push(step) }
    }
    for (key, live) in stale().filter(|(key, live)| is_last(key.0) && !live.deleting) {
        let route = routes.get(key.1.as_str()).filter(|_| key.0 == Kind::ProviderHost);
        graph.add(Action::Delete(existing(key, live)), route.unwrap_or(&before_last));
    }
    for pod in observed
        .pods
        .values()
        .filter(|pod| pod.is_prepull && !pod.deleting && !kept.contains(&(Kind::Pod, pod.name.clone())))
    {
        graph.add(delete_pod(pod), after);
    }
}

/// Deletes the objects whose hostname or leased IP another lease holds, and the `withheld` ones, and gives their keys.
/// This cannot wait for the end of an update as pruning does, since until then two leases would answer on one address.
pub(crate) fn delete_lost_routes(
    graph: &mut Graph,
    observed: &Observed,
    context: &PlanContext<'_>,
    withheld: &HashSet<ObjectKey>,
) -> Vec<ObjectKey> {
    let mut deleted = Vec::new();
    let Some(((_, namespace), _)) = observed.namespace() else { return deleted };
    let is_lost = |key: &ObjectKey, live: &LiveObject| {
        let holder = claims::needed_by(key, live).and_then(|claim| (context.holder)(&claim));
        holder.is_some_and(|holder| holder != *namespace)
    };
    for (key, live) in observed.of_kind(|kind| !kind.is_akash_resource()) {
        if (live.ours || observed.is_adopted()) && !live.deleting && (withheld.contains(key) || is_lost(key, live)) {
            graph.add(Action::Delete(existing(key, live)), &[]);
            deleted.push(key.clone());
        }
    }
    deleted
}

/// Deletes revisions that have left the history, and piles of dead pods. Nothing waits for these.
pub(crate) fn tidy(graph: &mut Graph, observed: &Observed, record: &LeaseRecord) {
    let listed = |name: &str| record.spec.revisions.iter().any(|entry| entry.secret == name);
    // A higher number may belong to a request that is about to list it.
    delete_revisions(graph, observed, &[], |name, stored| {
        !listed(name) && stored.content.as_ref().is_ok_and(|revision| revision.number <= record.spec.revision)
    });

    let mut dead: Vec<&Pod> = observed
        .pods
        .values()
        .map(|pod| &**pod)
        .filter(|pod| pod.has_ended && !pod.deleting && pod.service.is_some())
        .collect();
    dead.sort_by_key(|pod| (&pod.service, std::cmp::Reverse(pod.created)));
    for pod in dead.chunk_by(|a, b| a.service == b.service).flat_map(|pile| pile.iter().skip(KEPT_DEAD_PODS)) {
        graph.add(delete_pod(pod), &[]);
    }
}
