//! The provider's public status, in the shapes of REST and of gRPC.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use tonic::codegen::Bytes;

use super::{
    Gateway, Refusal,
    wire::akash::{inventory::v1 as inventory, provider::v1 as wire},
};
use crate::{
    base::json::{compact, non_empty},
    builder::{
        resources::{Footprint, millicores},
        volumes,
    },
    capacity::{
        inventory::{Figures, Inventory, LEASED_IPS, NodeFigures},
        lease_allocation,
    },
    daemon::reader::Reader,
    manifest::service::Service,
    observed::node::Node,
    resources::amounts::bounded,
    settings::{Settings, commit::CommitLevels},
};

/// Anyone may ask, and it takes time in the leases.
pub(super) const LIFETIME: Duration = Duration::from_secs(2);
/// A node that shares its cards could advertise any number.
const MAX_GPUS: i64 = 256;

pub(super) struct Snapshot {
    pub json: Bytes,
    pub wire: wire::Status,
}

/// Millicores, cards and bytes.
#[derive(Default, Clone)]
struct Sum {
    cpu: i64,
    gpu: i64,
    memory: i64,
    ephemeral: i64,
    classes: BTreeMap<String, i64>,
}

impl Sum {
    fn leased<'a>(services: impl Iterator<Item = &'a Service>) -> Self {
        let mut sum = Self::default();
        for service in services {
            let (each, times) = (Footprint::of(&service.resources, &CommitLevels::default()), |amount| {
                bounded(amount) * i64::from(service.count)
            });
            let classes = volumes::persistent(service)
                .map(|volume| (volume.class().unwrap_or("default").to_owned(), times(volume.size)));
            sum.add(&Self {
                cpu: times(each.cpu),
                gpu: times(each.gpus),
                memory: times(each.memory),
                ephemeral: times(each.storage),
                ..Self::default()
            });
            classes.for_each(|class| sum.add(&Self { classes: [class].into(), ..Self::default() }));
        }
        sum
    }

    fn of_node(node: &NodeFigures, figure: fn(&Figures) -> Option<i64>) -> Self {
        let of = |name: &str| {
            node.resources.iter().filter(|f| f.resource.starts_with(name)).map(|f| figure(f).unwrap_or(0).max(0)).sum()
        };
        Self {
            cpu: of("cpu"),
            gpu: of("gpu/"),
            memory: of("memory"),
            ephemeral: of("ephemeral-storage"),
            classes: BTreeMap::new(),
        }
    }

    fn add(&mut self, other: &Self) {
        let plain = [
            (&mut self.cpu, other.cpu),
            (&mut self.gpu, other.gpu),
            (&mut self.memory, other.memory),
            (&mut self.ephemeral, other.ephemeral),
        ];
        for (own, more) in plain {
            *own = own.saturating_add(more);
        }
        for (class, more) in &other.classes {
            let own = self.classes.entry(class.clone()).or_default();
            *own = own.saturating_add(*more);
        }
    }

    fn to_json(&self) -> Value {
        let storage = Some(&self.classes).filter(|classes| !classes.is_empty());
        compact(
            json!({"cpu": self.cpu, "gpu": self.gpu, "memory": self.memory, "storage_ephemeral": self.ephemeral, "storage": storage}),
        )
    }
}

fn quantity(amount: i64) -> inventory::Quantity {
    inventory::Quantity { string: amount.to_string() }
}

fn cores(amount: i64) -> inventory::Quantity {
    inventory::Quantity { string: millicores(amount.unsigned_abs()) }
}

fn pair(size: i64, free: i64, written: fn(i64) -> inventory::Quantity) -> inventory::ResourcePair {
    inventory::ResourcePair {
        allocatable: Some(written(size)),
        allocated: Some(written(size - free.clamp(0, size.max(0)))),
        capacity: Some(written(size)),
    }
}

fn reservations(each: &[Sum]) -> wire::ReservationsMetric {
    let mut sum = Sum::default();
    for one in each {
        sum.add(one);
    }
    let [memory, gpu, ephemeral_storage] = [sum.memory, sum.gpu, sum.ephemeral].map(|amount| Some(quantity(amount)));
    let storage = sum.classes.into_iter().map(|(class, bytes)| (class, quantity(bytes))).collect();
    let resources = wire::ResourcesMetric { cpu: Some(cores(sum.cpu)), memory, gpu, ephemeral_storage, storage };
    wire::ReservationsMetric { count: count(each.len()), resources: Some(resources) }
}

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn wire_node(node: &Node, size: &Sum, free: &Sum) -> inventory::Node {
    let label_after = |prefix: &str| {
        node.labels
            .iter()
            .filter(|(_, count)| *count != "0")
            .filter_map(|(key, _)| key.strip_prefix(prefix))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let info = node.gpus.first().map(|gpu| {
        let detail = |name: &str| {
            gpu.node_labels()
                .and_then(|labels| label_after(&format!("{}.{name}.", labels.first()?)).pop())
                .unwrap_or_default()
        };
        inventory::GpuInfo {
            vendor: gpu.vendor.as_str().into(),
            name: gpu.model.clone(),
            interface: detail("interface"),
            memory_size: detail("ram"),
        }
    });
    let resources = inventory::NodeResources {
        cpu: Some(inventory::Cpu { quantity: Some(pair(size.cpu, free.cpu, cores)) }),
        memory: Some(inventory::Memory { quantity: Some(pair(size.memory, free.memory, quantity)) }),
        gpu: Some(inventory::Gpu {
            quantity: Some(pair(size.gpu, free.gpu, quantity)),
            info: (0..size.gpu.min(MAX_GPUS)).filter_map(|_| info.clone()).collect(),
        }),
        ephemeral_storage: Some(pair(size.ephemeral, free.ephemeral, quantity)),
        volumes_attached: Some(pair(0, 0, quantity)),
        volumes_mounted: Some(pair(0, 0, quantity)),
    };
    let capabilities =
        inventory::NodeCapabilities { storage_classes: label_after("akash.network/capabilities.storage.class.") };
    inventory::Node { name: node.name.clone(), resources: Some(resources), capabilities: Some(capabilities) }
}

fn snapshot(reader: &Reader, settings: &Settings, inventory: &Inventory, pending: &[Sum]) -> Snapshot {
    let (mut active, mut deployments) = (Vec::new(), BTreeSet::new());
    for (_, observed) in reader.index().leases() {
        let services = lease_allocation::services(&observed);
        if let Some(id) = observed.id().filter(|_| !services.is_empty()) {
            active.push(Sum::leased(services.into_iter().map(|(service, _)| service)));
            deployments.insert((id.owner().clone(), id.dseq()));
        }
    }
    let counted = inventory.nodes.iter().filter(|node| node.obstacle.is_none());
    let nodes: BTreeMap<&str, [Sum; 2]> = counted
        .map(|node| (node.name.as_str(), [Sum::of_node(node, |f| f.allocatable), Sum::of_node(node, Figures::free)]))
        .collect();
    let known = |figures: &Figures| figures.allocatable.zip(figures.free());
    let classes: Vec<(&str, (i64, i64))> =
        inventory.totals.iter().filter_map(|f| f.resource.strip_prefix("storage/").zip(known(f))).collect();
    let hostname = non_empty(&settings.pods.public_hostname);

    let listed = |sums: &[Sum]| sums.iter().map(Sum::to_json).collect::<Vec<_>>();
    let available = json!({
        "nodes": nodes.iter().map(|(name, [size, free])| json!({"name": name, "allocatable": size.to_json(), "available": free.to_json()})).collect::<Vec<_>>(),
        "storage": classes.iter().map(|(class, (_, free))| json!({"class": class, "size": free.max(&0)})).collect::<Vec<_>>(),
    });
    let json = compact(json!({
        "address": settings.chain.provider.as_ref().map(crate::lease::Address::as_str),
        "cluster_public_hostname": hostname,
        "bidengine": {"orders": pending.len()},
        "manifest": {"deployments": deployments.len()},
        "cluster": {"leases": active.len(), "inventory": {"active": listed(&active), "pending": listed(pending), "available": available}},
    }));

    let storage = classes.iter().map(|(class, (size, free))| inventory::Storage {
        quantity: Some(pair(*size, *free, quantity)),
        info: Some(inventory::StorageInfo { class: (*class).into() }),
    });
    let wire_nodes = reader
        .index()
        .ledger()
        .nodes()
        .filter_map(|node| nodes.get(node.name.as_str()).map(|[size, free]| wire_node(node, size, free)))
        .collect();
    let (ips, free_ips) =
        inventory.totals.iter().find(|figures| figures.resource == LEASED_IPS).and_then(known).unwrap_or_default();
    let wire_inventory = wire::Inventory {
        cluster: Some(inventory::Cluster { nodes: wire_nodes, storage: storage.collect() }),
        reservations: Some(wire::Reservations {
            pending: Some(reservations(pending)),
            active: Some(reservations(&active)),
        }),
        leased_ip: Some(pair(ips, free_ips, quantity)),
    };
    let wire = wire::Status {
        errors: Vec::new(),
        cluster: Some(wire::ClusterStatus {
            leases: Some(wire::Leases { active: count(active.len()) }),
            inventory: Some(wire_inventory),
        }),
        bid_engine: Some(wire::BidEngineStatus { orders: count(pending.len()) }),
        manifest: Some(wire::ManifestStatus { deployments: count(deployments.len()) }),
        public_hostnames: hostname.into_iter().map(Into::into).collect(),
        timestamp: Some(prost_types::Timestamp { seconds: Timestamp::now().as_second(), nanos: 0 }),
    };
    Snapshot { json: format!("{json}\n").into(), wire }
}

impl Gateway {
    pub(super) async fn provider_status(&self) -> Result<Arc<Snapshot>, Refusal> {
        let make = async {
            self.reader.wait_until_synced().await?;
            let (inventory, reserved) = self.reader.inventory(false).await?;
            let made = self.reader.compute(move |reader, settings| {
                let pending: Vec<Sum> = reserved.iter().map(|kept| Sum::leased(kept.demand.services.iter())).collect();
                Ok(snapshot(reader, settings, &inventory, &pending))
            });
            Ok((Arc::new(made.await?), LIFETIME))
        };
        self.status.get(&(), make).await
    }
}
