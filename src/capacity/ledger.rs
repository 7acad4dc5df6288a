//! Running sums of what the cluster has and what is taken of it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    allocation::Allocation,
    ledger_object::{BusyNodes, LedgerObject},
    reservation::LedgerReservation,
    supply::Supply,
};
use crate::{
    builder::{hardware::OrderedHardware, labels::NODE_TOPOLOGY},
    lease::{LeaseId, LeaseNamespace},
    observed::{
        addresses::{AddressPool, ServiceUsage},
        ceph::{CephCluster, CephPool},
        node::Node,
        runtime_class::RuntimeClass,
        storage::{PersistentVolume, ReportedStorage, StorageCapacity, StorageClass},
    },
    resources::{
        amounts::Amounts,
        shape::{Shape, Topology},
    },
};

/// What the pods on one node take.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct NodeLoad {
    /// The requests of pods that are no lease's.
    pub others: Amounts,
    /// The requests of leases' pods.
    pub requested: Amounts,
    /// The limits of leases' pods.
    pub leased: Amounts,
}

/// The sums of what allocations take that is on no node.
#[derive(Debug, Clone, Default)]
pub(super) struct AllocationTotals {
    /// How many replicas of each shape have no node yet.
    pub pending: BTreeMap<Shape, i64>,
    /// How many replicas of each shape must leave their node.
    pub moves: BTreeMap<Shape, i64>,
    pub node_ports: i64,
    /// How many leases use each sharing key of a leased IP.
    pub ip_keys: BTreeMap<String, i64>,
}

impl AllocationTotals {
    /// Adds `allocation` if `sign` is 1, and takes it out if `sign` is -1.
    pub fn count(&mut self, allocation: &Allocation, sign: i64) {
        for batch in &allocation.pending {
            adjust_count(&mut self.pending, &batch.shape, i64::from(batch.count) * sign);
        }
        for batch in &allocation.moves {
            adjust_count(&mut self.moves, &batch.shape, i64::from(batch.count) * sign);
        }
        self.node_ports += allocation.node_ports * sign;
        for key in &allocation.ips {
            adjust_count(&mut self.ip_keys, key, sign);
        }
    }
}

/// Adds `change` to the count of `key`. A count of zero has no entry.
pub(super) fn adjust_count<K: Ord + Clone>(counts: &mut BTreeMap<K, i64>, key: &K, change: i64) {
    let count = counts.get(key).copied().unwrap_or(0).saturating_add(change);
    if count == 0 {
        counts.remove(key);
    } else {
        counts.insert(key.clone(), count);
    }
}

/// The topology of the volume behind each of a namespace's bound claims, by the claim's name.
pub(crate) type BoundClaims = BTreeMap<String, Topology>;

/// What a lease will have once the record of a request that was admitted is seen.
#[derive(Debug, Clone)]
struct Assumption {
    namespace: LeaseNamespace,
    allocation: Arc<Allocation>,
}

/// What the cluster has, and what leases, reservations and others take of it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    /// The objects that are few, by key. Each question looks through them.
    scanned: BTreeMap<String, Arc<LedgerObject>>,
    /// The objects that are many, by key: nodes, pods and claimed volumes. They are kept only to be taken out of the
    /// sums.
    summed: HashMap<String, Arc<LedgerObject>>,
    /// Each lease's allocation, by namespace.
    allocations: HashMap<LeaseNamespace, Arc<Allocation>>,
    /// The allocations that were admitted and are not stored yet, by request.
    assumptions: BTreeMap<String, Assumption>,
    /// The supplies whose watches are not synced. Nothing of them is sold.
    pub unknown: BTreeSet<Supply>,

    // The rest is derived from the objects and the allocations.
    /// The nodes, by name.
    nodes: BTreeMap<String, Arc<Node>>,
    busy_nodes: BusyNodes,
    /// The load of each node that has any, by name.
    loads: HashMap<String, NodeLoad>,
    /// Each lease's bound claims, by namespace.
    claims: HashMap<LeaseNamespace, BoundClaims>,
    /// The bytes of the volumes that are or were claimed, by storage class.
    claimed_bytes: BTreeMap<String, i64>,
    /// The same for the volumes that are on one node, by storage class and then by that node's hostname.
    claimed_bytes_by_host: BTreeMap<String, BTreeMap<String, i64>>,
    totals: AllocationTotals,
    /// How many leases came of each order.
    leases_by_order: BTreeMap<String, i64>,
}

/// Changes.
impl Ledger {
    /// Sets or removes the object that `key` stands for. Returns the leases whose bound claims this changes.
    pub fn set_object(&mut self, key: &str, object: Option<LedgerObject>) -> Vec<LeaseNamespace> {
        let mut namespaces = Vec::new();
        if let Some(old) = self.scanned.remove(key).or_else(|| self.summed.remove(key)) {
            namespaces.extend(self.count_object(&old, -1));
        }
        if let Some(object) = object {
            namespaces.extend(self.count_object(&object, 1));
            let is_summed = match &object {
                LedgerObject::Node(_) | LedgerObject::Pod(_) => true,
                LedgerObject::PersistentVolume(volume) => volume.claim.is_some(),
                _ => false,
            };
            if is_summed {
                self.summed.insert(key.into(), object.into());
            } else {
                self.scanned.insert(key.into(), object.into());
            }
        }
        namespaces
    }

    /// Adds `object` to the sums if `sign` is 1, and takes it out if `sign` is -1. Returns the lease whose bound
    /// claims this changes.
    fn count_object(&mut self, object: &LedgerObject, sign: i64) -> Option<LeaseNamespace> {
        match object {
            LedgerObject::Node(node) if sign > 0 => {
                self.nodes.insert(node.name.clone(), node.clone());
            }
            LedgerObject::Node(node) => {
                self.nodes.remove(&node.name);
            }
            LedgerObject::BusyNodes(busy) if sign > 0 => self.busy_nodes.clone_from(busy),
            LedgerObject::BusyNodes(_) => self.busy_nodes.clear(),
            LedgerObject::Pod(pod) => {
                self.change_load(pod.node.as_ref()?, |load| load.others += pod.requests.times(sign));
            }
            LedgerObject::PersistentVolume(volume) => return self.count_volume(volume, sign),
            _ => {}
        }
        None
    }

    fn count_volume(&mut self, volume: &PersistentVolume, sign: i64) -> Option<LeaseNamespace> {
        let (namespace, name) = volume.claim.as_ref()?;
        adjust_count(&mut self.claimed_bytes, &volume.class, volume.bytes * sign);
        if let Some(host) = volume.topology.get(NODE_TOPOLOGY) {
            adjust_count(
                self.claimed_bytes_by_host.entry(volume.class.clone()).or_default(),
                host,
                volume.bytes * sign,
            );
        }
        // A released volume still takes its space, but its claim is gone.
        if volume.is_released {
            return None;
        }
        let namespace = LeaseNamespace::parse(namespace)?;
        let claims = self.claims.entry(namespace.clone()).or_default();
        if sign > 0 {
            claims.insert(name.clone(), volume.topology.clone());
        } else {
            claims.remove(name);
        }
        if claims.is_empty() {
            self.claims.remove(&namespace);
        }
        Some(namespace)
    }

    fn change_load(&mut self, node: &str, change: impl FnOnce(&mut NodeLoad)) {
        let load = self.loads.entry(node.into()).or_default();
        change(load);
        if *load == NodeLoad::default() {
            self.loads.remove(node);
        }
    }

    /// Sets the allocation of the lease in `namespace`. An empty one removes the lease.
    pub fn set_allocation(&mut self, namespace: &LeaseNamespace, allocation: Allocation) {
        if self.allocation(namespace) == Some(&allocation) {
            return;
        }
        if let Some(old) = self.allocations.remove(namespace) {
            self.count_allocation(&old, -1);
        }
        if allocation != Allocation::default() {
            self.count_allocation(&allocation, 1);
            self.allocations.insert(namespace.clone(), allocation.into());
        }
    }

    fn count_allocation(&mut self, allocation: &Allocation, sign: i64) {
        for pod in &allocation.pods {
            self.change_load(&pod.node, |load| {
                load.requested += pod.requests.times(sign);
                load.leased += pod.limits.times(sign);
            });
        }
        self.totals.count(allocation, sign);
        if let Some(order) = &allocation.order {
            adjust_count(&mut self.leases_by_order, order, sign);
        }
    }

    /// Counts `allocation` for the lease in `namespace`, from the admission of `request` until its record is seen.
    pub fn assume(&mut self, request: &str, namespace: &LeaseNamespace, allocation: Allocation) {
        self.assumptions
            .insert(request.into(), Assumption { namespace: namespace.clone(), allocation: allocation.into() });
    }

    /// Drops what was assumed for `request`.
    pub fn forget_assumed(&mut self, request: &str) {
        self.assumptions.remove(request);
    }
}

/// Reads of leases and reservations.
impl Ledger {
    /// The stored allocation of the lease in `namespace`.
    pub fn allocation(&self, namespace: &LeaseNamespace) -> Option<&Allocation> {
        self.allocations.get(namespace).map(Arc::as_ref)
    }

    /// The assumed allocations that are newer than their lease's stored one, by namespace.
    pub(super) fn assumed(&self) -> BTreeMap<&LeaseNamespace, &Allocation> {
        let is_newer = |assumption: &&Assumption| {
            self.allocation(&assumption.namespace).is_none_or(|stored| stored.revision < assumption.allocation.revision)
        };
        let newer = self.assumptions.values().filter(is_newer);
        newer.map(|assumption| (&assumption.namespace, &*assumption.allocation)).collect()
    }

    /// The totals of all stored allocations.
    pub(super) fn totals(&self) -> &AllocationTotals {
        &self.totals
    }

    /// Whether a lease has come of `order`.
    pub fn has_lease_for(&self, order: &str) -> bool {
        self.leases_by_order.contains_key(order)
    }

    /// All reservations, also those that have expired or were used.
    pub fn reservations(&self) -> impl Iterator<Item = &Arc<LedgerReservation>> {
        self.scan(|object| if let LedgerObject::Reservation(reservation) = object { Some(reservation) } else { None })
    }

    /// The name of each reservation that cannot be read, with what the operator should know of it.
    pub fn unreadable_reservations(&self) -> impl Iterator<Item = (&String, String)> {
        let names =
            self.scan(|object| if let LedgerObject::UnreadableReservation(name) = object { Some(name) } else { None });
        names.map(|name| {
            let note = format!(
                "the Reservation {name} is left untouched and keeps no room, as it is damaged or newer; \
                 run the newer release, or delete it"
            );
            (name, note)
        })
    }

    /// Whether `reservation` still keeps room: it has not expired, and no lease has come of its order.
    pub fn is_in_force(&self, reservation: &LedgerReservation, now: Timestamp) -> bool {
        !reservation.has_expired(now) && !self.has_lease_for(&reservation.spec.order)
    }

    /// The reservation that is in force for `order`.
    pub fn reservation(&self, order: &str, now: Timestamp) -> Option<&Arc<LedgerReservation>> {
        self.reservations().find(|reservation| reservation.spec.order == order && self.is_in_force(reservation, now))
    }

    /// What the order of `lease` asks of the hardware. It is nothing unless a reservation for that order is in force.
    pub fn ordered_hardware(&self, lease: &LeaseId, now: Timestamp) -> OrderedHardware {
        let reservation = self.reservation(&lease.order().to_string(), now);
        reservation.map(|reservation| reservation.demand.ordered.clone()).unwrap_or_default()
    }
}

/// Reads of the cluster's objects.
impl Ledger {
    /// All nodes, sorted by name.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// Why the node's room is not sold to a new lease: it takes no pods, it is due for maintenance, or it is busy.
    pub fn obstacle_to_sale(&self, node: &Node) -> Option<&'static str> {
        node.obstacle_to_sale().or_else(|| self.busy_nodes.get(&node.name).copied())
    }

    pub fn load_of(&self, node: &str) -> NodeLoad {
        self.loads.get(node).copied().unwrap_or_default()
    }

    /// The claims in `namespace` that have a volume.
    pub fn claims_of(&self, namespace: &LeaseNamespace) -> &BoundClaims {
        static NONE: BoundClaims = BoundClaims::new();
        self.claims.get(namespace).unwrap_or(&NONE)
    }

    /// The bytes of the volumes in `class` that are or were claimed.
    pub(super) fn claimed_bytes(&self, class: &str) -> i64 {
        self.claimed_bytes.get(class).copied().unwrap_or(0)
    }

    /// The bytes of the volumes in `class` that are on `node`, and that are or were claimed.
    pub(super) fn claimed_bytes_on(&self, class: &str, node: &Node) -> i64 {
        let on_host = |by_host: &BTreeMap<String, i64>| by_host.get(node.labels.get(NODE_TOPOLOGY)?).copied();
        self.claimed_bytes_by_host.get(class).and_then(on_host).unwrap_or(0)
    }

    /// The storage classes.
    pub fn storage_classes(&self) -> impl Iterator<Item = &StorageClass> {
        self.scan(|object| if let LedgerObject::StorageClass(class) = object { Some(class) } else { None })
    }

    /// The free space that CSI drivers report.
    pub(super) fn storage_capacities(&self) -> impl Iterator<Item = &StorageCapacity> {
        self.scan(|object| if let LedgerObject::StorageCapacity(capacity) = object { Some(capacity) } else { None })
    }

    pub(super) fn ceph_clusters(&self) -> impl Iterator<Item = &CephCluster> {
        self.scan(|object| if let LedgerObject::CephCluster(cluster) = object { Some(cluster) } else { None })
    }

    pub(super) fn ceph_pools(&self) -> impl Iterator<Item = &CephPool> {
        self.scan(|object| if let LedgerObject::CephPools(pools) = object { Some(pools) } else { None }).flatten()
    }

    /// What Akash's inventory operator has last said of the storage classes.
    pub fn reported_storage(&self) -> Option<&ReportedStorage> {
        self.scan(|object| if let LedgerObject::ReportedStorage(report) = object { Some(report) } else { None }).next()
    }

    /// The volumes that no claim has or had.
    pub(super) fn unbound_volumes(&self) -> impl Iterator<Item = &PersistentVolume> {
        self.scan(|object| if let LedgerObject::PersistentVolume(volume) = object { Some(volume) } else { None })
    }

    pub fn runtime_classes(&self) -> impl Iterator<Item = &RuntimeClass> {
        self.scan(|object| if let LedgerObject::RuntimeClass(class) = object { Some(class) } else { None })
    }

    pub(super) fn address_pools(&self) -> impl Iterator<Item = &AddressPool> {
        self.scan(|object| if let LedgerObject::AddressPool(pool) = object { Some(pool) } else { None })
    }

    /// The Services that are no lease's, and that take node ports or addresses.
    pub(super) fn other_services(&self) -> impl Iterator<Item = &ServiceUsage> {
        self.scan(|object| if let LedgerObject::Service(service) = object { Some(service) } else { None })
    }

    /// What `select` picks from each of the scanned objects.
    fn scan<'a, T: 'a>(&'a self, select: impl Fn(&'a LedgerObject) -> Option<&'a T>) -> impl Iterator<Item = &'a T> {
        self.scanned.values().map(Arc::as_ref).filter_map(select)
    }
}
