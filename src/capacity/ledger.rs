//! Running sums of what the cluster has and what is taken of it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{allocation::Allocation, reservation::LedgerReservation, supply::Supply};
use crate::{
    observed::{node::Node, storage::StorageClass},
    resources::{
        amounts::Amounts,
        shape::{Shape, Topology},
    },
};

/// What the pods on one node take.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Load {
    /// The requests of pods that are no lease's.
    pub others: Amounts,
    /// The requests of leases' pods.
    pub requested: Amounts,
    /// Their limits.
    pub leased: Amounts,
}

/// A lease's claims that have a volume, by name.
pub(crate) type BoundClaims = BTreeMap<String, Topology>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    pub(super) nodes: BTreeMap<String, Arc<Node>>,
    pub(super) loads: HashMap<String, Load>,
    /// The supplies that are few, and are looked through for each question.
    pub(super) listed: BTreeMap<String, Arc<Supply>>,
    /// Those that are many, and are only summed.
    summed: HashMap<String, Arc<Supply>>,
    /// By namespace.
    claims: HashMap<String, BoundClaims>,
    /// The bytes of the volumes that are or were claimed, by class.
    pub(super) claimed: BTreeMap<String, i64>,
    pub(super) allocations: HashMap<String, Arc<Allocation>>,
    /// The sums over all holdings.
    pub(super) waiting: BTreeMap<Shape, i64>,
    pub(super) node_ports: i64,
    pub(super) ips: BTreeMap<String, i64>,
    orders: BTreeMap<String, i64>,
    /// Admitted and not stored yet: by request, the lease's namespace and what it will hold.
    assumptions: BTreeMap<String, (String, Arc<Allocation>)>,
}

pub(super) fn tally<K: Ord + Clone>(counts: &mut BTreeMap<K, i64>, key: &K, change: i64) {
    let count = counts.get(key).copied().unwrap_or(0).saturating_add(change);
    if count == 0 {
        counts.remove(key)
    } else {
        counts.insert(key.clone(), count)
    };
}

impl Ledger {
    /// Sets or removes the object that `key` stands for. Gives the namespaces whose claims this changes.
    pub fn supply(&mut self, key: &str, supply: Option<Supply>) -> Vec<String> {
        let old = self.listed.remove(key).or_else(|| self.summed.remove(key));
        let mut namespaces: Vec<String> = old.and_then(|old| self.count(&old, -1)).into_iter().collect();
        if let Some(supply) = supply {
            namespaces.extend(self.count(&supply, 1));
            let is_summed = match &supply {
                Supply::Volume(volume) => volume.claim.is_some(),
                other => matches!(other, Supply::Node(_) | Supply::Pod(_)),
            };
            if is_summed {
                self.summed.insert(key.into(), supply.into())
            } else {
                self.listed.insert(key.into(), supply.into())
            };
        }
        namespaces
    }

    fn count(&mut self, supply: &Supply, sign: i64) -> Option<String> {
        match supply {
            Supply::Node(node) if sign > 0 => drop(self.nodes.insert(node.name.clone(), node.clone())),
            Supply::Node(node) => drop(self.nodes.remove(&node.name)),
            Supply::Pod(pod) => self.load(pod.node.as_ref()?, |load| load.others += pod.requests.times(sign)),
            Supply::Volume(volume) => {
                let (namespace, name) = volume.claim.as_ref()?;
                tally(&mut self.claimed, &volume.class, volume.bytes * sign);
                if volume.is_released {
                    return None;
                }
                let claims = self.claims.entry(namespace.clone()).or_default();
                if sign > 0 {
                    claims.insert(name.clone(), volume.topology.clone())
                } else {
                    claims.remove(name)
                };
                if claims.is_empty() {
                    self.claims.remove(namespace);
                }
                return Some(namespace.clone());
            }
            _ => {}
        }
        None
    }

    fn load(&mut self, node: &str, change: impl FnOnce(&mut Load)) {
        let load = self.loads.entry(node.into()).or_default();
        change(load);
        if *load == Load::default() {
            self.loads.remove(node);
        }
    }

    /// Sets what the lease in `namespace` holds.
    pub fn set_allocation(&mut self, namespace: &str, allocation: Allocation) {
        if self.allocations.get(namespace).is_some_and(|old| **old == allocation) {
            return;
        }
        if let Some(old) = self.allocations.remove(namespace) {
            self.count_allocation(&old, -1);
        }
        if allocation != Allocation::default() {
            self.count_allocation(&allocation, 1);
            self.allocations.insert(namespace.into(), allocation.into());
        }
    }

    fn count_allocation(&mut self, allocation: &Allocation, sign: i64) {
        for pod in &allocation.pods {
            self.load(&pod.node, |load| {
                load.requested += pod.requests.times(sign);
                load.leased += pod.limits.times(sign);
            });
        }
        for batch in &allocation.waiting {
            tally(&mut self.waiting, &batch.shape, i64::from(batch.count) * sign);
        }
        self.node_ports += allocation.node_ports * sign;
        allocation.ips.iter().for_each(|key| tally(&mut self.ips, key, sign));
        allocation.order.iter().for_each(|order| tally(&mut self.orders, order, sign));
    }

    /// Keeps room for a lease from its admission until its record is seen.
    pub fn assume(&mut self, request: &str, namespace: &str, allocation: Allocation) {
        self.assumptions.insert(request.into(), (namespace.into(), allocation.into()));
    }

    pub fn forget_assumed(&mut self, request: &str) {
        self.assumptions.remove(request);
    }

    /// By namespace, what will soon be held in place of what is.
    pub(super) fn assumed(&self) -> BTreeMap<&str, &Allocation> {
        let is_ahead = |namespace: &String, assumed: &Allocation| {
            self.allocations.get(namespace).is_none_or(|held| held.revision < assumed.revision)
        };
        let ahead = self.assumptions.values().filter(|(namespace, assumed)| is_ahead(namespace, assumed));
        ahead.map(|(namespace, assumed)| (namespace.as_str(), &**assumed)).collect()
    }

    pub fn allocation(&self, namespace: &str) -> Option<&Allocation> {
        self.allocations.get(namespace).map(|allocation| &**allocation)
    }

    pub fn claims_of(&self, namespace: &str) -> &BoundClaims {
        static NONE: BoundClaims = BoundClaims::new();
        self.claims.get(namespace).unwrap_or(&NONE)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(|node| &**node)
    }

    pub fn classes(&self) -> impl Iterator<Item = &StorageClass> {
        self.listed.values().filter_map(|supply| if let Supply::Class(class) = &**supply { Some(class) } else { None })
    }

    /// Also those that have expired or were used.
    pub fn reservations(&self) -> impl Iterator<Item = &Arc<LedgerReservation>> {
        self.listed
            .values()
            .filter_map(|supply| if let Supply::Reservation(kept) = &**supply { Some(kept) } else { None })
    }

    /// Each with its name, and what the operator should know.
    pub fn unreadable_reservations(&self) -> impl Iterator<Item = (&String, String)> {
        let names = self
            .listed
            .values()
            .filter_map(|supply| if let Supply::Unreadable(name) = &**supply { Some(name) } else { None });
        names.map(|name| (name, format!("the Reservation {name} is left untouched and keeps no room, as it is damaged or newer; run the newer release, or delete it")))
    }

    /// Whether it still keeps room.
    pub fn is_in_force(&self, reservation: &LedgerReservation, now: Timestamp) -> bool {
        !reservation.has_expired(now) && !self.orders.contains_key(&reservation.spec.order)
    }

    pub fn reservation(&self, order: &str, now: Timestamp) -> Option<&Arc<LedgerReservation>> {
        self.reservations().find(|kept| kept.spec.order == order && self.is_in_force(kept, now))
    }

    /// Whether a lease has come of `order`.
    pub fn has_lease_for(&self, order: &str) -> bool {
        self.orders.contains_key(order)
    }
}
