//! What a plan deletes. Only [`close`] removes a namespace, and with it the volume claims.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    Context, Plan, claims, jobs, later,
    observed::{Live, Observed, Record},
    operation::{Action, Existing, Graph, Step, Subject},
    pod::Pod,
};
use crate::builder::object::{Key, Kind};

/// How long a revision may wait for the `Tenancy` that is written after it.
const UNLISTED_REVISION_GRACE: Duration = Duration::from_mins(10);
/// Dead pods that a service keeps, to show why they died.
const KEPT_DEAD_PODS: usize = 3;

pub(super) fn existing((kind, name): &Key, live: &Live) -> Existing {
    Existing { subject: Subject::Object(*kind), name: name.clone(), uid: live.uid.clone() }
}

pub(super) fn existing_pod(pod: &Pod) -> Existing {
    Existing { subject: Subject::Object(Kind::Pod), name: pod.name.clone(), uid: pod.uid.clone() }
}

pub(super) fn delete_pod(pod: &Pod) -> Action {
    Action::Delete(existing_pod(pod))
}

pub(super) fn delete_revisions(
    graph: &mut Graph,
    observed: &Observed,
    after: &[Step],
    unwanted: impl Fn(&str, &super::observed::StoredRevision) -> bool,
) {
    for (name, stored) in observed.revisions.iter().filter(|(name, stored)| unwanted(name, stored)) {
        graph.add(
            Action::Delete(Existing { subject: Subject::Revision, name: name.clone(), uid: stored.uid.clone() }),
            after,
        );
    }
}

/// Hostnames are released last, so that no other lease gets one while this lease's route still has it.
pub(super) fn close(observed: &Observed, record: &Record, context: &Context<'_>) -> Plan {
    if let Some(mut graph) = jobs::on_close(observed, record, context) {
        surrender(&mut graph, observed, context, &HashSet::new());
        return Plan { graph, wake: record.spec.close_jobs_until.as_ref().map(|until| until.0), ..Plan::default() };
    }
    let mut plan = Plan::default();
    let graph = &mut plan.graph;
    if let Some((key, namespace)) = observed.namespace() {
        let deleted = (!namespace.deleting).then(|| graph.add(Action::Delete(existing(key, namespace)), &[]));
        graph.add(Action::AwaitAbsence(Kind::Namespace, key.1.clone()), deleted.as_slice());
    }
    let gone = graph.ends();
    for (key, live) in observed.of_kind(Kind::is_record).filter(|(_, live)| !live.deleting) {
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
        plan.leaves_status = true;
    } else {
        plan.wake = expiry.filter(|expiry| *expiry > context.now);
    }
    plan
}

/// A lease with no record is never touched. Only a revision that never got its `Tenancy` is removed.
pub(super) fn unrecorded(observed: &Observed, context: &Context<'_>) -> Plan {
    let mut plan = Plan { leaves_status: true, ..Plan::default() };
    let newest = observed.revisions.values().map(|stored| stored.created).max();
    if let Some(newest) = newest.filter(|_| observed.objects.is_empty()) {
        let expiry = later(newest.max(context.sighted), UNLISTED_REVISION_GRACE);
        if context.now >= expiry {
            delete_revisions(&mut plan.graph, observed, &[], |_, stored| stored.content.is_ok());
        } else {
            plan.wake = Some(expiry);
        }
    }
    plan
}

/// Deletes our objects and the `adopted` ones that are not `kept`, each only when nothing that depends on it is left.
pub(super) fn prune(
    graph: &mut Graph,
    observed: &Observed,
    kept: &HashSet<Key>,
    adopted: &HashSet<Key>,
    after: &[Step],
) {
    let stale = || {
        observed.objects.iter().filter(|(key, live)| {
            (live.ours || adopted.contains(key)) && !kept.contains(key) && key.0 != Kind::Namespace
        })
    };
    let is_last = |kind: Kind| kind.is_claim() || kind == Kind::NetworkPolicy;
    let mut before_last = after.to_vec();
    let mut routes: HashMap<&str, Vec<Step>> = HashMap::new();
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
        .filter(|pod| pod.is_proof && !pod.deleting && !kept.contains(&(Kind::Pod, pod.name.clone())))
    {
        graph.add(delete_pod(pod), after);
    }
}

/// Deletes the objects whose hostname or leased IP another lease holds, and the `withheld` ones, and gives their keys.
/// This cannot wait for the end of an update as pruning does, since until then two leases would answer on one address.
pub(super) fn surrender(
    graph: &mut Graph,
    observed: &Observed,
    context: &Context<'_>,
    withheld: &HashSet<Key>,
) -> Vec<Key> {
    let mut deleted = Vec::new();
    let Some(((_, namespace), _)) = observed.namespace() else { return deleted };
    let is_lost = |key: &Key, live: &Live| {
        let holder = claims::needed_by(key, live).and_then(|claim| (context.holder)(&claim));
        holder.is_some_and(|holder| holder != *namespace)
    };
    for (key, live) in observed.of_kind(|kind| !kind.is_record()) {
        if (live.ours || observed.is_adopted()) && !live.deleting && (withheld.contains(key) || is_lost(key, live)) {
            graph.add(Action::Delete(existing(key, live)), &[]);
            deleted.push(key.clone());
        }
    }
    deleted
}

/// Deletes revisions that have left the history, and piles of dead pods. Nothing waits for these.
pub(super) fn tidy(graph: &mut Graph, observed: &Observed, record: &Record) {
    let listed = |name: &str| record.spec.revisions.iter().any(|entry| entry.secret == name);
    // A higher number may belong to a request that is about to list it.
    delete_revisions(graph, observed, &[], |name, stored| {
        !listed(name) && stored.content.as_ref().is_ok_and(|revision| revision.number <= record.spec.revision)
    });

    let mut dead: Vec<&Pod> = observed
        .pods
        .values()
        .map(|pod| &**pod)
        .filter(|pod| pod.dead && !pod.deleting && pod.service.is_some())
        .collect();
    dead.sort_by_key(|pod| (&pod.service, std::cmp::Reverse(pod.created)));
    for pod in dead.chunk_by(|a, b| a.service == b.service).flat_map(|pile| pile.iter().skip(KEPT_DEAD_PODS)) {
        graph.add(delete_pod(pod), &[]);
    }
}
