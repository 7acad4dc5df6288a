//! Simulates kube-scheduler: filter the nodes, score them, and bind to the best.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use super::{
    cluster_snapshot::{ClusterSnapshot, NodeInfo, PodInfo},
    scoring::Scoring,
};
use crate::resources::{
    amounts::{Amounts, Resource, round_down, to_float},
    shape::Shape,
};

/// The highest score that one plugin gives. Scores are in thousandths of the scheduler's points.
const MAX_PLUGIN_SCORE: f64 = 100_000.0;
/// What the default topology spreading takes off a node's score for each replica of the service that is there.
const SPREAD_PENALTY: i64 = 120_000;

/// The weight of each resource in the `MostAllocated` score, as Akash's playbook sets them.
const PACKING_WEIGHTS: [(Resource, f64); 4] =
    [(Resource::Cpu, 1.0), (Resource::Memory, 1.0), (Resource::EphemeralStorage, 1.0), (Resource::NvidiaGpu, 10.0)];

/// Whether the replicas that are scheduled together keep apart, as those of one ReplicaSet do by default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spreading {
    On,
    Off,
}

/// A sort key that puts the shape that is hardest to schedule first. GPUs are the scarcest, and a pod that needs more
/// labels has fewer nodes.
pub(super) fn hardest_first(shape: &Shape) -> impl Ord + use<> {
    let gpu_resources = Resource::ALL.into_iter().filter(|resource| resource.is_gpu());
    let gpus: i64 = gpu_resources.map(|resource| shape.requests.get(resource)).sum();
    Reverse((gpus, shape.needs.terms.first().map(Vec::len), shape.requests))
}

/// The sum of a node's `NodeResourcesFit` and `BalancedAllocation` scores with `requests` added. The second is the higher,
/// the more evenly CPU and memory are used.
fn resource_score(info: &NodeInfo<'_>, requests: &Amounts, scoring: Scoring) -> i64 {
    let used_fraction = |resource| {
        1.0 - to_float(info.free.get(resource) - requests.get(resource)) / to_float(info.sellable.get(resource).max(1))
    };
    let cpu = used_fraction(Resource::Cpu);
    let memory = used_fraction(Resource::Memory);
    let fit = match scoring {
        Scoring::LeastAllocated => 1.0 - f64::midpoint(cpu, memory),
        Scoring::MostAllocated => {
            // The scheduler leaves out a resource that the node lacks, and a device that the pod does not ask for.
            let weights = PACKING_WEIGHTS.into_iter().filter(|(resource, _)| {
                info.sellable.get(*resource) > 0 && (!resource.is_gpu() || requests.get(*resource) > 0)
            });
            let used: f64 = weights.clone().map(|(resource, weight)| used_fraction(resource) * weight).sum();
            used / weights.map(|(_, weight)| weight).sum::<f64>().max(1.0)
        }
    };
    round_down(MAX_PLUGIN_SCORE * (fit + 1.0 - (cpu - memory).abs() / 2.0))
}

/// Schedules replicas of one shape on one snapshot. Other shapes may be scheduled there in between.
pub(super) struct ShapeScheduler<'a, 's> {
    pod: PodInfo<'a, 's>,
    spread_penalty: i64,
    /// Each node's score as last seen, and its index. Only the top one is computed again, so a node whose score has
    /// risen is added a second time.
    ranking: BinaryHeap<(i64, usize)>,
    /// How many replicas were bound to each node, by its index.
    bound: BTreeMap<usize, i64>,
}

impl<'a: 's, 's> ShapeScheduler<'a, 's> {
    pub fn new(snapshot: &ClusterSnapshot<'a>, shape: &'s Shape, spreading: Spreading) -> Self {
        let pod = snapshot.pod_info(shape);
        // Labels and volumes cost more to check, and are checked only for a node that comes out on top.
        let large_enough = snapshot.nodes.iter().enumerate().filter(|(_, info)| info.free.covers(&pod.requests));
        let ranking =
            large_enough.map(|(index, info)| (resource_score(info, &pod.requests, snapshot.scoring), index)).collect();
        let spread_penalty = if spreading == Spreading::On { SPREAD_PENALTY } else { 0 };
        Self { pod, spread_penalty, ranking, bound: BTreeMap::new() }
    }

    /// The score of the node at `index` for the next replica; `None` if the node is not feasible.
    pub fn score(&self, snapshot: &ClusterSnapshot<'a>, index: usize) -> Option<i64> {
        let info = snapshot.nodes.get(index).filter(|info| snapshot.is_feasible(info, &self.pod))?;
        let siblings = self.bound.get(&index).copied().unwrap_or(0);
        Some(resource_score(info, &self.pod.requests, snapshot.scoring) - self.spread_penalty * siblings)
    }

    /// The index of the node that the scheduler would choose next, and its score.
    pub fn best_node(&mut self, snapshot: &ClusterSnapshot<'a>) -> Option<(usize, i64)> {
        while let Some((_, index)) = self.ranking.pop() {
            let Some(score) = self.score(snapshot, index) else { continue };
            let is_best = self.ranking.peek().is_none_or(|(next, _)| score >= *next);
            self.ranking.push((score, index));
            if is_best {
                return Some((index, score));
            }
        }
        None
    }

    /// Binds a replica to the node at `index`.
    pub fn bind(&mut self, snapshot: &mut ClusterSnapshot<'a>, index: usize) {
        snapshot.add_pod(index, &self.pod);
        *self.bound.entry(index).or_default() += 1;
        let is_on_top = self.ranking.peek().is_some_and(|(_, top)| *top == index);
        if snapshot.scoring == Scoring::MostAllocated && !is_on_top {
            self.rescore(snapshot, index);
        }
    }

    /// Ranks the node at `index` again, as a pod that is bound there can raise its score.
    pub fn rescore(&mut self, snapshot: &ClusterSnapshot<'a>, index: usize) {
        self.ranking.extend(self.score(snapshot, index).map(|score| (score, index)));
    }

    /// One of its replicas.
    pub fn pod(&self) -> &PodInfo<'a, 's> {
        &self.pod
    }

    /// Binds `count` replicas one by one, each to the best node. Returns how many are unschedulable.
    pub fn schedule(&mut self, snapshot: &mut ClusterSnapshot<'a>, count: i64) -> i64 {
        for scheduled in 0..count {
            let Some((index, _)) = self.best_node(snapshot) else { return count - scheduled };
            self.bind(snapshot, index);
        }
        0
    }
}

impl ClusterSnapshot<'_> {
    /// Schedules `count` replicas of `shape`. Returns how many are unschedulable.
    pub fn schedule(&mut self, shape: &Shape, count: i64, spreading: Spreading) -> i64 {
        ShapeScheduler::new(self, shape, spreading).schedule(self, count)
    }

    /// Charges `count` unschedulable replicas to the nodes that are nearest to holding them, so that what frees up
    /// there is not sold again. Returns how many of them no node could hold even when empty.
    pub fn overdraw(&mut self, shape: &Shape, count: i64) -> i64 {
        let pod = self.pod_info(shape);
        let nearness = |info: &NodeInfo<'_>| -round_down(info.missing_fraction(&pod.requests) * MAX_PLUGIN_SCORE);
        let could_hold = |info: &NodeInfo<'_>| info.sellable.covers(&pod.requests) && self.accepts(info.node, &pod);
        let candidates = self.nodes.iter().enumerate().filter(|(_, info)| could_hold(info));
        let mut nearest: BinaryHeap<(i64, usize)> = candidates.map(|(index, info)| (nearness(info), index)).collect();
        for charged in 0..count {
            let Some((_, index)) = nearest.pop() else { return count - charged };
            self.add_pod(index, &pod);
            if let Some(info) = self.nodes.get(index).filter(|info| !self.has_peer(info.node, &pod)) {
                nearest.push((nearness(info), index));
            }
        }
        0
    }
}
