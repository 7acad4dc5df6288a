//! The figures of each node and of the whole cluster.

use std::collections::BTreeMap;

use super::{
    fit::{CountedResource, ProjectedCluster},
    usage::MeasuredUsage,
};
use crate::{
    observed::node::Node,
    resources::amounts::{Amounts, Resource, Unit},
    settings::commit::CommitLevel,
};

pub(super) const NODE_PORTS: &str = "node-ports";
pub(crate) const LEASED_IPS: &str = "leased-ips";

/// One resource, on one node or in total.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Figures {
    pub resource: String,
    pub unit: Unit,
    /// `None` if no limit is known.
    pub allocatable: Option<i64>,
    /// Taken by what is no lease's.
    pub others: i64,
    /// What tenants pay for and may use: their pods' limits.
    pub leased: i64,
    pub requested: i64,
    /// Kept for replicas that have no node yet, and for reservations.
    pub reserved: i64,
    /// Really in use, if that is known.
    pub used: Option<i64>,
}

impl Figures {
    /// Negative for a deficit.
    pub fn free(&self) -> Option<i64> {
        self.allocatable.map(|allocatable| allocatable - self.others - self.requested - self.reserved)
    }

    fn empty(resource: &str, unit: Unit) -> Self {
        Self {
            resource: resource.into(),
            unit,
            allocatable: Some(0),
            others: 0,
            leased: 0,
            requested: 0,
            reserved: 0,
            used: None,
        }
    }

    fn add(&mut self, other: &Self) {
        let sum = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).reduce(i64::saturating_add);
        (self.allocatable, self.used) = (sum(self.allocatable, other.allocatable), sum(self.used, other.used));
        self.others += other.others;
        self.leased += other.leased;
        self.requested += other.requested;
        self.reserved += other.reserved;
    }

    fn of_pool(resource: &str, CountedResource { size, others, leased, reserved }: CountedResource) -> Self {
        Self { allocatable: size, others, leased, requested: leased, reserved, ..Self::empty(resource, Unit::Count) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeFigures {
    pub name: String,
    /// Why it does not count towards the totals.
    pub obstacle: Option<&'static str>,
    pub resources: Vec<Figures>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Inventory {
    pub nodes: Vec<NodeFigures>,
    pub totals: Vec<Figures>,
    /// What the operator should know.
    pub notes: Vec<String>,
}

/// Why `level` cannot be a GPU level on these nodes.
pub(crate) fn gpu_level_fault<'a>(level: CommitLevel, mut nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
    (level > CommitLevel::NONE && !nodes.any(Node::shares_gpus)).then(|| {
        format!(
            "GPU level {level} sells nothing more: a card cannot be over-committed, and no node advertises time-sliced \
             shares (the label nvidia.com/gpu.replicas); turn time-slicing on in NVIDIA's device plugin, or keep level 1"
        )
    })
}

impl ProjectedCluster<'_> {
    pub fn inventory(&self, usage: Option<&MeasuredUsage>) -> Inventory {
        let sites = self.present.nodes.iter().zip(&self.room.nodes);
        let kept: BTreeMap<&str, Amounts> =
            sites.map(|(now, then)| (now.node.name.as_str(), now.free - then.free)).collect();
        let nodes: Vec<NodeFigures> = self
            .ledger
            .nodes()
            .map(|node| self.node_figures(node, kept.get(node.name.as_str()).copied().unwrap_or_default(), usage))
            .collect();

        let common = Resource::ALL.into_iter().filter(|resource| !resource.is_gpu());
        let mut totals: Vec<Figures> = common
            .map(|r| Figures { reserved: self.homeless.get(r), ..Figures::empty(r.as_str(), r.unit()) })
            .collect();
        for figures in nodes.iter().filter(|node| node.obstacle.is_none()).flat_map(|node| &node.resources) {
            match totals.iter_mut().find(|total| total.resource == figures.resource) {
                Some(total) => total.add(figures),
                None => totals.push(figures.clone()),
            }
        }
        totals.sort_by_key(|total| total.resource.starts_with("gpu/").then(|| total.resource.clone()));
        totals.extend(self.storage_figures());
        totals.extend([Figures::of_pool(NODE_PORTS, self.node_ports), Figures::of_pool(LEASED_IPS, self.ips)]);

        let stuck = (self.unplaced > 0)
            .then(|| format!("{} replicas that were admitted or reserved have no room", self.unplaced));
        let off =
            (!self.settings.capacity.admission).then(|| "admission is off, so no lease is refused for room".to_owned());
        let notes = [stuck, off, gpu_level_fault(self.settings.commit.gpu, self.ledger.nodes())];
        Inventory {
            nodes,
            totals,
            notes: notes
                .into_iter()
                .flatten()
                .chain(self.ledger.unreadable_reservations().map(|(_, note)| note))
                .collect(),
        }
    }

    fn node_figures(&self, node: &Node, kept: Amounts, usage: Option<&MeasuredUsage>) -> NodeFigures {
        let (size, load) =
            (node.sellable(self.settings.commit.gpu), self.ledger.loads.get(&node.name).copied().unwrap_or_default());
        let used = usage.and_then(|usage| usage.nodes.get(&node.name));
        let present = Resource::ALL.into_iter().filter(|r| !r.is_gpu() || size.get(*r) + load.requested.get(*r) > 0);
        let figures = present.map(|resource| Figures {
            resource: node.name_of(resource),
            unit: resource.unit(),
            allocatable: Some(size.get(resource)),
            others: load.others.get(resource),
            leased: load.leased.get(resource),
            requested: load.requested.get(resource),
            reserved: kept.get(resource),
            used: used.filter(|_| resource <= Resource::Memory).map(|used| used.get(resource)),
        });
        NodeFigures { name: node.name.clone(), obstacle: node.obstacle, resources: figures.collect() }
    }

    fn storage_figures(&self) -> impl Iterator<Item = Figures> {
        self.present.stores.iter().zip(self.room.stores.values()).filter(|((class, _), _)| !class.is_empty()).map(
            |((class, now), then)| {
                let claimed = self.ledger.claimed.get(*class).copied().unwrap_or(0);
                Figures {
                    allocatable: now.is_limited().then(|| now.free().saturating_add(claimed)),
                    leased: claimed,
                    requested: claimed,
                    reserved: now.free() - then.free(),
                    ..Figures::empty(&format!("storage/{class}"), Unit::Bytes)
                }
            },
        )
    }
}
