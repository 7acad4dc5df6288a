//! A whole update as one graph, for `plan`. A real plan has only a canary's next step.

use std::sync::Arc;

use super::{
    context::PlanContext,
    operation::{Action, Existing, Graph, Operation, OperationId, Subject},
};
use crate::{
    builder::{Builder, canary, names, object::Kind},
    manifest::Group,
    observed::{lease::Observed, running},
    record::{canary::CanaryStage, tenancy::LeaseRecord},
    rollout::canary::Canary,
};

/// The operations that take a lease to its wanted revision: those of an update in place, with each canary's own before
/// and after the update of its service.
pub(crate) fn whole_update(observed: &Observed, context: &PlanContext<'_>) -> Graph {
    let Some(mut record) = observed.readable_record().cloned() else {
        return crate::plan::planner::plan(observed, context).graph;
    };
    record.status.fallback = running::fallback(observed, &record);
    // An earlier revision's canary goes first, and the update in place prunes it.
    if crate::observed::running::is_clearing(observed, &record) {
        record.status.rollouts.clear();
    }
    let with_canaries = having(observed, record.clone());
    let canaries = Canary::all(&with_canaries, &record, context.settings, context.now);

    let mut in_place = record.clone();
    in_place.status.rollouts.clear();
    if let Some(entry) = in_place.spec.revisions.last_mut() {
        entry.allowance.canaries.clear();
    }
    let plain = crate::plan::planner::plan(&having(observed, in_place), context).graph;

    let group = Group { name: String::new(), services: Vec::new() };
    let builder = Builder::new(&record.spec.lease, &group, context.settings);
    let mut graph = Graph::default();
    let mut new_steps: Vec<OperationId> = Vec::new();
    for Operation { action, after } in plain.0 {
        let mut after: Vec<OperationId> = after.iter().filter_map(|step| new_steps.get(*step)).copied().collect();
        match &action {
            Action::Create(object) | Action::Update(object) if object.kind == Kind::Deployment => {
                if let Some(canary) = canaries.iter().find(|canary| object.service() == Some(canary.name())) {
                    after = vec![add_steps(&mut graph, canary, &builder, &after)];
                }
            }
            Action::MarkRevision(..) => {
                let removals = canaries.iter().flat_map(|canary| add_removal(&mut graph, canary, &after));
                after = after.iter().copied().chain(removals).collect();
            }
            _ => {}
        }
        new_steps.push(graph.add(action, &after));
    }
    graph
}

fn having(observed: &Observed, record: LeaseRecord) -> Observed {
    Observed { record: Some(Ok(Arc::new(record))), ..observed.clone() }
}

/// Adds the canary's start and the steps that it has left, and gives the last of them.
fn add_steps(graph: &mut Graph, canary: &Canary<'_>, builder: &Builder<'_>, after: &[OperationId]) -> OperationId {
    let mut started = after.to_vec();
    if !canary.is_stored {
        let pods = canary.strategy.after(1).canary;
        let objects = canary::workload_and_service(builder, canary.service, &canary.new.template(), pods);
        started = objects.into_iter().map(|object| graph.add(Action::Create(object), after)).collect();
    }
    let mut last = graph.add(Action::AwaitReadiness(Kind::Deployment, names::canary(canary.name())), &started);
    let done = if canary.canary_status.stage == CanaryStage::Stepping {
        canary.canary_status.position.step as usize
    } else {
        usize::MAX
    };
    for (step, number) in canary.strategy.steps.iter().zip(1..).skip(done) {
        let action = Action::AwaitStep { service: canary.name().into(), number, step: step.to_string() };
        last = graph.add(action, &[last]);
    }
    last
}

/// Adds the removal of a canary that [`add_steps`] has started. One that runs already is pruned by the update in place.
fn add_removal(graph: &mut Graph, canary: &Canary<'_>, after: &[OperationId]) -> Vec<OperationId> {
    let mut removals = Vec::new();
    for kind in [Kind::Deployment, Kind::Service] {
        let name = names::canary(canary.name());
        let removal = Action::Delete(Existing { subject: Subject::Object(kind), name, uid: String::new() });
        if !graph.actions().any(|action| action.id() == removal.id()) {
            removals.push(graph.add(removal, after));
        }
    }
    removals
}
