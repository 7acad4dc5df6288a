//! Chooses a GPU for each service, among its tenant's alternatives.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    cluster_snapshot::ClusterSnapshot, demand::Demand, ledger::Ledger, projection::ProjectedCluster,
    scheduler::Spreading,
};
use crate::{
    builder::{GpuChoice, placement::alternatives},
    manifest::service::{Service, ServiceName},
    observed::node::Node,
    record::reservation::GpuChoices,
    resources::shape::Shape,
};

/// By service, each kind of GPU that its pods could end up with, in as much detail as the nodes' labels give.
pub(crate) type PossibleGpus = BTreeMap<ServiceName, BTreeSet<GpuChoice>>;

/// The GPUs that the services of `demand` could get, with `chosen` in place of their tenant's alternatives. An `a100`
/// may be one with 40Gi or with 80Gi, and the scheduler decides which.
pub(crate) fn possible_gpus(ledger: &Ledger, demand: &Demand, chosen: &GpuChoices) -> PossibleGpus {
    let in_cluster: BTreeSet<GpuChoice> = ledger.nodes().flat_map(Node::gpus_in_detail).collect();
    let gpus_for = |allowed: GpuChoice| {
        let matching: Vec<GpuChoice> = in_cluster.iter().filter(|gpu| allowed.allows(gpu)).cloned().collect();
        if matching.is_empty() { vec![allowed] } else { matching }
    };
    let asking = demand.services.iter().filter(|service| service.resources.gpu.units > 0);
    let possible = asking.map(|service| {
        let allowed = chosen.get(&service.name).map_or_else(|| alternatives(service), |gpu| vec![gpu.clone()]);
        (service.name.clone(), allowed.into_iter().flat_map(gpus_for).collect())
    });
    possible.collect()
}

/// A GPU that a service could get.
struct GpuCandidate {
    gpu: GpuChoice,
    origin: CandidateOrigin,
}

/// How a GPU came to be a candidate, from the least preferred to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CandidateOrigin {
    /// It is the tenant's `*` itself.
    Wildcard,
    /// It is a model that the cluster has, and that the tenant's `*` allows.
    MatchesWildcard,
    /// The tenant named its model.
    Named,
}

/// How good a candidate is. The greatest wins, and fields are compared from the first to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GpuRank {
    holds_all_replicas: bool,
    /// Whether any node has the labels for it, however full.
    is_in_cluster: bool,
    origin: CandidateOrigin,
    /// How many replicas the nodes could take.
    slots: i64,
}

impl GpuRank {
    fn new(snapshot: &ClusterSnapshot<'_>, shape: &Shape, replicas: i64, origin: CandidateOrigin) -> Self {
        let slots = snapshot.slots_for(shape);
        let is_in_cluster = snapshot.nodes.iter().any(|info| shape.needs.is_met_by(info.node));
        Self { holds_all_replicas: slots >= replicas, is_in_cluster, origin, slots }
    }
}

impl ProjectedCluster<'_> {
    /// Chooses a GPU for each of these `services` of `demand` that asks for any: the kind with the most room, an exact
    /// model before `*`.
    pub fn choose_gpus<'s>(&self, demand: &Demand, services: impl Iterator<Item = &'s Service>) -> GpuChoices {
        let asking = services.filter(|service| service.resources.gpu.units > 0);
        let mut asking: Vec<_> = asking.map(|service| (service, self.gpu_candidates(service))).collect();
        // The services with the least choice go first.
        asking.sort_by_key(|(service, candidates)| (candidates.len(), Reverse(service.resources.gpu.units)));

        let mut snapshot = self.projected.clone();
        let mut chosen = GpuChoices::new();
        for (service, candidates) in asking {
            let replicas = service.count.into();
            // `max_by_key` takes the last of equals, so this makes the first candidate win a tie.
            let ranked = candidates.into_iter().rev().map(|GpuCandidate { gpu, origin }| {
                let shape = demand.shape_of(service, Some(&gpu), self.settings);
                (GpuRank::new(&snapshot, &shape, replicas, origin), gpu, shape)
            });
            if let Some((_, gpu, shape)) = ranked.max_by_key(|(rank, ..)| *rank) {
                snapshot.schedule(&shape, replicas, Spreading::On);
                chosen.insert(service.name.clone(), gpu);
            }
        }
        chosen
    }

    /// The tenant's alternatives and then, for a `*`, each model of that vendor that the cluster has.
    fn gpu_candidates(&self, service: &Service) -> Vec<GpuCandidate> {
        let listed = alternatives(service);
        let is_allowed_by_wildcard =
            |gpu: &&GpuChoice| listed.iter().any(|wildcard| wildcard.is_any_model() && wildcard.vendor == gpu.vendor);
        let in_cluster: BTreeSet<&GpuChoice> =
            self.projected.nodes.iter().flat_map(|info| &info.node.gpus).filter(is_allowed_by_wildcard).collect();

        let candidate = |gpu: GpuChoice, origin_of_a_model| {
            let origin = if gpu.is_any_model() { CandidateOrigin::Wildcard } else { origin_of_a_model };
            GpuCandidate { gpu, origin }
        };
        let mut candidates = Vec::with_capacity(listed.len() + in_cluster.len());
        candidates.extend(listed.into_iter().map(|gpu| candidate(gpu, CandidateOrigin::Named)));
        candidates.extend(in_cluster.into_iter().map(|gpu| candidate(gpu.clone(), CandidateOrigin::MatchesWildcard)));
        candidates
    }
}
