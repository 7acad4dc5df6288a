//! The provider's status as gRPC gives it.

use jiff::Timestamp;

use super::overview::{NodeSupply, ProviderOverview, ResourceSum};
use crate::{
    builder::resources::millicores,
    chain::wire::akash::{inventory::v1 as inventory, provider::v1 as wire},
    cluster::index::Index,
    observed::node::Node,
    settings::Settings,
};

/// The most GPUs that are listed for one node. A node that shares its GPUs could advertise any number.
const MAX_LISTED_GPUS: i64 = 256;
const STORAGE_CLASS_LABEL_PREFIX: &str = "akash.network/capabilities.storage.class.";

/// The whole status. It locks the ledger to read the nodes' labels.
pub(super) fn status(overview: &ProviderOverview, index: &Index, settings: &Settings) -> wire::Status {
    let nodes =
        index.ledger().nodes().filter_map(|node| Some(node_status(node, overview.nodes.get(&node.name)?))).collect();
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
    wire::Status {
        errors: Vec::new(),
        cluster: Some(wire::ClusterStatus {
            leases: Some(wire::Leases { active: count(overview.active.len()) }),
            inventory: Some(inventory),
        }),
        bid_engine: Some(wire::BidEngineStatus { orders: count(overview.pending.len()) }),
        manifest: Some(wire::ManifestStatus { deployments: count(overview.deployments) }),
        public_hostnames: if hostname.is_empty() { Vec::new() } else { vec![hostname.clone()] },
        timestamp: Some(prost_types::Timestamp { seconds: Timestamp::now().as_second(), nanos: 0 }),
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
    wire::ReservationsMetric { count: count(each.len()), resources: Some(resources) }
}

/// A node as Akash's inventory describes it.
fn node_status(node: &Node, supply: &NodeSupply) -> inventory::Node {
    let NodeSupply { allocatable, free } = supply;
    // Akash's format describes each GPU by itself.
    let gpus = match gpu_info(node) {
        Some(info) => (0..allocatable.gpu.min(MAX_LISTED_GPUS)).map(|_| info.clone()).collect(),
        None => Vec::new(),
    };
    let resources = inventory::NodeResources {
        cpu: Some(inventory::Cpu { quantity: Some(resource_pair(allocatable.cpu, free.cpu, cpu_quantity)) }),
        memory: Some(inventory::Memory { quantity: Some(resource_pair(allocatable.memory, free.memory, quantity)) }),
        gpu: Some(inventory::Gpu { quantity: Some(resource_pair(allocatable.gpu, free.gpu, quantity)), info: gpus }),
        ephemeral_storage: Some(resource_pair(allocatable.ephemeral_storage, free.ephemeral_storage, quantity)),
        // Leasehold does not count a node's volumes.
        volumes_attached: Some(resource_pair(0, 0, quantity)),
        volumes_mounted: Some(resource_pair(0, 0, quantity)),
    };
    let storage_classes = label_suffixes(node, STORAGE_CLASS_LABEL_PREFIX);
    inventory::Node {
        name: node.name.clone(),
        resources: Some(resources),
        capabilities: Some(inventory::NodeCapabilities { storage_classes }),
    }
}

/// Describes the first GPU model that a node's labels name.
fn gpu_info(node: &Node) -> Option<inventory::GpuInfo> {
    let gpu = node.gpus.first()?;
    let model_label = gpu.node_labels().and_then(|labels| labels.into_iter().next());
    let detail = |name: &str| label_suffixes(node, &format!("{}.{name}.", model_label.as_ref()?)).pop();
    Some(inventory::GpuInfo {
        vendor: gpu.vendor.as_str().into(),
        name: gpu.model.clone(),
        interface: detail("interface").unwrap_or_default(),
        memory_size: detail("ram").unwrap_or_default(),
    })
}

/// What follows `prefix` in the key of each of a node's labels. A label whose count is 0 is left out.
fn label_suffixes(node: &Node, prefix: &str) -> Vec<String> {
    let counted = node.labels.iter().filter(|(_, count)| *count != "0");
    counted.filter_map(|(key, _)| key.strip_prefix(prefix)).map(String::from).collect()
}

/// How much there is of a resource and how much is allocated, each written by `write`.
fn resource_pair(allocatable: i64, free: i64, write: fn(i64) -> inventory::Quantity) -> inventory::ResourcePair {
    inventory::ResourcePair {
        allocatable: Some(write(allocatable)),
        allocated: Some(write(allocatable - free.clamp(0, allocatable.max(0)))),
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

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
