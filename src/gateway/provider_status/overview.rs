//! The figures that both shapes of the provider's status are made from.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    builder::{resources::Footprint, volumes},
    capacity::{
        inventory::{Figures, Inventory, LEASED_IPS, NodeFigures},
        lease_allocation,
    },
    cluster::index::Index,
    manifest::service::Service,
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
    /// The storage classes whose size is known, with their names.
    pub storage_classes: Vec<(String, ResourceSupply)>,
    pub leased_ips: ResourceSupply,
}

/// How much there is of one resource, and how much of that is free.
#[derive(Clone, Copy, Default)]
pub(super) struct ResourceSupply {
    pub allocatable: i64,
    pub free: i64,
}

/// How much one node has of each resource, and how much of that is free.
pub(super) struct NodeSupply {
    pub allocatable: ResourceSum,
    pub free: ResourceSum,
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
    pub fn new(index: &Index, inventory: &Inventory, pending: Vec<ResourceSum>) -> Self {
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
        let usable_nodes = inventory.nodes.iter().filter(|node| node.obstacle.is_none());
        let storage_classes = inventory.totals.iter().filter_map(|figures| {
            let class = figures.resource.strip_prefix("storage/")?;
            Some((class.to_owned(), ResourceSupply::of(figures)?))
        });
        let leased_ips = inventory.totals.iter().find(|figures| figures.resource == LEASED_IPS);
        Self {
            active,
            pending,
            deployments: deployments.len(),
            nodes: usable_nodes.map(|node| (node.name.clone(), NodeSupply::of(node))).collect(),
            storage_classes: storage_classes.collect(),
            leased_ips: leased_ips.and_then(ResourceSupply::of).unwrap_or_default(),
        }
    }
}

impl ResourceSupply {
    /// Reads the supply from the inventory's figures. Returns `None` if no limit is known.
    fn of(figures: &Figures) -> Option<Self> {
        Some(Self { allocatable: figures.allocatable?, free: figures.free()? })
    }
}

impl NodeSupply {
    fn of(node: &NodeFigures) -> Self {
        Self {
            allocatable: ResourceSum::of_node(node, |figures| figures.allocatable),
            free: ResourceSum::of_node(node, Figures::free),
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
