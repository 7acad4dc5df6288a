//! Checks whether the scheduler could leave a replica with no node, though there is a placement for all.
//!
//! The scheduler takes pending pods in no fixed order and breaks ties at random, so small ones that come first can take
//! the only nodes that would hold a large one. Each batch that has few feasible nodes is therefore tried as the last,
//! after the others have settled every near tie against it.

use super::{
    allocation::Batch,
    cluster_snapshot::{ClusterSnapshot, PodInfo},
    scheduler::{ShapeScheduler, Spreading},
    shortfall::{self, Shortfall},
};
use crate::resources::shape::Shape;

/// How close two scores must be to count as a tie. Ten of the scheduler's points cover its rounding, and what the
/// sequences that are not tried could move a score by.
const NEAR_TIE: i64 = 10_000;

// These three bound the time that one lease can cost.

/// How many of the requester's batches are tried as the last, and how many of other leases'. The hardest to schedule
/// are chosen.
const MAX_BATCHES_TRIED_LAST: i64 = 8;
/// The limit on the batches that are tried last times all replicas, as each try schedules all the replicas again.
const MAX_PLACEMENTS: i64 = 4_000;
/// How many of the last batch's feasible nodes ties are steered to.
const MAX_CONTESTED_NODES: usize = 64;

/// Identical replicas in the scheduler's queue.
#[derive(Clone, Copy)]
pub(super) struct QueuedBatch<'s> {
    pub shape: &'s Shape,
    pub count: i64,
    /// The requester's batch that these replicas are; `None` for other leases' replicas.
    pub requested: Option<&'s Batch>,
}

/// The end of a simulation in which the last batch did not fit.
struct UnluckyRun<'a> {
    snapshot: ClusterSnapshot<'a>,
    /// How many replicas of the last batch found no node.
    unschedulable: i64,
}

/// The shortfalls that bad luck could cause. There are none if no luck is needed, or none that was not needed without
/// the requester. `queue` has the hardest to schedule first.
pub(super) fn shortfalls(snapshot: &ClusterSnapshot<'_>, queue: &[QueuedBatch<'_>]) -> Vec<Shortfall> {
    let replicas: i64 = queue.iter().map(|batch| batch.count).sum();
    let max_tries = (MAX_PLACEMENTS / replicas.max(1)).min(MAX_BATCHES_TRIED_LAST);
    for is_requested in [true, false] {
        let mut tries = 0;
        for (position, last) in queue.iter().enumerate().filter(|(_, batch)| batch.requested.is_some() == is_requested)
        {
            if tries >= max_tries {
                break;
            }
            let mut earlier = queue.to_vec();
            earlier.remove(position);
            if !is_at_risk(snapshot, last, &earlier) {
                continue;
            }
            tries += 1;
            if let Some(found) = shortfalls_as_last(snapshot, last, earlier) {
                return found;
            }
        }
    }
    Vec::new()
}

/// The shortfalls that the requester is to blame for if `last` is scheduled after all the `earlier` batches.
fn shortfalls_as_last(
    snapshot: &ClusterSnapshot<'_>,
    last: &QueuedBatch<'_>,
    mut earlier: Vec<QueuedBatch<'_>>,
) -> Option<Vec<Shortfall>> {
    let run = unluckiest_run(snapshot, last, &earlier)?;
    if let Some(batch) = last.requested {
        let found = shortfall::explain(&run.snapshot, batch, run.unschedulable);
        return Some(found.into_iter().map(Shortfall::if_unlucky).collect());
    }
    // Another lease's replicas count only if they would have fared better without the requester's.
    earlier.retain(|batch| batch.requested.is_none());
    let without_requester = unluckiest_run(snapshot, last, &earlier).map_or(0, |run| run.unschedulable);
    let displaced = run.unschedulable - without_requester;
    (displaced > 0).then(|| vec![Shortfall::displacing(displaced)])
}

/// Whether `last` has feasible nodes, but so few slots on them that the `earlier` batches could take too many.
fn is_at_risk(snapshot: &ClusterSnapshot<'_>, last: &QueuedBatch<'_>, earlier: &[QueuedBatch<'_>]) -> bool {
    if earlier.is_empty() {
        return false;
    }
    let pod = snapshot.pod_info(last.shape);
    // A node's volumes are known to do for one replica only.
    let max_slots_per_node = if pod.claims.is_empty() { i64::MAX } else { 1 };
    let max_slots_taken = |batch: &QueuedBatch<'_>| {
        let per_replica = snapshot.requests_of(batch.shape).displaces(&pod.requests).min(max_slots_per_node);
        per_replica.saturating_mul(batch.count)
    };
    let mut slots_needed = earlier.iter().map(max_slots_taken).fold(last.count, i64::saturating_add);
    let mut has_feasible_node = false;
    for info in snapshot.nodes.iter().filter(|info| snapshot.is_feasible(info, &pod)) {
        has_feasible_node = true;
        slots_needed -= info.free.copies_of(&pod.requests).min(max_slots_per_node);
        if slots_needed <= 0 {
            return false;
        }
    }
    has_feasible_node
}

/// Schedules the `earlier` batches in several ways, and then `last`. Returns the run that leaves the most replicas of
/// `last` unschedulable, if any leaves some.
fn unluckiest_run<'a>(
    snapshot: &ClusterSnapshot<'a>,
    last: &QueuedBatch<'_>,
    earlier: &[QueuedBatch<'_>],
) -> Option<UnluckyRun<'a>> {
    let last_pod = snapshot.pod_info(last.shape);
    let feasible = snapshot.nodes.iter().enumerate().filter(|(_, info)| snapshot.is_feasible(info, &last_pod));
    let contested: Vec<usize> = feasible.map(|(index, _)| index).take(MAX_CONTESTED_NODES).collect();
    let reversed: Vec<QueuedBatch<'_>> = earlier.iter().rev().copied().collect();

    let mut unluckiest: Option<UnluckyRun<'a>> = None;
    for sequence in [earlier, &reversed] {
        // A service's replicas keep apart only once the scheduler has seen their ReplicaSet.
        for requester_spreading in [Spreading::On, Spreading::Off] {
            let mut snapshot = snapshot.clone();
            for batch in sequence {
                let spreading = if batch.requested.is_some() { requester_spreading } else { Spreading::Off };
                schedule_against(&mut snapshot, batch, spreading, &last_pod, &contested);
            }
            let unschedulable = snapshot.schedule(last.shape, last.count, Spreading::On);
            if unschedulable > 0 && unluckiest.as_ref().is_none_or(|run| unschedulable >= run.unschedulable) {
                unluckiest = Some(UnluckyRun { snapshot, unschedulable });
            }
        }
    }
    unluckiest
}

/// Schedules `batch` so that each near tie goes to the `contested` node where it costs `last_pod` the most slots.
fn schedule_against(
    snapshot: &mut ClusterSnapshot<'_>,
    batch: &QueuedBatch<'_>,
    spreading: Spreading,
    last_pod: &PodInfo<'_, '_>,
    contested: &[usize],
) {
    let mut scheduler = ShapeScheduler::new(snapshot, batch.shape, spreading);
    let requests = snapshot.requests_of(batch.shape);
    for _ in 0..batch.count {
        let Some((best_index, best_score)) = scheduler.best_node(snapshot) else { return };
        let near_ties = contested.iter().filter_map(|&index| {
            let free = snapshot.nodes.get(index)?.free;
            let score = scheduler.score(snapshot, index)?;
            let slots = free.copies_of(&last_pod.requests);
            let slots_lost = slots - (free - requests).copies_of(&last_pod.requests);
            (slots > 0 && score >= best_score - NEAR_TIE).then_some((slots_lost, score, index))
        });
        let most_harmful = near_ties.max().map_or(best_index, |(.., index)| index);
        scheduler.bind(snapshot, most_harmful);
    }
}
