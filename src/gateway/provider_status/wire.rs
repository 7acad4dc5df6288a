//! The provider's status as gRPC gives it.

use super::overview::{NodeSupply, ProviderOverview, ResourceSum, ResourceSupply};
use crate::{
    base::number::saturating_u32,
    builder::resources::millicores,
    chain::wire::akash::{inventory::v1 as inventory, provider::v1 as wire},
    settings::Settings,
};

/// The whole status, but for its time.
pub(super) fn status(overview: &ProviderOverview, settings: &Settings) -> wire::Status {
    let nodes = overview.nodes.iter().map(|(name, supply)| node_status(name, supply)).collect();
    let storage = overview.storage_classes.iter().map(|(class, supply)| inventory::Storage {
        quantity: Some(resource_pair(supply.allocatable, supply.free, quantity)),
        info: Some(inventory::StorageInfo { class: class.clone() }),
    });
    let inventory = wire::Inventory {
        cluster: Some(inventory::Cluster { nodes, storage: storage.collect() }),
        reservations: Some(wire::Reservations {
            pending: Some(reservations(&overview.pending)),
            active: Some(reservations(&overview.active)),
        }),
        leased_ip: Some(resource_pair(overview.leased_ips.allocatable, overview.leased_ips.free, quantity)),
    };
    let hostname = &settings.pods.public_hostname;
    let window = settings.market.reclamation_window;
    wire::Status {
        errors: Vec::new(),
        cluster: Some(wire::ClusterStatus {
            leases: Some(wire::Leases { active: saturating_u32(overview.active.len()) }),
            inventory: Some(inventory),
        }),
        bid_engine: Some(wire::BidEngineStatus { orders: saturating_u32(overview.pending.len()) }),
        manifest: Some(wire::ManifestStatus { deployments: saturating_u32(overview.deployments) }),
        public_hostnames: if hostname.is_empty() { Vec::new() } else { vec![hostname.clone()] },
        timestamp: None,
        reclamation_window: if window.is_zero() { None } else { window.try_into().ok() },
    }
}

/// The number and the total resources of some leases or reservations.
fn reservations(each: &[ResourceSum]) -> wire::ReservationsMetric {
    let mut total = ResourceSum::default();
    for sum in each {
        total.add(sum);
    }
    let resources = wire::ResourcesMetric {
        cpu: Some(cpu_quantity(total.cpu)),
        memory: Some(quantity(total.memory)),
        gpu: Some(quantity(total.gpu)),
        ephemeral_storage: Some(quantity(total.ephemeral_storage)),
        storage: total.storage.into_iter().map(|(class, bytes)| (class, quantity(bytes))).collect(),
    };
    wire::ReservationsMetric { count: saturating_u32(each.len()), resources: Some(resources) }
}

/// A node as Akash's inventory describes it.
fn node_status(name: &str, supply: &NodeSupply) -> inventory::Node {
    let NodeSupply { allocatable, free, cpus, gpus, storage_classes } = supply;
    let cpus = cpus.iter().cloned().map(|cpu| inventory::CpuInfo {
        id: cpu.id,
        vendor: cpu.vendor,
        model: cpu.model,
        vcores: cpu.vcores,
    });
    let gpus = gpus.iter().cloned().map(|gpu| inventory::GpuInfo {
        vendor: gpu.vendor,
        vendor_id: gpu.vendor_id,
        name: gpu.name,
        modelid: gpu.model_id,
        interface: gpu.interface,
        memory_size: gpu.memory_size,
    });
    let resources = inventory::NodeResources {
        cpu: Some(inventory::Cpu {
            quantity: Some(resource_pair(allocatable.cpu, free.cpu, cpu_quantity)),
            info: cpus.collect(),
        }),
        memory: Some(inventory::Memory { quantity: Some(resource_pair(allocatable.memory, free.memory, quantity)) }),
        gpu: Some(inventory::Gpu {
            quantity: Some(resource_pair(allocatable.gpu, free.gpu, quantity)),
            info: gpus.collect(),
        }),
        ephemeral_storage: Some(resource_pair(allocatable.ephemeral_storage, free.ephemeral_storage, quantity)),
        // Leasehold does not count a node's volumes.
        volumes_attached: Some(resource_pair(0, 0, quantity)),
        volumes_mounted: Some(resource_pair(0, 0, quantity)),
    };
    inventory::Node {
        name: name.into(),
        resources: Some(resources),
        capabilities: Some(inventory::NodeCapabilities { storage_classes: storage_classes.clone() }),
    }
}

/// How much there is of a resource and how much is allocated, each written by `write`.
fn resource_pair(allocatable: i64, free: i64, write: fn(i64) -> inventory::Quantity) -> inventory::ResourcePair {
    inventory::ResourcePair {
        allocatable: Some(write(allocatable)),
        allocated: Some(write(ResourceSupply { allocatable, free }.allocated())),
        capacity: Some(write(allocatable)),
    }
}

fn quantity(amount: i64) -> inventory::Quantity {
    inventory::Quantity { string: amount.to_string() }
}

/// The quantity for an amount of millicores.
fn cpu_quantity(amount: i64) -> inventory::Quantity {
    inventory::Quantity { string: millicores(amount.unsigned_abs()) }
}
