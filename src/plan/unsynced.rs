//! Holds back the operations that rest on a watch which is not synced. All the others go ahead, so a broken watch stops
//! only what needs its kind.

use std::time::Duration;

use super::{
    context::PlanContext,
    operation::{Action, Graph, Subject},
    result::Plan,
};
use crate::{
    base::{json::text_at, time::add_duration},
    builder::object::Kind,
    manifest::service::Expose,
    observed::lease::Observed,
    rollout::canary::Canary,
    settings::value::IngressMode,
};

/// The least time until the timer of a lease that waits for a watch. The watch's return wakes it sooner.
const MIN_HELD_UP_PAUSE: Duration = Duration::from_mins(1);

/// Turns each operation of `plan` that needs such a watch into a wait for it, and says so in the lease's status.
pub(super) fn hold_back(plan: &mut Plan, observed: &Observed, context: &PlanContext<'_>) {
    let mut awaited = None;
    for action in plan.graph.actions_mut() {
        let Some(resource) = missing_watch(action, observed, context) else { continue };
        // Its workload may be well, and a lease that is unready for long is closed on chain.
        if resource == plural(Kind::StatefulSet) {
            plan.ready = observed.readable_record().is_some_and(|record| record.status.is_ready());
        }
        plan.is_held_up |= !is_add_on(resource);
        *action = Action::AwaitWatch { resource };
        awaited.get_or_insert(resource);
    }
    if let Some(resource) = awaited {
        plan.obstacle.get_or_insert_with(|| format!("it waits, as the provider cannot watch {resource} now"));
    }
    // No timeout runs while a lease is held up, so each of its timers would come due only to be set again.
    if plan.is_held_up {
        let earliest = add_duration(context.now, MIN_HELD_UP_PAUSE);
        plan.requeue_at = plan.requeue_at.map(|at| if at > context.now { at.max(earliest) } else { at });
    }
}

/// The resource whose watch keeps the revision from getting further with `graph`, if there is one.
pub(super) fn holding_up(graph: &Graph, observed: &Observed, context: &PlanContext<'_>) -> Option<&'static str> {
    graph.actions().filter_map(|action| missing_watch(action, observed, context)).find(|resource| !is_add_on(resource))
}

/// The resource of routes, if its watch may be hiding those of one of the `canaries`. A canary that seems to have no
/// route divides its traffic by pods, which gives the new version more than its step allows.
pub(super) fn hiding_routes(canaries: &[Canary<'_>], context: &PlanContext<'_>) -> Option<&'static str> {
    let kind = route_kind(context);
    let lacks_route =
        |canary: &Canary<'_>| !canary.strategy.is_routed && canary.service.exposes().iter().any(Expose::is_ingress);
    (context.unsynced.kinds.contains(&kind) && canaries.iter().any(lacks_route)).then(|| plural(kind))
}

/// The resource whose watch `action` needs and is not synced.
fn missing_watch(action: &Action, observed: &Observed, context: &PlanContext<'_>) -> Option<&'static str> {
    let mut needed = Vec::new();
    let mut starts_pods = false;
    match action {
        Action::AwaitWatch { resource } => return Some(resource),
        Action::Create { object, .. } | Action::Update(object) => {
            needed.push(object.kind);
            // Only the nodes tell whether k3s's ServiceLB would turn its ports into host ports.
            if context.unsynced.lacks_nodes && text_at(&object.body, &["spec", "type"]) == Some("LoadBalancer") {
                return Some("nodes");
            }
            starts_pods = object.kind.is_workload() || matches!(object.kind, Kind::Pod | Kind::Job);
        }
        Action::Patch { target, fields } => {
            needed.extend(kind_of(target.subject));
            starts_pods = fields.iter().any(|field| field.value != 0);
        }
        Action::Delete { target, .. } | Action::Recreate { target, .. } | Action::TakeOver(target) => {
            needed.extend(kind_of(target.subject));
            // A claim outlasts what uses its name, and all of that is in the lease's namespace.
            if observed.namespace().is_some() {
                needed.extend(kind_of(target.subject).and_then(|kind| user_of_claim(kind, context)));
            }
        }
        Action::AwaitReadiness { kind, .. } | Action::AwaitAbsence { kind, .. } => needed.push(*kind),
        Action::Rank { .. }
        | Action::Resize { .. }
        | Action::ForceDelete(_)
        | Action::DeleteWithin { .. }
        | Action::AwaitNode(_)
        | Action::AwaitPresence { .. }
        | Action::AwaitStep { .. }
        | Action::MarkRevision { .. } => {}
    }
    if starts_pods && context.settings.network.policies {
        if context.unsynced.lacks_nodes {
            return Some("nodes");
        }
        needed.push(Kind::NetworkPolicy);
    }
    needed.into_iter().find(|kind| context.unsynced.kinds.contains(kind)).map(plural)
}

fn kind_of(subject: Subject) -> Option<Kind> {
    match subject {
        Subject::Object(kind) => Some(kind),
        Subject::Revision | Subject::Tenancy => None,
    }
}

/// The kind of the objects that answer on a claim of this `kind`.
fn user_of_claim(kind: Kind, context: &PlanContext<'_>) -> Option<Kind> {
    match kind {
        Kind::ProviderHost => Some(route_kind(context)),
        Kind::ProviderLeasedIp => Some(Kind::Service),
        _ => None,
    }
}

/// The kind of the routes that the daemon writes.
fn route_kind(context: &PlanContext<'_>) -> Kind {
    if context.settings.routing.mode == IngressMode::GatewayApi { Kind::HttpRoute } else { Kind::Ingress }
}

pub(super) fn plural(kind: Kind) -> &'static str {
    kind.names().2
}

fn is_add_on(resource: &str) -> bool {
    Kind::ALL.into_iter().any(|kind| kind.is_add_on() && plural(kind) == resource)
}
