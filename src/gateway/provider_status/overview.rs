//! The figures that both shapes of the provider's status are made from.

use std::collections::{BTreeMap, BTreeSet};

use super::hardware::{CpuInfo, GpuInfo, ReportedHardware};
use crate::{
    builder::{resources::Footprint, volumes},
    capacity::{
        inventory::{Figures, Inventory, LEASED_IPS, NodeFigures},
        lease_allocation,
    },
    cluster::index::Index,
    manifest::service::Service,
    observed::node::{Node, STORAGE_CLASS_PREFIX},
    resources::amounts::bounded,
    settings::commit::CommitLevels,
};

/// What the provider has leased, has reserved and has left.
pub(super) struct ProviderOverview {
    /// The resources of each lease that has any services.
    pub active: Vec<ResourceSum>,
    /// The resources of each reservation.
    pub pending: Vec<ResourceSum>,
    /// The number of deployments that the active leases belong to.
    pub deployments: usize,
    /// The nodes that can take tenants' pods, by name.
    pub nodes: BTreeMap<String, NodeSupply>,
    /// The storage classes, by name. One whose size is not known is not sold, and so has nothing.
    pub storage_classes: BTreeMap<String, ResourceSupply>,
    pub leased_ips: ResourceSupply,
}

/// How much there is of one resource, and how much of that is free.
#[derive(Clone, Copy, Default)]
pub(super) struct ResourceSupply {
    pub allocatable: i64,
    pub free: i64,
}

/// How much one node has of each resource, how much of that is free, and what its hardware is.
pub(super) struct NodeSupply {
    pub allocatable: ResourceSum,
    pub free: ResourceSum,
    pub cpus: Vec<CpuInfo>,
    pub gpus: Vec<GpuInfo>,
    /// The storage classes that its labels offer.
    pub storage_classes: Vec<String>,
}

/// Amounts of resources: CPU in millicores, whole GPUs, and the rest in bytes.
#[derive(Default)]
pub(super) struct ResourceSum {
    pub cpu: i64,
    pub gpu: i64,
    pub memory: i64,
    pub ephemeral_storage: i64,
    /// Persistent storage, by class.
    pub storage: BTreeMap<String, i64>,
}

impl ProviderOverview {
    /// Sums the cluster up. It locks the ledger to read the nodes' labels.
    pub fn new(index: &Index, inventory: &Inventory, hardware: &ReportedHardware, pending: Vec<ResourceSum>) -> Self {
        let mut active = Vec::new();
        let mut deployments = BTreeSet::new();
        for (_, observed) in index.leases() {
            let services = lease_allocation::services(&observed);
            if let Some(id) = observed.id()
                && !services.is_empty()
            {
                active.push(ResourceSum::leased_by(services.into_iter().map(|(service, _)| service)));
                deployments.insert((id.owner().clone(), id.dseq()));
            }
        }
        let ledger = index.ledger();
        let usable_nodes = inventory.nodes.iter().filter(|node| node.obstacle.is_none());
        let supply_of = |figures: &NodeFigures| {
            Some((figures.name.clone(), NodeSupply::of(figures, ledger.node(&figures.name)?, hardware)))
        };
        let nodes: BTreeMap<String, NodeSupply> = usable_nodes.filter_map(supply_of).collect();
        let of_classes = inventory.totals.iter().filter_map(|figures| {
            let class = figures.resource.strip_prefix("storage/")?;
            Some((class.to_owned(), ResourceSupply::of(figures)))
        });
        let mut storage_classes: BTreeMap<String, ResourceSupply> = of_classes.collect();
        // A volume of the class `default` gets the cluster's default class, and Console looks for a pool by that name.
        let is_default_offered = nodes.values().any(|node| node.storage_classes.iter().any(|class| class == "default"));
        if is_default_offered
            && let Some(default_class) = ledger.storage_classes().find(|class| class.is_default)
            && let Some(supply) = storage_classes.get(&default_class.name)
        {
            storage_classes.insert("default".into(), *supply);
        }
        let leased_ips = inventory.totals.iter().find(|figures| figures.resource == LEASED_IPS);
        Self {
            active,
            pending,
            deployments: deployments.len(),
            nodes,
            storage_classes,
            leased_ips: leased_ips.map(ResourceSupply::of).unwrap_or_default(),
        }
    }
}

impl ResourceSupply {
    /// Reads the supply from the inventory's figures. Neither figure is negative, as Console takes -1 for "no limit".
    fn of(figures: &Figures) -> Self {
        Self { allocatable: figures.allocatable.unwrap_or(0).max(0), free: figures.free().unwrap_or(0).max(0) }
    }

    /// How much is taken.
    pub fn allocated(self) -> i64 {
        self.allocatable - self.free.min(self.allocatable)
    }
}

impl NodeSupply {
    fn of(figures: &NodeFigures, node: &Node, hardware: &ReportedHardware) -> Self {
        let allocatable = ResourceSum::of_node(figures, |figures| figures.allocatable);
        let offered = node.labels.iter().filter(|(_, count)| *count != "0");
        let storage_classes = offered.filter_map(|(key, _)| key.strip_prefix(STORAGE_CLASS_PREFIX));
        Self {
            free: ResourceSum::of_node(figures, Figures::free),
            cpus: hardware.cpus_of(node),
            gpus: hardware.gpus_of(node, allocatable.gpu),
            storage_classes: storage_classes.map(Into::into).collect(),
            allocatable,
        }
    }
}

impl ResourceSum {
    /// What all replicas of `services` lease, whatever the commit levels.
    pub fn leased_by<'a>(services: impl IntoIterator<Item = &'a Service>) -> Self {
        let mut sum = Self::default();
        for service in services {
            let replica = Footprint::of(&service.resources, &CommitLevels::default());
            let for_all_replicas = |amount| bounded(amount) * i64::from(service.count);
            sum.add(&Self {
                cpu: for_all_replicas(replica.cpu),
                gpu: for_all_replicas(replica.gpus),
                memory: for_all_replicas(replica.memory),
                ephemeral_storage: for_all_replicas(replica.storage),
                storage: BTreeMap::new(),
            });
            for volume in volumes::persistent(service) {
                sum.add_storage(volume.class().unwrap_or("default"), for_all_replicas(volume.size));
            }
        }
        sum
    }

    /// One figure for each of a node's resources. A figure that is unknown or negative counts as 0.
    fn of_node(node: &NodeFigures, figure: fn(&Figures) -> Option<i64>) -> Self {
        let total = |prefix: &str| {
            let matching = node.resources.iter().filter(|figures| figures.resource.starts_with(prefix));
            matching.map(|figures| figure(figures).unwrap_or(0).max(0)).sum()
        };
        Self {
            cpu: total("cpu"),
            gpu: total("gpu/"),
            memory: total("memory"),
            ephemeral_storage: total("ephemeral-storage"),
            storage: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.cpu = self.cpu.saturating_add(other.cpu);
        self.gpu = self.gpu.saturating_add(other.gpu);
        self.memory = self.memory.saturating_add(other.memory);
        self.ephemeral_storage = self.ephemeral_storage.saturating_add(other.ephemeral_storage);
        for (class, bytes) in &other.storage {
            self.add_storage(class, *bytes);
        }
    }

    fn add_storage(&mut self, class: &str, bytes: i64) {
        let total = self.storage.entry(class.into()).or_default();
        *total = total.saturating_add(bytes);
    }
}
