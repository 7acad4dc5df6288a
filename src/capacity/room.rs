//! The free room on the nodes, and replicas placed in it as the scheduler would place them.

use std::{
    collections::{BTreeMap, BinaryHeap},
    rc::Rc,
};

use super::{ledger::Ledger, storage::Store, supply::Supply};
use crate::{
    observed::{
        node::{Node, has_label},
        runtime_class::RuntimeClass,
    },
    resources::{
        amounts::{Amounts, Resource, real, whole},
        shape::{Shape, Topology},
    },
    settings::Settings,
};

/// Scores are in thousandths of the scheduler's points.
const FULL_SCORE: f64 = 100_000.0;
/// What its default topology spreading takes off a node for each replica of the service that is there.
const SPREAD_PENALTY: i64 = 120_000;

static EVERYWHERE: Topology = Topology::new();

/// A node that tenants' pods can be put on.
#[derive(Clone)]
pub(super) struct NodeRoom<'a> {
    pub node: &'a Node,
    /// What may be sold of it.
    pub size: Amounts,
    pub free: Amounts,
}

#[derive(Clone)]
pub(super) struct Room<'a> {
    /// By name.
    pub nodes: Vec<NodeRoom<'a>>,
    /// By class. Shared between copies until one takes a claim.
    pub stores: Rc<BTreeMap<&'a str, Store<'a>>>,
    pub default_class: Option<&'a str>,
    runtimes: Vec<&'a RuntimeClass>,
}

/// A shape with what its runtime class and the cluster's default storage class add.
pub(super) struct Replica<'a, 's> {
    pub shape: &'s Shape,
    pub requests: Amounts,
    pub runtime: Option<&'a RuntimeClass>,
    /// By class.
    pub claims: BTreeMap<&'s str, Vec<i64>>,
}

impl NodeRoom<'_> {
    /// The scheduler's default scores with `requests` added: the emptier and the more even, the higher.
    fn score(&self, requests: &Amounts) -> i64 {
        let used = |resource| {
            1.0 - real(self.free.get(resource) - requests.get(resource)) / real(self.size.get(resource).max(1))
        };
        let (cpu, memory) = (used(Resource::Cpu), used(Resource::Memory));
        whole(FULL_SCORE * (2.0 - f64::midpoint(cpu, memory) - (cpu - memory).abs() / 2.0))
    }

    /// The share that it lacks of the resource that it lacks most of.
    pub fn lack(&self, requests: &Amounts) -> f64 {
        let asked = Resource::ALL.into_iter().filter(|resource| requests.get(*resource) > 0);
        asked.map(|resource| 1.0 - real(self.free.get(resource)) / real(requests.get(resource))).fold(0.0, f64::max)
    }
}

impl<'a> Room<'a> {
    /// With only the pods that are on nodes taken off.
    pub fn new(ledger: &'a Ledger, settings: &Settings) -> Self {
        let node_room = |node: &'a Node| {
            let (size, load) =
                (node.sellable(settings.commit.gpu), ledger.loads.get(&node.name).copied().unwrap_or_default());
            NodeRoom { node, size, free: size - load.others - load.requested }
        };
        let runtimes =
            ledger.listed.values().filter_map(|supply| if let Supply::Runtime(r) = &**supply { Some(r) } else { None });
        Self {
            nodes: ledger.nodes().filter(|node| node.obstacle.is_none()).map(node_room).collect(),
            stores: Rc::new(stores(ledger, settings)),
            default_class: ledger.classes().find(|class| class.is_default).map(|class| class.name.as_str()),
            runtimes: runtimes.collect(),
        }
    }

    pub fn node_mut(&mut self, node: &str) -> Option<&mut NodeRoom<'a>> {
        let index = self.nodes.binary_search_by(|node_room| node_room.node.name.as_str().cmp(node)).ok()?;
        self.nodes.get_mut(index)
    }

    /// The scheduler does not know the cap on shares, and can put a pod over it on one node. That share is then
    /// not sold on another node with such cards.
    pub fn even_out_shares(&mut self) {
        let mut excess = BTreeMap::new();
        for sign in [-1, 1] {
            for node_room in self.nodes.iter_mut().filter(|node_room| node_room.node.shares > 1) {
                let (owed, free) =
                    (excess.entry(&node_room.node.gpus).or_insert(0), node_room.free.get(Resource::NvidiaGpu));
                let moved = if sign < 0 { free.min(0) } else { free.clamp(0, *owed) };
                *owed -= moved;
                if moved > 0 {
                    node_room.free = node_room.free.with(Resource::NvidiaGpu, free - moved);
                }
            }
        }
    }

    pub fn replica<'s>(&self, shape: &'s Shape) -> Replica<'a, 's>
    where
        'a: 's,
    {
        let mut claims: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        for (class, bytes) in &shape.needs.claims {
            claims.entry(class.as_deref().or(self.default_class).unwrap_or("default")).or_default().push(*bytes);
        }
        Replica { shape, requests: self.requests_of(shape), runtime: self.runtime_of(shape), claims }
    }

    fn runtime_of(&self, shape: &Shape) -> Option<&'a RuntimeClass> {
        self.runtimes.iter().copied().find(|runtime| Some(&runtime.name) == shape.needs.runtime_class.as_ref())
    }

    /// With its runtime class's overhead.
    pub fn requests_of(&self, shape: &Shape) -> Amounts {
        shape.requests + self.runtime_of(shape).map(|runtime| runtime.overhead).unwrap_or_default()
    }

    pub fn has_volumes(&self, node_room: &NodeRoom<'a>, replica: &Replica<'a, '_>) -> bool {
        replica
            .claims
            .iter()
            .all(|(class, claims)| self.stores.get(class).is_some_and(|store| store.has_room(node_room.node, claims)))
    }

    pub fn can_take(&self, node_room: &NodeRoom<'a>, replica: &Replica<'a, '_>) -> bool {
        node_room.free.covers(&replica.requests)
            && replica.suits(node_room.node)
            && self.has_volumes(node_room, replica)
    }

    fn take(&mut self, index: usize, replica: &Replica<'a, '_>) {
        let Some(node_room) = self.nodes.get_mut(index) else { return };
        node_room.free -= replica.requests;
        for (class, claims) in &replica.claims {
            if let Some((_, store)) = Rc::make_mut(&mut self.stores).iter_mut().find(|(name, _)| *name == class) {
                for bytes in claims {
                    store.take(node_room.node, *bytes);
                }
            }
        }
    }

    /// Places replicas one by one, and gives the number that found no node.
    pub fn place(&mut self, shape: &Shape, count: i64, spread: bool) -> i64 {
        let mut placer = Placer::new(self, shape, spread);
        (0..count).find(|_| !placer.place_one(self)).map_or(0, |placed| count - placed)
    }

    /// Charges replicas that found no node to those nearest to having room, so that what frees up there is not sold
    /// again. Gives the number that no node could hold even when empty.
    pub fn overdraw(&mut self, shape: &Shape, count: i64) -> i64 {
        let replica = self.replica(shape);
        let nearness = |node_room: &NodeRoom<'_>| -whole(node_room.lack(&replica.requests) * FULL_SCORE);
        let could = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node_room)| node_room.size.covers(&replica.requests) && replica.suits(node_room.node));
        let mut nearest: BinaryHeap<(i64, usize)> =
            could.map(|(index, node_room)| (nearness(node_room), index)).collect();
        for charged in 0..count {
            let Some((_, index)) = nearest.pop() else { return count - charged };
            self.take(index, &replica);
            nearest.extend(self.nodes.get(index).map(|node_room| (nearness(node_room), index)));
        }
        0
    }

    /// How many replicas the nodes could take, leaving volumes aside.
    pub fn slots_for(&self, shape: &Shape) -> i64 {
        let replica = self.replica(shape);
        let suitable = self
            .nodes
            .iter()
            .filter(|node_room| node_room.free.covers(&replica.requests) && replica.suits(node_room.node));
        suitable.map(|node_room| node_room.free.copies_of(&replica.requests)).sum()
    }
}

impl Replica<'_, '_> {
    /// By its labels alone.
    pub fn suits(&self, node: &Node) -> bool {
        self.shape.needs.is_met_by(node)
            && self.runtime.is_none_or(|runtime| runtime.labels.iter().all(|l| has_label(node, l)))
    }
}

/// Places replicas of one shape. Other shapes may take room in between.
pub(super) struct Placer<'a, 's> {
    replica: Replica<'a, 's>,
    penalty: i64,
    /// Each site's score as last seen. Scores only fall.
    ranking: BinaryHeap<(i64, usize)>,
    /// By site, the replicas put there.
    placed: BTreeMap<usize, i64>,
}

impl<'a: 's, 's> Placer<'a, 's> {
    pub fn new(room: &Room<'a>, shape: &'s Shape, spread: bool) -> Self {
        let replica = room.replica(shape);
        // Labels and volumes cost more to check, and are checked only for a site that comes out on top.
        let roomy = room.nodes.iter().enumerate().filter(|(_, node_room)| node_room.free.covers(&replica.requests));
        let ranking = roomy.map(|(index, node_room)| (node_room.score(&replica.requests), index)).collect();
        Self { replica, penalty: if spread { SPREAD_PENALTY } else { 0 }, ranking, placed: BTreeMap::new() }
    }

    /// `None` if the site cannot take a replica.
    pub fn score(&self, room: &Room<'a>, index: usize) -> Option<i64> {
        let node_room = room.nodes.get(index).filter(|node_room| room.can_take(node_room, &self.replica))?;
        Some(node_room.score(&self.replica.requests) - self.penalty * self.placed.get(&index).unwrap_or(&0))
    }

    /// The site that the scheduler would choose next, and its score.
    pub fn best(&mut self, room: &Room<'a>) -> Option<(usize, i64)> {
        while let Some((_, index)) = self.ranking.pop() {
            let Some(score) = self.score(room, index) else { continue };
            let is_best = self.ranking.peek().is_none_or(|(next, _)| score >= *next);
            self.ranking.push((score, index));
            if is_best {
                return Some((index, score));
            }
        }
        None
    }

    pub fn put(&mut self, room: &mut Room<'a>, index: usize) {
        room.take(index, &self.replica);
        *self.placed.entry(index).or_default() += 1;
    }

    pub fn place_one(&mut self, room: &mut Room<'a>) -> bool {
        self.best(room).map(|(index, _)| self.put(room, index)).is_some()
    }
}

/// The operator's figure for a class wins over its driver's, which adds to its unbound volumes.
fn stores<'a>(ledger: &'a Ledger, settings: &Settings) -> BTreeMap<&'a str, Store<'a>> {
    let mut stores: BTreeMap<&str, Store<'_>> =
        ledger.classes().map(|class| (class.name.as_str(), Store::default())).collect();
    let given =
        |class: &str| settings.capacity.class_sizes.iter().find(|size| size.class == class).map(|size| size.bytes);
    for class in ledger.classes() {
        let claimed = ledger.claimed.get(&class.name).copied().unwrap_or(0);
        let space = given(&class.name)
            .map(|total| crate::resources::amounts::bounded(total) - claimed)
            .or((!class.provisions).then_some(0));
        if let Some(bytes) = space {
            stores.entry(&class.name).or_default().add_space(&EVERYWHERE, bytes);
        }
    }
    for supply in ledger.listed.values() {
        if let Supply::Space(space) = &**supply
            && given(&space.class).is_none()
        {
            stores.entry(&space.class).or_default().add_space(&space.topology, space.bytes);
        }
    }
    // Where volumes are made on demand with no known limit, a spare one sets none.
    let unlimited: Vec<&str> =
        stores.iter().filter(|(_, store)| !store.is_limited()).map(|(class, _)| *class).collect();
    for supply in ledger.listed.values() {
        if let Supply::Volume(volume) = &**supply
            && given(&volume.class).is_none()
            && !unlimited.contains(&volume.class.as_str())
        {
            stores.entry(&volume.class).or_default().add_volume(&volume.topology, volume.bytes);
        }
    }
    stores
}
