//! Gives each service with several replicas a PodDisruptionBudget, and widens one that has blocked evictions for too long.

use super::draft::DraftPlan;
use crate::{
    base::time::add_duration,
    builder::{Object, budget, object::Kind},
    observed::budget::DisruptionBudget,
    plan::desired::stamped,
};

/// The budgets that the lease should have. A service that is still as it was adopted gets no new object.
pub(super) fn desired(draft: &mut DraftPlan<'_>) -> Vec<Object> {
    let DraftPlan { observed, target, builder, .. } = *draft;
    let mut budgets = Vec::new();
    for (service, pinned) in &target.services {
        if service.count > 1 && !pinned.is_adopted_unchanged(service) {
            let live = observed.objects.get(&(Kind::PodDisruptionBudget, service.name.to_string()));
            let max_unavailable = live.and_then(|live| live.budget).map_or(1, |live| max_unavailable(draft, live));
            budgets.push(stamped(budget::build(builder, service, max_unavailable)));
        }
    }
    draft.kept.extend(budgets.iter().map(Object::key));
    remove_blocking_leftovers(draft);
    budgets
}

/// Deletes each budget that the target has dropped, at the time when it would be widened. Pruning comes only at the end of
/// an update, which may itself be waiting for the drain.
fn remove_blocking_leftovers(draft: &mut DraftPlan<'_>) {
    let observed = draft.observed;
    for (key, live) in observed.of_kind(|kind| kind == Kind::PodDisruptionBudget) {
        let is_leftover = live.is_ours && !live.deleting && !draft.kept.contains(key);
        if is_leftover && live.budget.is_some_and(|budget| max_unavailable(draft, budget) > budget.max_unavailable) {
            draft.delete_before_pruning(key, live, &[]);
        }
    }
}

/// How many replicas the `live` budget should let be down. That is one, and more only for as long as the others have been
/// down for `max-disruption-wait` and stay down.
fn max_unavailable(draft: &mut DraftPlan<'_>, live: DisruptionBudget) -> u32 {
    let one_more = live.unavailable.saturating_add(1);
    let as_it_is = live.max_unavailable.clamp(1, one_more);
    if as_it_is == one_more {
        return as_it_is;
    }
    let Some(exhausted_since) = live.exhausted_since else { return as_it_is };
    let widens_at = add_duration(exhausted_since, draft.context.settings.policies.max_disruption_wait);
    if draft.context.now >= widens_at {
        return one_more;
    }
    draft.requeue_by(widens_at);
    as_it_is
}
