//! Checks whether the scheduler could leave a replica with no node, though there is a placement for all.
//!
//! The scheduler takes pending pods in no fixed order and breaks ties at random, so small ones that come first can take
//! the only nodes that would hold a large one. Each batch that has few feasible nodes is therefore tried as the last,
//! after the others have settled every near tie against it. They come in two fixed sequences and, if they are few, in
//! seeded random ones.

use super::{
    allocation::Batch,
    cluster_snapshot::{ClusterSnapshot, PodInfo},
    scheduler::{ShapeScheduler, Spreading},
    shortfall::{self, Shortfall},
};
use crate::resources::shape::Shape;

/// How close two scores must be to count as a tie, given that the scheduler rounds three times.
const ROUNDING_TIE: i64 = 3_000;
/// The same for a queue that is too large to shuffle. Ten of the scheduler's points also cover what the sequences that
/// are not tried could move a score by.
const WIDE_TIE: i64 = 10_000;

/// In how many random sequences a small queue is scheduled.
const SHUFFLES: usize = 32;
/// The most replicas of a queue that is shuffled.
const MAX_SHUFFLED_REPLICAS: i64 = 32;
/// The limit on its batches times the nodes, as each sequence scores every node for each batch.
const MAX_SHUFFLED_SCORES: usize = 2_000;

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
    // A node's volumes are known to do for one replica only, and an interconnect group has one pod on a node.
    let max_slots_per_node =
        if pod.claims.is_empty() && last.shape.needs.interconnect.is_none() { i64::MAX } else { 1 };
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

/// Schedules the `earlier` batches in several ways, and then `last`. Returns a run that leaves replicas of `last`
/// unschedulable, if there is one.
fn unluckiest_run<'a>(
    snapshot: &ClusterSnapshot<'a>,
    last: &QueuedBatch<'_>,
    earlier: &[QueuedBatch<'_>],
) -> Option<UnluckyRun<'a>> {
    let replicas: i64 = earlier.iter().chain([last]).map(|batch| batch.count).sum();
    let is_small =
        replicas <= MAX_SHUFFLED_REPLICAS && (earlier.len() + 1) * snapshot.nodes.len() <= MAX_SHUFFLED_SCORES;
    let victim = snapshot.pod_info(last.shape);
    let feasible = snapshot.nodes.iter().enumerate().filter(|(_, info)| snapshot.is_feasible(info, &victim));
    let bad_luck = BadLuck {
        contested: feasible.map(|(index, _)| index).take(MAX_CONTESTED_NODES).collect(),
        victim: &victim,
        tie: if is_small { ROUNDING_TIE } else { WIDE_TIE },
    };
    let found = worst_of_fixed_sequences(snapshot, last, earlier, &bad_luck);
    if found.is_none() && is_small { first_bad_shuffle(snapshot, last, earlier, &bad_luck) } else { found }
}

/// Schedules the `earlier` batches whole, the hardest first and then the hardest last.
fn worst_of_fixed_sequences<'a>(
    snapshot: &ClusterSnapshot<'a>,
    last: &QueuedBatch<'_>,
    earlier: &[QueuedBatch<'_>],
    bad_luck: &BadLuck<'_>,
) -> Option<UnluckyRun<'a>> {
    let reversed: Vec<QueuedBatch<'_>> = earlier.iter().rev().copied().collect();
    let mut unluckiest: Option<UnluckyRun<'a>> = None;
    for sequence in [earlier, &reversed] {
        // A service's replicas keep apart only once the scheduler has seen their ReplicaSet.
        for requester_spreading in [Spreading::On, Spreading::Off] {
            let mut snapshot = snapshot.clone();
            for batch in sequence {
                let spreading = if batch.requested.is_some() { requester_spreading } else { Spreading::Off };
                let mut scheduler = ShapeScheduler::new(&snapshot, batch.shape, spreading);
                for _ in 0..batch.count {
                    let Some(index) = bad_luck.node_for(&snapshot, &mut scheduler) else { break };
                    scheduler.bind(&mut snapshot, index);
                }
            }
            let unschedulable = snapshot.schedule(last.shape, last.count, Spreading::On);
            if unschedulable > 0 && unluckiest.as_ref().is_none_or(|run| unschedulable >= run.unschedulable) {
                unluckiest = Some(UnluckyRun { snapshot, unschedulable });
            }
        }
    }
    unluckiest
}

/// Schedules all replicas but one of `last` in random sequences, until one of those leaves it no node.
fn first_bad_shuffle<'a>(
    snapshot: &ClusterSnapshot<'a>,
    last: &QueuedBatch<'_>,
    earlier: &[QueuedBatch<'_>],
    bad_luck: &BadLuck<'_>,
) -> Option<UnluckyRun<'a>> {
    let batches = || earlier.iter().chain([last]);
    // Each turn is the index of the batch whose replica comes next.
    let mut turns: Vec<usize> =
        batches().enumerate().flat_map(|(turn, batch)| (0..batch.count).map(move |_| turn)).collect();
    turns.pop();
    // The seed is fixed, so that one question always gets one answer.
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..SHUFFLES {
        random.shuffle(&mut turns);
        let mut snapshot = snapshot.clone();
        let mut schedulers: Vec<_> =
            batches().map(|batch| ShapeScheduler::new(&snapshot, batch.shape, Spreading::On)).collect();
        for &turn in &turns {
            let scheduler = schedulers.get_mut(turn)?;
            let Some(index) = bad_luck.node_for(&snapshot, scheduler) else { continue };
            scheduler.bind(&mut snapshot, index);
            for scheduler in &mut schedulers {
                scheduler.rescore(&snapshot, index);
            }
        }
        if schedulers.last_mut()?.best_node(&snapshot).is_none() {
            return Some(UnluckyRun { snapshot, unschedulable: 1 });
        }
    }
    None
}

/// Settles the scheduler's near ties against the batch that comes last.
struct BadLuck<'v> {
    /// One replica of that batch.
    victim: &'v PodInfo<'v, 'v>,
    /// The indexes of its feasible nodes.
    contested: Vec<usize>,
    /// How close two scores must be to count as a tie.
    tie: i64,
}

impl BadLuck<'_> {
    /// The node for the next replica of `scheduler`. Among the nodes that nearly tie for the best score, it is the one where
    /// the replica takes the most room from the batch that comes last.
    fn node_for<'a: 's, 's>(
        &self,
        snapshot: &ClusterSnapshot<'a>,
        scheduler: &mut ShapeScheduler<'a, 's>,
    ) -> Option<usize> {
        let (best_index, best_score) = scheduler.best_node(snapshot)?;
        let victims_group = self.victim.shape.needs.peer_group();
        let is_peer = victims_group.is_some() && victims_group == scheduler.pod().shape.needs.peer_group();
        let near_ties = self.contested.iter().filter_map(|&index| {
            let free = snapshot.nodes.get(index)?.free;
            let score = scheduler.score(snapshot, index)?;
            let slots = self.victim.copies_in(&free);
            let slots_left = if is_peer { 0 } else { self.victim.copies_in(&(free - scheduler.pod().requests)) };
            let slots_lost = slots - slots_left;
            (slots > 0 && score >= best_score - self.tie).then_some((slots_lost, score, index))
        });
        Some(near_ties.max().map_or(best_index, |(.., index)| index))
    }
}
