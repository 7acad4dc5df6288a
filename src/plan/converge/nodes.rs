//! Keeps an update from stopping pods whose successors could not start, and clears away what a lost node has left in
//! its way.
//!
//! A pod on a lost node never finishes stopping, and a Deployment with one replica starts no new pod until every old one
//! has. The texts here reach tenants, so none names a node.

use std::{collections::HashSet, time::Duration};

use super::{draft::DraftPlan, mode::LeaseMode, readiness};
use crate::{
    base::time::add_duration,
    builder::{
        object::{Kind, ObjectKey},
        policy,
    },
    capacity::successors::Replacement,
    manifest::service::{Service, ServiceName},
    observed::pod::Pod,
    plan::operation::{Action, Existing, OperationId},
    record::template::PinnedTemplate,
    rollout::canary::Canary,
};

/// How often a lease that waits for room looks again. A change of any node's state wakes it sooner.
const RECHECK_PERIOD: Duration = Duration::from_mins(1);

/// A service with the template that its workload is about to get.
type Replaced<'a> = (&'a Service, &'a PinnedTemplate);

/// Why a service's pods may not be replaced now.
struct Hold {
    service: ServiceName,
    cause: String,
}

/// Makes the whole update wait if any of its services could not start. Returns whether it waits.
pub(super) fn hold_update<'a>(draft: &mut DraftPlan<'a>, canaries: &[Canary<'a>]) -> bool {
    let Some(hold) = find_hold(draft, &replaced_services(draft, canaries)) else {
        stop_clock_for_lost_pods(draft);
        return false;
    };
    let wait = await_node(draft, hold);
    draft.prerequisites.pending_preflight.push(wait);
    true
}

/// Leaves each service on the pods that serve it, if those of the revision that it goes back to could not start.
pub(super) fn hold_serving_services<'a>(draft: &mut DraftPlan<'a>, canaries: &[Canary<'a>]) {
    let observed = draft.observed;
    let mut going_ahead = Vec::new();
    for replaced @ (service, _) in replaced_services(draft, canaries) {
        going_ahead.push(replaced);
        let is_serving = observed.pods_of(&service.name).any(|pod| pod.is_live() && pod.ready && pod.is_stable());
        if is_serving && let Some(hold) = find_hold(draft, &going_ahead) {
            going_ahead.pop();
            let wait = await_node(draft, Hold { service: service.name.clone(), ..hold });
            draft.prerequisites.pending_node.insert(service.name.clone(), wait);
        }
    }
    if draft.mode == LeaseMode::RolledBack && !draft.prerequisites.pending_node.is_empty() {
        remove_services_of_failed_revision(draft);
    }
}

/// Deletes the workloads of the services that only the failed revision has. Pruning would wait for the others to be back,
/// and those may be waiting for this very room.
fn remove_services_of_failed_revision(draft: &mut DraftPlan<'_>) {
    let DraftPlan { observed, target, .. } = *draft;
    for (key, live) in observed.of_kind(Kind::is_workload).filter(|(_, live)| live.is_ours && !live.deleting) {
        let is_dropped = live.service.as_ref().is_some_and(|service| !target.choice.contains_key(service));
        if is_dropped && !draft.kept.contains(key) {
            draft.delete_before_pruning(key, live, &[]);
        }
    }
}

fn await_node(draft: &mut DraftPlan<'_>, Hold { service, cause }: Hold) -> OperationId {
    draft.plan.obstacle.get_or_insert(format!("it waits and stops no pod, as {cause}"));
    draft.plan.is_held_up = true;
    draft.requeue_by(add_duration(draft.context.now, RECHECK_PERIOD));
    draft.plan.graph.add(Action::AwaitNode(service), &[])
}

/// The services whose workload has another template than the one that the plan gives it.
fn replaced_services<'a>(draft: &DraftPlan<'a>, canaries: &[Canary<'a>]) -> Vec<Replaced<'a>> {
    let with_next_template = draft.target.services.iter().map(|&(service, pinned)| {
        // A canary that has started leaves the stable pods alone until it is promoted.
        let started = canaries.iter().find(|canary| canary.is_stored && *canary.name() == service.name);
        (service, started.map_or(pinned, Canary::stable_template))
    });
    with_next_template.filter(|(service, pinned)| draft.observed.has_other_template(&service.name, pinned)).collect()
}

/// Finds a reason not to replace the pods of `services`.
fn find_hold(draft: &DraftPlan<'_>, services: &[Replaced<'_>]) -> Option<Hold> {
    let DraftPlan { observed, record, context, target, .. } = *draft;
    if services.is_empty() {
        return None;
    }
    for (service, pinned) in services {
        let stops_first = policy::stops_before_starting(service, context.settings);
        for pod in observed.pods_of(&service.name).filter(|pod| pod.is_stable() && pod.template != pinned.id) {
            let is_lost = observed.is_on_lost_node(pod);
            let blocks_successor = pod.has_stable_name || stops_first;
            let cause = if pod.has_stable_name && is_lost {
                format!("pod {} is on a node that is not ready, and may still be writing to its volume", pod.name)
            } else if blocks_successor && ((is_lost && pod.is_stopping()) || pod.is_overdue(context.now)) {
                format!("pod {} has not stopped, and no new pod starts before it has", pod.name)
            } else {
                continue;
            };
            return Some(Hold { service: service.name.clone(), cause });
        }
    }
    let replacement = Replacement { observed, spec: &record.spec, services, all_services: &target.services };
    let shortfall = context.cluster.shortfall_of(&replacement, context.now)?;
    let cause = format!("a new pod of service {} would have no node: {}", shortfall.service, shortfall.message);
    Some(Hold { service: ServiceName::new(shortfall.service), cause })
}

/// Keeps the revision's timeouts from running while a pod that it waits for is on a lost node. Kubernetes replaces such a
/// pod after five minutes if it has no volume, and otherwise only once the operator says that the node is off.
fn stop_clock_for_lost_pods(draft: &mut DraftPlan<'_>) {
    let DraftPlan { observed, target, .. } = *draft;
    for (service, pinned) in &target.services {
        let is_awaited = |pod: &&Pod| pod.has_stable_name || (pod.is_live() && pod.template == pinned.id);
        let lost = observed.pods_of(&service.name).filter(is_awaited).find(|pod| observed.is_on_lost_node(pod));
        if let Some(pod) = lost
            && readiness::is_changed(draft, service, pinned)
        {
            draft.plan.obstacle.get_or_insert(format!("it waits, as pod {} is on a node that is not ready", pod.name));
            draft.plan.is_held_up = true;
        }
    }
}

/// Removes the pods on lost nodes that were told to stop, have no volume, and hold up what comes after them.
pub(super) fn remove_stranded_pods(draft: &mut DraftPlan<'_>) {
    let observed = draft.observed;
    let stranded = observed.pods.values().filter(|pod| pod.is_stopping() && observed.is_on_lost_node(pod));
    for pod in stranded.filter(|pod| !pod.has_stable_name && !pod.is_force_deleted()) {
        if !is_current_replica(pod, draft) {
            draft.plan.graph.add(Action::ForceDelete(Existing::pod(pod)), &[]);
        }
    }
}

/// Whether `pod` has the template that its Deployment should have and has. Its replacement starts without waiting for it.
fn is_current_replica(pod: &Pod, draft: &DraftPlan<'_>) -> bool {
    let DraftPlan { observed, target, .. } = *draft;
    let mut own = target.services.iter().filter(|(service, _)| pod.service.as_ref() == Some(&service.name));
    pod.is_stable()
        && own.any(|(service, pinned)| {
            let mut deployments = observed.of_service(&service.name, |kind| kind == Kind::Deployment);
            pod.template == pinned.id
                && deployments.any(|(key, live)| !live.deleting && !draft.writes.contains_key(key))
        })
}

/// Deletes the workload of each service that the target has dropped, if its pods may be keeping one of the target's from
/// a node. The pods of an interconnect group shut each other out, so a renamed member cannot serve until its successor does.
pub(super) fn make_way_for_peers(draft: &mut DraftPlan<'_>, adopted: &HashSet<ObjectKey>) {
    let DraftPlan { observed, target, .. } = *draft;
    let is_wanted = |service: &ServiceName| target.choice.contains_key(service);
    let unscheduled = observed
        .pods
        .values()
        .filter(|pod| pod.is_live() && pod.usage.node.is_none() && pod.service.as_ref().is_some_and(is_wanted));
    let waiting_groups: HashSet<&str> = unscheduled.filter_map(|pod| pod.interconnect_group.as_deref()).collect();
    if waiting_groups.is_empty() || !draft.prerequisites.has_passed_preflight() {
        return;
    }
    let is_in_the_way =
        |pod: &Pod| pod.interconnect_group.as_deref().is_some_and(|group| waiting_groups.contains(group));
    for (key, live) in observed.of_kind(Kind::is_workload) {
        if let Some(service) = &live.service
            && !is_wanted(service)
            && (live.is_ours || adopted.contains(key))
            && observed.pods_of(service).any(is_in_the_way)
        {
            draft.delete_before_pruning(key, live, &[]);
        }
    }
}
