//! Decides whether a lease fits, and how many times.

use super::{
    allocation::{Allocation, Batch},
    cluster_snapshot::ClusterSnapshot,
    contention::{self, QueuedBatch},
    demand::Demand,
    group_hardware,
    pools::{LEASED_IPS, NODE_PORTS},
    scheduler::{ShapeScheduler, Spreading, hardest_first},
    scoring::Scoring,
    shortfall, undeliverable,
};
pub(crate) use super::{
    projection::{Outlook, ProjectedCluster, Requester},
    shortfall::Shortfall,
};
use crate::{builder::hardware::GroupHardware, record::reservation::GpuChoices, resources::amounts::bounded};

/// Up to this many pending replicas of other leases are tried as rivals for the same nodes. More are taken to come
/// first.
const MAX_COMPETING_REPLICAS: i64 = 64;
/// The number at which [`ProjectedCluster::copies`] stops counting.
pub(crate) const MAX_COPIES: u32 = 100_000;

/// What a new lease would get, and why it may not be sold. It fits if there is no shortfall.
#[derive(Default)]
pub(crate) struct Fit {
    pub hardware: GroupHardware,
    pub gpus: GpuChoices,
    pub shortfalls: Vec<Shortfall>,
}

impl ProjectedCluster<'_> {
    /// The GPUs that a new lease would get, and why it may not be sold. It fits if there is no shortfall.
    pub fn fit(&self, demand: &Demand) -> (GpuChoices, Vec<Shortfall>) {
        let Fit { gpus, shortfalls, .. } = self.on_best_hardware(demand, Self::fit_on_nodes);
        (gpus, shortfalls)
    }

    /// How an order fits. With admission off no GPU is chosen, and only what is undeliverable is short.
    pub fn fit_for_sale(&self, demand: &Demand) -> Fit {
        let fit = if self.settings.capacity.admission { Self::fit_on_nodes } else { Self::fit_on_any_nodes };
        self.on_best_hardware(demand, fit)
    }

    /// The `fit` of `demand` on the first TEE platform or fabric that has room for it. If none has, it is the first one's.
    fn on_best_hardware(&self, demand: &Demand, fit: fn(&Self, &Demand) -> Fit) -> Fit {
        if !demand.needs_group_hardware() {
            return fit(self, demand);
        }
        let candidates = match group_hardware::for_sale(self.ledger, self.settings, demand) {
            Ok(candidates) => candidates,
            Err(lack) => return Fit { shortfalls: vec![lack], ..Fit::default() },
        };
        let fits = candidates.into_iter().map(|hardware| fit(self, &Demand { hardware, ..demand.clone() }));
        fits.min_by_key(|fit| !fit.shortfalls.is_empty()).unwrap_or_default()
    }

    fn fit_on_nodes(&self, demand: &Demand) -> Fit {
        let gpus = self.choose_gpus(demand, demand.services.iter());
        let wanted = demand.allocation(&gpus, self.settings);
        let mut shortfalls = self.shortfalls(&wanted);
        if shortfalls.is_empty() {
            shortfalls = undeliverable::shortfalls(self.ledger, self.settings, &wanted);
        }
        Fit { hardware: demand.hardware.clone(), gpus, shortfalls }
    }

    /// The fit in a cluster that adds the nodes that it needs.
    fn fit_on_any_nodes(&self, demand: &Demand) -> Fit {
        let gpus = GpuChoices::new();
        let shortfalls =
            undeliverable::shortfalls(self.ledger, self.settings, &demand.allocation(&gpus, self.settings));
        Fit { hardware: demand.hardware.clone(), gpus, shortfalls }
    }

    /// What is known to keep `wanted` out. Storage and leased IPs of no known size do not.
    pub fn shortfalls(&self, wanted: &Allocation) -> Vec<Shortfall> {
        if let Some(unknown) = self.ledger.unknown.iter().find(|supply| supply.is_needed_by(wanted)) {
            return vec![Shortfall::unknown(*unknown)];
        }
        let mut found = self.pool_shortfalls(wanted);
        found.extend(self.node_shortfalls(wanted));
        found
    }

    /// The shortfalls of node ports and of leased IPs.
    fn pool_shortfalls(&self, wanted: &Allocation) -> Vec<Shortfall> {
        let new_ips = wanted.ips.iter().filter(|key| !self.ip_keys.contains_key(*key)).count();
        let needs = [(NODE_PORTS, wanted.node_ports, self.node_ports), (LEASED_IPS, bounded(new_ips), self.ips)];
        let mut found = Vec::new();
        for (resource, needed, pool) in needs {
            if let Some(free) = pool.free()
                && needed > 0
                && needed > free
            {
                found.push(Shortfall::of_pool(resource, needed, free));
            }
        }
        found
    }

    /// What the nodes lack for `wanted`, under any scoring that the scheduler may have.
    fn node_shortfalls(&self, wanted: &Allocation) -> Vec<Shortfall> {
        if wanted.pending.is_empty() {
            return Vec::new();
        }
        let found = self.simulate(wanted);
        match Scoring::second(self.settings) {
            Some(scoring) if found.is_empty() => {
                self.rescored(scoring).simulate(wanted).into_iter().map(Shortfall::if_packed).collect()
            }
            _ => found,
        }
    }

    /// The shortfalls of the first of three simulations that fails: with the wanted replicas scheduled after the
    /// pending ones, before them, and among them with bad luck.
    fn simulate(&self, wanted: &Allocation) -> Vec<Shortfall> {
        let mut batches: Vec<&Batch> = wanted.pending.iter().collect();
        batches.sort_by_key(|batch| hardest_first(&batch.shape));
        if let Err(found) = schedule_all(self.projected.clone(), &batches) {
            return found;
        }
        if let Some(displacement) = self.displacement(&batches) {
            return vec![displacement];
        }
        self.contention(&batches)
    }

    /// Checks that `batches` leave the pending replicas enough, since they may reach the scheduler first.
    fn displacement(&self, batches: &[&Batch]) -> Option<Shortfall> {
        if self.pending.is_empty() {
            return None;
        }
        let mut snapshot = schedule_all(self.current.clone(), batches).ok()?;
        let mut unschedulable = 0;
        for (shape, count) in &self.pending {
            unschedulable += snapshot.schedule(shape, *count, Spreading::Off);
        }
        let displaced = unschedulable - self.unschedulable;
        (displaced > 0).then(|| Shortfall::displacing(displaced))
    }

    /// The shortfalls that an unlucky sequence of `batches` and the pending replicas could cause.
    fn contention(&self, batches: &[&Batch]) -> Vec<Shortfall> {
        let requested = batches.iter().map(|batch| QueuedBatch {
            shape: &batch.shape,
            count: batch.count.into(),
            requested: Some(batch),
        });
        let mut queue: Vec<QueuedBatch<'_>> = requested.collect();
        let pending_replicas: i64 = self.pending.iter().map(|(_, count)| count).sum();
        let snapshot = if pending_replicas <= MAX_COMPETING_REPLICAS {
            queue.extend(self.pending.iter().map(|(shape, count)| QueuedBatch {
                shape,
                count: *count,
                requested: None,
            }));
            &self.current
        } else {
            &self.projected
        };
        queue.sort_by_key(|batch| hardest_first(batch.shape));
        contention::shortfalls(snapshot, &queue)
    }

    /// How many leases like `demand` could be added, up to [`MAX_COPIES`]. Each may get another of its GPU
    /// alternatives.
    pub fn copies(&self, demand: &Demand) -> u32 {
        let Fit { hardware, shortfalls, .. } = self.on_best_hardware(demand, Self::fit_on_nodes);
        if !shortfalls.is_empty() {
            return 0;
        }
        let mut wanted = Demand { hardware, ..demand.clone() }.allocation(&GpuChoices::new(), self.settings);
        wanted.pending.sort_by_key(|batch| hardest_first(&batch.shape));
        let pool_needs = [(wanted.node_ports, self.node_ports), (bounded(wanted.ips.len()), self.ips)];
        let copies_by_pool = pool_needs.into_iter().filter_map(|(needed, pool)| pool.free()?.checked_div(needed));
        let max_copies = copies_by_pool.fold(MAX_COPIES.into(), i64::min);

        let mut snapshot = self.projected.clone();
        let mut schedulers: Vec<_> =
            wanted.pending.iter().map(|batch| ShapeScheduler::new(&snapshot, &batch.shape, Spreading::Off)).collect();
        let mut copies = 0;
        while i64::from(copies) < max_copies {
            for (scheduler, batch) in schedulers.iter_mut().zip(&wanted.pending) {
                let unschedulable = scheduler.schedule(&mut snapshot, batch.count.into());
                if unschedulable > 0 {
                    return copies;
                }
            }
            copies += 1;
            // The next copy's pods may share nodes with this one's.
            for (scheduler, batch) in schedulers.iter_mut().zip(&wanted.pending) {
                if let Some(group) = batch.shape.needs.peer_group() {
                    snapshot.peers.remove(group);
                    *scheduler = ShapeScheduler::new(&snapshot, &batch.shape, Spreading::Off);
                }
            }
        }
        copies
    }
}

/// Schedules `batches` in turn, or explains why the first that does not fit does not.
pub(super) fn schedule_all<'a>(
    mut snapshot: ClusterSnapshot<'a>,
    batches: &[&Batch],
) -> Result<ClusterSnapshot<'a>, Vec<Shortfall>> {
    for batch in batches {
        let unschedulable = snapshot.schedule(&batch.shape, batch.count.into(), Spreading::On);
        if unschedulable > 0 {
            return Err(shortfall::explain(&snapshot, batch, unschedulable));
        }
    }
    Ok(snapshot)
}
