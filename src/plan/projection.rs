//! A whole update as one graph, for `leasehold plan`. A real plan has only a canary's next step.

use std::sync::Arc;

use super::{
    context::PlanContext,
    operation::{Action, Existing, Graph, Operation, OperationId, Subject},
    planner,
};
use crate::{
    builder::{Builder, names, object::Kind, role::PodRole},
    manifest::Group,
    observed::{lease::Observed, running},
    record::{canary::CanaryStage, tenancy::LeaseRecord},
    rollout::canary::Canary,
};

/// The operations that take a lease to its wanted revision. They are those of an update in place. A canary adds its steps
/// before the update of its service, and its removal after it.
pub(crate) fn whole_update(observed: &Observed, context: &PlanContext<'_>) -> Graph {
    let Some(mut record) = observed.readable_record().cloned() else {
        return planner::plan(observed, context).graph;
    };
    record.status.fallback = running::fallback(observed, &record);
    // An earlier revision's canary goes first, and the update in place prunes it.
    if running::is_clearing(observed, &record) {
        record.status.rollouts.clear();
    }
    let with_canaries = with_record(observed, record.clone());
    let canaries = Canary::all(&with_canaries, &record, context.settings, context.now);
    let in_place = update_in_place(observed, record.clone(), context);

    let group = Group { name: String::new(), services: Vec::new() };
    let builder = Builder::new(&record.spec.lease, &group, context.settings);
    let mut graph = Graph::default();
    // For each operation of the update in place, its id in the new graph.
    let mut new_ids: Vec<OperationId> = Vec::new();
    for Operation { action, after } in in_place.into_operations() {
        let mut after: Vec<OperationId> = after.iter().filter_map(|id| new_ids.get(*id)).copied().collect();
        match &action {
            Action::Create { object, .. } | Action::Update(object) if object.kind == Kind::Deployment => {
                if let Some(service) = object.service()
                    && let Some(canary) = canaries.iter().find(|canary| *canary.name() == service)
                {
                    after = vec![add_steps(&mut graph, canary, &builder, &after)];
                }
            }
            Action::MarkRevision { .. } => {
                let mut removals = Vec::new();
                for canary in &canaries {
                    removals.extend(add_removal(&mut graph, canary, &after));
                }
                after.extend(removals);
            }
            _ => {}
        }
        new_ids.push(graph.add(action, &after));
    }
    graph
}

/// The operations of the update, if none of its services had a canary.
fn update_in_place(observed: &Observed, mut record: LeaseRecord, context: &PlanContext<'_>) -> Graph {
    record.status.rollouts.clear();
    if let Some(entry) = record.spec.revisions.last_mut() {
        entry.allowance.canaries.clear();
    }
    planner::plan(&with_record(observed, record), context).graph
}

/// A copy of `observed` that has `record` in place of its own.
fn with_record(observed: &Observed, record: LeaseRecord) -> Observed {
    Observed { record: Some(Ok(Arc::new(record))), ..observed.clone() }
}

/// Adds the canary's start and the steps that it has left, and gives the last of them.
fn add_steps(graph: &mut Graph, canary: &Canary<'_>, builder: &Builder<'_>, after: &[OperationId]) -> OperationId {
    let started = if canary.is_stored {
        after.to_vec()
    } else {
        let pods = canary.strategy.after(1).canary_pods;
        let objects = canary.objects_of(builder, PodRole::Canary, pods);
        objects.into_iter().map(|object| graph.add(Action::create(object), after)).collect()
    };
    let name = names::canary(canary.name());
    let mut last = graph.add(Action::AwaitReadiness { kind: Kind::Deployment, name }, &started);
    if canary.status.stage == CanaryStage::Stepping {
        let steps_done = canary.status.position.step as usize;
        for (step, number) in canary.strategy.steps.iter().zip(1..).skip(steps_done) {
            let mut text = step.to_string();
            if canary.strategy.background.as_ref().is_some_and(|background| background.first_step() < number) {
                text.push_str(", with the background analysis");
            }
            let action = Action::AwaitStep { service: canary.name().clone(), number, step: text };
            let started = match step.experiment() {
                Some(experiment) => add_experiment(graph, canary, builder, experiment.replicas(), last),
                None => vec![last],
            };
            last = graph.add(action, &started);
        }
    }
    last
}

/// Adds the start of an experiment's two sides, and gives what its step waits for. An operation is in a graph only
/// once, so a second experiment adds none, and nor does one that has started.
fn add_experiment(
    graph: &mut Graph,
    canary: &Canary<'_>,
    builder: &Builder<'_>,
    pods: u32,
    after: OperationId,
) -> Vec<OperationId> {
    let mut started = vec![after];
    for object in PodRole::EXPERIMENT.into_iter().flat_map(|role| canary.objects_of(builder, role, pods)) {
        let creation = Action::create(object);
        if !canary.counts.has_experiment && !graph.actions().any(|action| action.id() == creation.id()) {
            started.push(graph.add(creation, &[after]));
        }
    }
    started
}

/// Adds the removal of a canary that [`add_steps`] has started. One that runs already is pruned by the update in place.
fn add_removal(graph: &mut Graph, canary: &Canary<'_>, after: &[OperationId]) -> Vec<OperationId> {
    let mut removals = Vec::new();
    let mut steps_left = canary.strategy.steps.iter().skip(canary.status.position.step as usize);
    let has_experiment = steps_left.any(|step| step.experiment().is_some());
    let roles: &[PodRole] = if has_experiment { &PodRole::TEMPORARY } else { &[PodRole::Canary] };
    for role in roles {
        for kind in [Kind::Deployment, Kind::Service] {
            let name = role.object_name(canary.name());
            let removal = Action::delete(Existing { subject: Subject::Object(kind), name, uid: String::new() });
            if !graph.actions().any(|action| action.id() == removal.id()) {
                removals.push(graph.add(removal, after));
            }
        }
    }
    removals
}
