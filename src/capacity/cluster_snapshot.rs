//! A copy of what is free on the nodes and in the storage classes, on which scheduling can be simulated.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{
    ledger::Ledger,
    scoring::Scoring,
    storage::{self, ClassCapacity},
    supply::Supply,
};
use crate::{
    observed::{
        node::{Node, has_label},
        runtime_class::RuntimeClass,
    },
    resources::{
        amounts::{Amounts, Resource, to_float},
        shape::{PeerGroup, Shape},
    },
    settings::Settings,
};

/// What is free in the cluster. Each simulation changes a clone of its own.
#[derive(Clone)]
pub(super) struct ClusterSnapshot<'a> {
    pub ledger: &'a Ledger,
    /// How the simulated scheduler ranks nodes.
    pub scoring: Scoring,
    /// The nodes that pods may be put on, sorted by name.
    pub nodes: Vec<NodeInfo<'a>>,
    /// What can be claimed of each storage class, by name. Clones share it until one of them takes a claim.
    pub storage: Rc<BTreeMap<&'a str, ClassCapacity<'a>>>,
    /// The names of the nodes on which the simulation has put a pod of each interconnect group.
    pub peers: BTreeMap<PeerGroup, BTreeSet<&'a str>>,
    default_class: Option<&'a str>,
    runtime_classes: Vec<&'a RuntimeClass>,
}

/// A node, and what is free on it.
#[derive(Clone)]
pub(super) struct NodeInfo<'a> {
    pub node: &'a Node,
    /// What may be sold of the node when it is empty.
    pub sellable: Amounts,
    /// What no pod requests. It is negative where the node is overdrawn.
    pub free: Amounts,
}

/// A replica as the scheduler sees it: its shape, with what its runtime class and the default storage class add.
pub(super) struct PodInfo<'a, 's> {
    pub shape: &'s Shape,
    /// See [`ClusterSnapshot::requests_of`].
    pub requests: Amounts,
    pub runtime_class: Option<&'a RuntimeClass>,
    /// Whether the shape names a runtime class that the cluster lacks, so that the API server refuses its pods.
    pub lacks_runtime_class: bool,
    /// The sizes of the claims that the pod needs, by storage class.
    pub claims: BTreeMap<&'s str, Vec<i64>>,
}

impl NodeInfo<'_> {
    /// How far the node is from holding `requests`: the largest fraction of any one request that is not free.
    pub fn missing_fraction(&self, requests: &Amounts) -> f64 {
        let requested = Resource::ALL.into_iter().filter(|resource| requests.get(*resource) > 0);
        requested
            .map(|resource| 1.0 - to_float(self.free.get(resource)) / to_float(requests.get(resource)))
            .fold(0.0, f64::max)
    }
}

impl PodInfo<'_, '_> {
    /// Whether `node` has the labels that the pod's node affinity and its runtime class ask for.
    pub fn matches_labels(&self, node: &Node) -> bool {
        !self.lacks_runtime_class
            && self.shape.needs.is_met_by(node)
            && self.runtime_class.is_none_or(|class| class.labels.iter().all(|label| has_label(node, label)))
    }

    /// How many such pods one node with this much `free` could take.
    pub fn copies_in(&self, free: &Amounts) -> i64 {
        let copies = free.copies_of(&self.requests);
        if self.shape.needs.interconnect.is_some() { copies.min(1) } else { copies }
    }
}

impl<'a> ClusterSnapshot<'a> {
    /// Takes a snapshot of the nodes that are `is_usable`. Only the pods that are on nodes count, and no pending replica.
    pub fn new(ledger: &'a Ledger, settings: &Settings, is_usable: impl Fn(&Node) -> bool) -> Self {
        let mut snapshot = Self {
            ledger,
            scoring: Scoring::first(settings),
            nodes: Vec::new(),
            peers: BTreeMap::new(),
            storage: Rc::new(storage::by_class(ledger, settings)),
            default_class: ledger.storage_classes().find(|class| class.is_default).map(|class| class.name.as_str()),
            runtime_classes: ledger.runtime_classes().collect(),
        };
        let node_info = |node: &'a Node| {
            let sellable = node.sellable(settings.commit.gpu);
            let load = ledger.load_of(&node.name);
            NodeInfo { node, sellable, free: sellable - load.others - load.requested - snapshot.volumes_on_disk(node) }
        };
        snapshot.nodes = ledger.nodes().filter(|node| is_usable(node)).map(node_info).collect();
        snapshot
    }

    /// The ephemeral storage that is allocated to volumes on the node's own disk.
    pub fn volumes_on_disk(&self, node: &Node) -> Amounts {
        let classes = self.storage.iter().filter(|(_, capacity)| capacity.is_on_node_disks);
        let bytes = classes.map(|(class, _)| self.ledger.claimed_bytes_on(class, node)).sum();
        Amounts::default().with(Resource::EphemeralStorage, bytes)
    }

    /// The class of a claim, which is the default one if the claim names none.
    pub fn class_of<'s>(&self, named: Option<&'s str>) -> &'s str
    where
        'a: 's,
    {
        named.or(self.default_class).unwrap_or("default")
    }

    pub fn node_mut(&mut self, name: &str) -> Option<&mut NodeInfo<'a>> {
        let index = self.nodes.binary_search_by(|info| info.node.name.as_str().cmp(name)).ok()?;
        self.nodes.get_mut(index)
    }

    /// Takes the GPU shares that are in use over one node's cap off other nodes with the same GPUs. The scheduler does
    /// not know the cap and can put a pod over it; that share is then not sold elsewhere.
    pub fn even_out_gpu_shares(&mut self) {
        let mut excess_by_models = BTreeMap::new();
        for info in self.nodes.iter().filter(|info| info.node.shares > 1) {
            let deficit = -info.free.get(Resource::NvidiaGpu).min(0);
            *excess_by_models.entry(&info.node.gpus).or_insert(0) += deficit;
        }
        for info in self.nodes.iter_mut().filter(|info| info.node.shares > 1) {
            let Some(excess) = excess_by_models.get_mut(&info.node.gpus) else { continue };
            let free = info.free.get(Resource::NvidiaGpu);
            let withheld = free.clamp(0, *excess);
            *excess -= withheld;
            info.free = info.free.with(Resource::NvidiaGpu, free - withheld);
        }
    }

    /// Resolves what a replica of `shape` needs in this cluster.
    pub fn pod_info<'s>(&self, shape: &'s Shape) -> PodInfo<'a, 's>
    where
        'a: 's,
    {
        let mut claims: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        for (class, bytes) in &shape.needs.claims {
            claims.entry(self.class_of(class.as_deref())).or_default().push(*bytes);
        }
        let runtime_class = self.runtime_class_of(shape);
        let lacks_runtime_class = shape.needs.runtime_class.is_some()
            && runtime_class.is_none()
            && !self.ledger.unknown.contains(&Supply::RuntimeClasses);
        PodInfo { shape, requests: self.requests_of(shape), runtime_class, lacks_runtime_class, claims }
    }

    fn runtime_class_of(&self, shape: &Shape) -> Option<&'a RuntimeClass> {
        self.runtime_classes.iter().copied().find(|class| Some(&class.name) == shape.needs.runtime_class.as_ref())
    }

    /// The requests of `shape`, with its runtime class's overhead and the new volumes that go on its node's own disk.
    pub fn requests_of(&self, shape: &Shape) -> Amounts {
        let is_on_disk = |class: &Option<String>| {
            self.storage.get(self.class_of(class.as_deref())).is_some_and(|capacity| capacity.is_on_node_disks)
        };
        let on_disk = shape.needs.claims.iter().filter(|(class, _)| is_on_disk(class)).map(|(_, bytes)| bytes).sum();
        let overhead = self.runtime_class_of(shape).map(|class| class.overhead).unwrap_or_default();
        shape.requests + overhead + Amounts::default().with(Resource::EphemeralStorage, on_disk)
    }

    /// Whether all of the pod's claims could be bound on this node.
    pub fn can_bind_volumes(&self, info: &NodeInfo<'a>, pod: &PodInfo<'a, '_>) -> bool {
        pod.claims
            .iter()
            .all(|(class, claims)| self.storage.get(class).is_some_and(|capacity| capacity.can_bind(info.node, claims)))
    }

    /// Whether `node` has a pod of the same interconnect group as `pod`.
    pub fn has_peer(&self, node: &Node, pod: &PodInfo<'a, '_>) -> bool {
        pod.shape.needs.interconnect.as_ref().is_some_and(|needs| {
            needs.taken_nodes.contains(&node.name)
                || self.peers.get(&needs.group).is_some_and(|nodes| nodes.contains(node.name.as_str()))
        })
    }

    /// Whether `pod` may be put on `node`, however full that is.
    pub fn accepts(&self, node: &Node, pod: &PodInfo<'a, '_>) -> bool {
        pod.matches_labels(node) && !self.has_peer(node, pod)
    }

    /// Whether the node passes the scheduler's filters for `pod`: resources, labels, anti-affinity and volumes.
    pub fn is_feasible(&self, info: &NodeInfo<'a>, pod: &PodInfo<'a, '_>) -> bool {
        info.free.covers(&pod.requests) && self.accepts(info.node, pod) && self.can_bind_volumes(info, pod)
    }

    /// Puts `pod` on the node at `index` and takes its claims, whether or not they fit.
    pub fn add_pod(&mut self, index: usize, pod: &PodInfo<'a, '_>) {
        let Some(info) = self.nodes.get_mut(index) else { return };
        info.free -= pod.requests;
        if let Some(group) = pod.shape.needs.peer_group() {
            self.peers.entry(group.clone()).or_default().insert(&info.node.name);
        }
        for (class, claims) in &pod.claims {
            for bytes in claims {
                storage::claim(Rc::make_mut(&mut self.storage), class, info.node, *bytes);
            }
        }
    }

    /// Whether some node could take a replica of `shape` if it were empty.
    pub fn could_ever_hold(&self, shape: &Shape) -> bool {
        let pod = self.pod_info(shape);
        self.nodes.iter().any(|info| info.sellable.covers(&pod.requests) && self.accepts(info.node, &pod))
    }

    /// How many replicas of `shape` the nodes could take, leaving volumes aside.
    pub fn slots_for(&self, shape: &Shape) -> i64 {
        let pod = self.pod_info(shape);
        let suitable =
            self.nodes.iter().filter(|info| info.free.covers(&pod.requests) && self.accepts(info.node, &pod));
        suitable.map(|info| pod.copies_in(&info.free)).sum()
    }
}
