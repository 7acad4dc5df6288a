//! The figures of each node and of the whole cluster.

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use super::pools::LEASED_IPS;
use super::{
    cluster_snapshot::NodeInfo,
    pools::{CountedResource, NODE_PORTS},
    projection::ProjectedCluster,
    undeliverable,
};
use crate::{
    base::diagnostic::counted,
    builder::placement::storage_class_label,
    observed::node::{Node, has_label},
    resources::amounts::{Amounts, Resource, Unit, round_down, to_float},
    settings::commit::{CommitLevel, CommitLevels},
};

/// The figures of one resource, on one node or in total.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Figures {
    pub resource: String,
    pub unit: Unit,
    /// How much there is to sell; `None` if that is not known, so that none is sold.
    pub allocatable: Option<i64>,
    /// What is taken by pods and Services that are no lease's.
    pub others: i64,
    /// What tenants pay for and may use: their pods' limits.
    pub leased: i64,
    /// What leases' pods request, which commit levels can make less than what is leased.
    pub requested: i64,
    /// What is kept for replicas that have no node yet or must leave theirs, and for reservations. On a node that is not
    /// for sale, it is all that no pod takes.
    pub reserved: i64,
    /// What is really in use, if that is known.
    pub used: Option<i64>,
}

impl Figures {
    /// What is left to sell, if a limit is known. It is negative for a deficit.
    pub fn free(&self) -> Option<i64> {
        self.allocatable.map(|allocatable| allocatable - self.others - self.requested - self.reserved)
    }

    /// The resource that the figures are about, if it is one whose requests a commit level lowers.
    pub fn overcommitted_resource(&self) -> Option<Resource> {
        [Resource::Cpu, Resource::Memory, Resource::EphemeralStorage]
            .into_iter()
            .find(|resource| resource.as_str() == self.resource)
    }

    /// How much tenants may lease of what is free.
    pub fn leasable(&self, levels: &CommitLevels) -> i64 {
        let level: f64 = match self.overcommitted_resource() {
            Some(Resource::Cpu) => levels.cpu.into(),
            Some(Resource::Memory) => levels.memory.into(),
            Some(Resource::EphemeralStorage) => levels.storage.into(),
            _ => 1.0,
        };
        round_down(to_float(self.free().unwrap_or(0).max(0)) * level)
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
        let sum = |a: Option<i64>, b: Option<i64>| match (a, b) {
            (Some(a), Some(b)) => Some(a.saturating_add(b)),
            _ => a.or(b),
        };
        self.allocatable = sum(self.allocatable, other.allocatable);
        self.used = sum(self.used, other.used);
        self.others += other.others;
        self.leased += other.leased;
        self.requested += other.requested;
        self.reserved += other.reserved;
    }

    fn of_pool(resource: &str, CountedResource { size, others, leased, reserved }: CountedResource) -> Self {
        Self { allocatable: size, others, leased, requested: leased, reserved, ..Self::empty(resource, Unit::Count) }
    }
}

/// The figures of one node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeFigures {
    pub name: String,
    /// Why the node's room is not sold.
    pub obstacle: Option<&'static str>,
    /// Whether the totals include it. They do while it is for sale or has leases' pods.
    pub is_counted: bool,
    pub resources: Vec<Figures>,
}

/// What the cluster has, and what is taken of it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Inventory {
    pub nodes: Vec<NodeFigures>,
    pub totals: Vec<Figures>,
    /// What the operator should know.
    pub notes: Vec<String>,
}

/// What is left of one resource on the nodes that are for sale.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Room {
    pub resource: String,
    pub unit: Unit,
    /// What new pods may request.
    pub free: i64,
    /// What tenants may lease for that, which is `free` times the commit level.
    pub leasable: i64,
}

impl Inventory {
    /// The room to sell of each resource that tenants lease from a node. A deficit on one node takes none from another.
    pub fn room(&self, levels: &CommitLevels) -> Vec<Room> {
        let mut rooms: Vec<Room> = Vec::new();
        let for_sale = self.nodes.iter().filter(|node| node.obstacle.is_none()).flat_map(|node| &node.resources);
        for figures in for_sale.filter(|figures| figures.resource != Resource::Pods.as_str()) {
            let free = figures.free().unwrap_or(0).max(0);
            let leasable = figures.leasable(levels);
            match rooms.iter_mut().find(|room| room.resource == figures.resource) {
                Some(room) => {
                    room.free = room.free.saturating_add(free);
                    room.leasable = room.leasable.saturating_add(leasable);
                }
                None => rooms.push(Room { resource: figures.resource.clone(), unit: figures.unit, free, leasable }),
            }
        }
        rooms
    }
}

/// Why `level` cannot be the GPU commit level on these nodes; `None` if it can.
pub(crate) fn gpu_level_fault<'a>(level: CommitLevel, mut nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
    (level > CommitLevel::NONE && !nodes.any(Node::shares_gpus)).then(|| {
        format!(
            "GPU level {level} sells nothing more: a GPU cannot be over-committed, and no node advertises time-sliced \
             shares (the label nvidia.com/gpu.replicas); turn time-slicing on in NVIDIA's device plugin, or keep level 1"
        )
    })
}

impl ProjectedCluster<'_> {
    /// Reports the cluster's figures, with what is really in use on each node if `usage` is given.
    pub fn inventory(&self, usage: Option<&BTreeMap<String, Amounts>>) -> Inventory {
        // What the pending replicas take on a node is what the two snapshots differ by.
        let snapshots = self.current.nodes.iter().zip(&self.projected.nodes);
        let reserved_by_node: BTreeMap<&str, Amounts> =
            snapshots.map(|(current, projected)| (current.node.name.as_str(), current.free - projected.free)).collect();
        let figures_of = |node: &Node| {
            let reserved = reserved_by_node.get(node.name.as_str()).copied().unwrap_or_default();
            self.node_figures(node, reserved, usage)
        };
        let nodes: Vec<NodeFigures> = self.ledger.nodes().map(figures_of).collect();

        let mut totals = self.node_totals(&nodes);
        totals.extend(self.storage_figures());
        totals.push(Figures::of_pool(NODE_PORTS, self.node_ports));
        totals.push(Figures::of_pool(LEASED_IPS, self.ips));
        Inventory { nodes, totals, notes: self.notes() }
    }

    fn node_figures(&self, node: &Node, reserved: Amounts, usage: Option<&BTreeMap<String, Amounts>>) -> NodeFigures {
        let sellable = node.sellable(self.settings.commit.gpu);
        let load = self.ledger.load_of(&node.name);
        let used = usage.and_then(|usage| usage.get(&node.name));
        let others = load.others + self.current.volumes_on_disk(node);
        let obstacle = self.ledger.obstacle_to_sale(node);
        let has_leases = load.requested.get(Resource::Pods) > 0;
        let unsold = (sellable - others - load.requested).at_least(Amounts::default());
        let reserved = if obstacle.is_some() && has_leases { unsold } else { reserved };
        let is_listed =
            |resource: &Resource| !resource.is_device() || sellable.get(*resource) + load.requested.get(*resource) > 0;
        let figures = Resource::ALL.into_iter().filter(is_listed).map(|resource| Figures {
            resource: if resource == Resource::RdmaDevice {
                self.interconnect_name(node)
            } else {
                node.name_of(resource)
            },
            unit: resource.unit(),
            allocatable: Some(sellable.get(resource)),
            others: others.get(resource),
            leased: load.leased.get(resource),
            requested: load.requested.get(resource),
            reserved: reserved.get(resource),
            used: match resource {
                Resource::Cpu | Resource::Memory => used.map(|used| used.get(resource)),
                _ => None,
            },
        });
        NodeFigures {
            name: node.name.clone(),
            obstacle,
            is_counted: obstacle.is_none() || has_leases,
            resources: figures.collect(),
        }
    }

    /// What the inventory calls the node's RDMA devices: `interconnect/` and the kinds of its fabrics.
    fn interconnect_name(&self, node: &Node) -> String {
        let fabrics = self.settings.pods.fabrics.iter().filter(|fabric| node.rdma_resources.contains(&fabric.resource));
        let kinds: BTreeSet<&str> = fabrics.map(|fabric| fabric.kind.as_str()).collect();
        let kinds = if kinds.is_empty() { "unlisted".into() } else { Vec::from_iter(kinds).join("+") };
        format!("{}/{kinds}", Resource::RdmaDevice.as_str())
    }

    /// Sums the figures of the `nodes` that count. The GPUs and the RDMA devices come last, sorted by name.
    fn node_totals(&self, nodes: &[NodeFigures]) -> Vec<Figures> {
        let starting_total = |resource: Resource| Figures {
            reserved: self.requests_beyond_any_node.get(resource),
            ..Figures::empty(resource.as_str(), resource.unit())
        };
        let mut totals: Vec<Figures> =
            Resource::ALL.into_iter().filter(|resource| !resource.is_device()).map(starting_total).collect();
        for figures in nodes.iter().filter(|node| node.is_counted).flat_map(|node| &node.resources) {
            match totals.iter_mut().find(|total| total.resource == figures.resource) {
                Some(total) => total.add(figures),
                None => totals.push(figures.clone()),
            }
        }
        totals.sort_by_key(|total| total.resource.contains('/').then(|| total.resource.clone()));
        totals
    }

    /// The figures of each storage class that has a name.
    fn storage_figures(&self) -> Vec<Figures> {
        let mut figures = Vec::new();
        for ((class, current), projected) in self.current.storage.iter().zip(self.projected.storage.values()) {
            if class.is_empty() {
                continue;
            }
            let claimed = self.ledger.claimed_bytes(class);
            let [free_now, free_later] = if current.is_on_node_disks {
                [&self.current.nodes, &self.projected.nodes].map(|nodes| self.free_on_disks(class, nodes))
            } else {
                [current.free(), projected.free()]
            };
            figures.push(Figures {
                allocatable: current.is_size_known().then(|| free_now.saturating_add(claimed)),
                leased: claimed,
                requested: claimed,
                reserved: free_now - free_later,
                ..Figures::empty(&format!("storage/{class}"), Unit::Bytes)
            });
        }
        figures
    }

    /// The free ephemeral storage of those `nodes` that offer `class`.
    fn free_on_disks(&self, class: &str, nodes: &[NodeInfo<'_>]) -> i64 {
        let is_default = self.current.class_of(None) == class;
        let label = storage_class_label(class).map(|key| (key, None));
        let offering =
            nodes.iter().filter(|info| is_default || label.as_ref().is_some_and(|label| has_label(info.node, label)));
        offering.map(|info| info.free.get(Resource::EphemeralStorage).max(0)).sum()
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.unschedulable > 0 {
            notes.push(format!("there is no room for {}", counted(self.unschedulable, "admitted or reserved replica")));
        }
        if !self.settings.capacity.admission {
            notes.push("admission is off, so no lease is refused for room".to_owned());
        }
        for class in undeliverable::unsized_classes(self.ledger, self.settings) {
            notes.push(format!(
                "storage/{class} is not sold, as its size is not known; set storage-class-size to {class}=SIZE"
            ));
        }
        let rdma_resources: BTreeSet<&String> = self.ledger.nodes().flat_map(|node| &node.rdma_resources).collect();
        for resource in rdma_resources {
            if self.settings.pods.fabrics.iter().all(|fabric| fabric.resource != *resource) {
                notes.push(format!(
                    "{resource} is not sold as GPU interconnect; add {resource}=KIND to interconnect-fabrics"
                ));
            }
        }
        notes.extend(gpu_level_fault(self.settings.commit.gpu, self.ledger.nodes()));
        notes.extend(self.ledger.unreadable_reservations().map(|(_, note)| note));
        notes
    }
}
