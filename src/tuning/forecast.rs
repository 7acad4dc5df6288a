//! Works out what new commit levels would do, for `leasehold tune plan`. It changes nothing.

use jiff::Timestamp;

use super::{
    effect::{LeaseOutcome, ServiceEffect, TuningGoal},
    leases::Leases,
    waves,
};
use crate::{
    base::diagnostic::counted,
    capacity::{
        demand::Demand,
        fit::{ProjectedCluster, Requester},
        inventory::{Figures, Inventory, Room},
        ledger::Ledger,
    },
    lease::{LeaseId, LeaseNamespace},
    observed::lease::Observed,
    resources::amounts::Resource,
    settings::{Settings, commit::CommitLevels},
};

/// What new commit levels would do. Each pair has the figure before the change, and the figure after it.
pub(crate) struct Forecast {
    /// Both lists have the same resources, in the same order.
    pub room: [Vec<Room>; 2],
    /// How many more of the sample lease fit.
    pub copies: Option<[u32; 2]>,
    pub exposure: Vec<Exposure>,
    /// A sentence for each thing that fits before the change and would not after it.
    pub misfits: Vec<String>,
    /// The outcome for each lease, the most disruptive first.
    pub leases: Vec<LeaseForecast>,
    /// The number of leases in each wave.
    pub waves: Vec<u32>,
}

/// What a node's pods could use of one resource, if every tenant used its limits.
pub(crate) struct Exposure {
    pub node: String,
    pub resource: Resource,
    pub allocatable: i64,
    /// The use with the leases that the node has.
    pub at_limits: i64,
    /// The use if the rest of the node were leased too, before and after.
    pub sold_out: [i64; 2],
}

/// What the change would do to one lease.
pub(crate) struct LeaseForecast {
    pub lease: LeaseId,
    pub outcome: LeaseOutcome,
    /// Why the lease needs new pods, by service.
    pub causes: Vec<String>,
    /// The pods that wait or restart.
    pub pods: Vec<String>,
}

/// The change to forecast.
pub(crate) struct ForecastQuery<'a> {
    /// The settings in effect.
    pub before: &'a Settings,
    pub goal: TuningGoal<'a>,
    /// A lease of which to count how many more would fit.
    pub sample: Option<&'a Demand>,
    pub now: Timestamp,
}

impl ForecastQuery<'_> {
    /// Applies the goal to a copy of `ledger`, and compares the two.
    pub fn forecast(&self, ledger: &Ledger, leases: &Leases) -> Forecast {
        let mut ledger_after = ledger.clone();
        let mut lease_forecasts = Vec::new();
        let mut leases_to_move = 0;
        for (namespace, observed) in leases {
            let effects = self.goal.allocated_effects(observed);
            let Some(forecast) = forecast_lease(observed, &effects) else { continue };
            lease_forecasts.push(forecast);
            if self.goal.tightens_policies(observed) || effects.iter().any(ServiceEffect::changes_pods) {
                leases_to_move += 1;
                resize_allocation(&mut ledger_after, namespace, &effects);
            }
        }
        lease_forecasts.sort_by(|a, b| b.outcome.cmp(&a.outcome).then_with(|| a.lease.cmp(&b.lease)));

        let before = ProjectedCluster::new(ledger, self.before, self.now, Requester::default());
        let after = ProjectedCluster::new(&ledger_after, self.goal.settings, self.now, Requester::default());
        let inventory_before = before.inventory(None);
        let inventory_after = after.inventory(None);
        let old_levels = &self.before.commit;
        let new_levels = &self.goal.settings.commit;
        let NodeComparison { exposure, mut misfits } =
            compare_nodes(&inventory_before, &inventory_after, old_levels, new_levels);
        if after.unschedulable > before.unschedulable {
            let displaced = after.unschedulable - before.unschedulable;
            misfits.push(format!("there would be no room for {}", counted(displaced, "admitted or reserved replica")));
        }

        Forecast {
            room: [inventory_before.room(old_levels), inventory_after.room(new_levels)],
            copies: self.sample.map(|sample| [before.copies(sample), after.copies(sample)]),
            exposure,
            misfits,
            leases: lease_forecasts,
            waves: waves::planned_sizes(leases_to_move, 0),
        }
    }
}

/// Sums up the effects on a lease's services. A lease with no readable record or no service has no forecast.
fn forecast_lease(observed: &Observed, effects: &[ServiceEffect<'_>]) -> Option<LeaseForecast> {
    let record = observed.readable_record()?;
    let outcome = effects.iter().map(|effect| effect.outcome).max()?;
    let mut causes = Vec::new();
    let mut pods = Vec::new();
    for effect in effects {
        let Some(cause) = effect.restart_cause else { continue };
        let service = &effect.service.name;
        causes.push(format!("{service}: {cause}"));
        pods.extend(observed.pods_of(service).filter(|pod| pod.is_live()).map(|pod| pod.name.clone()));
    }
    Some(LeaseForecast { lease: record.spec.lease.clone(), outcome, causes, pods })
}

/// Gives the lease's replicas in `ledger`, with a node or without, the requests that they have after `effects`.
fn resize_allocation(ledger: &mut Ledger, namespace: &LeaseNamespace, effects: &[ServiceEffect<'_>]) {
    let Some(mut allocation) = ledger.allocation(namespace).cloned() else { return };
    for effect in effects {
        let service = &effect.service.name;
        let growth = effect.after - effect.before;
        for pod in allocation.pods.iter_mut().filter(|pod| pod.replica_of.as_ref() == Some(service)) {
            pod.requests += growth;
        }
        for batch in allocation.pending.iter_mut().filter(|batch| batch.service == *service) {
            batch.shape.requests += growth;
        }
    }
    ledger.set_allocation(namespace, allocation);
}

/// The parts of a [`Forecast`] that come from comparing each node before and after.
#[derive(Default)]
struct NodeComparison {
    exposure: Vec<Exposure>,
    misfits: Vec<String>,
}

/// Compares each resource of each usable node. Both inventories list the same nodes and resources, in the same order.
fn compare_nodes(
    inventory_before: &Inventory,
    inventory_after: &Inventory,
    old_levels: &CommitLevels,
    new_levels: &CommitLevels,
) -> NodeComparison {
    let mut comparison = NodeComparison::default();
    for (node, node_after) in inventory_before.nodes.iter().zip(&inventory_after.nodes) {
        if node.obstacle.is_some() {
            continue;
        }
        for (before, after) in node.resources.iter().zip(&node_after.resources) {
            if let Some(free) = after.free()
                && free < 0
                && before.free().is_some_and(|free_before| free < free_before)
            {
                let shortfall = before.unit.show(-free);
                comparison
                    .misfits
                    .push(format!("node {} would be {shortfall} short of {}", node.name, before.resource));
            }

            if let Some(resource) = before.overcommitted_resource() {
                let at_limits = before.others + before.leased;
                comparison.exposure.push(Exposure {
                    node: node.name.clone(),
                    resource,
                    allocatable: before.allocatable.unwrap_or(0),
                    at_limits,
                    sold_out: [
                        at_limits + sellable_or_reserved(before, old_levels),
                        at_limits + sellable_or_reserved(after, new_levels),
                    ],
                });
            }
        }
    }
    comparison
}

/// How much tenants may lease of what is free or only reserved.
fn sellable_or_reserved(figures: &Figures, levels: &CommitLevels) -> i64 {
    Figures { reserved: 0, ..figures.clone() }.leasable(levels)
}
