//! Projects the ledger forward, to when every replica that was admitted or reserved has its node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    allocation::Allocation,
    cluster_snapshot::ClusterSnapshot,
    ledger::{AllocationTotals, Ledger, adjust_count},
    pools::CountedResource,
    scheduler::{Spreading, hardest_first},
};
use crate::{
    lease::LeaseNamespace,
    resources::{
        amounts::{Amounts, bounded},
        shape::Shape,
    },
    settings::Settings,
};

/// The lease or the order that asks whether it fits. What is kept for it already does not count as taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requester<'a> {
    pub namespace: Option<&'a LeaseNamespace>,
    pub order: Option<&'a str>,
    /// What the lease would have. Those of its pods that are no replicas in it make way.
    pub allocation: Option<&'a Allocation>,
}

/// The cluster once everything that was admitted or reserved has its node.
pub(crate) struct ProjectedCluster<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) settings: &'a Settings,
    /// The cluster with only the pods that are on nodes now.
    pub(super) current: ClusterSnapshot<'a>,
    /// The cluster with the pending replicas on nodes too.
    pub(super) projected: ClusterSnapshot<'a>,
    /// How many replicas of each shape are pending, the hardest to schedule first.
    pub(super) pending: Vec<(Shape, i64)>,
    /// How many of the pending replicas find no node.
    pub unschedulable: i64,
    /// The requests of the pending replicas that no node could hold even when empty.
    pub(super) requests_beyond_any_node: Amounts,
    pub(super) node_ports: CountedResource,
    pub(super) ips: CountedResource,
    /// How many leases use each sharing key of a leased IP.
    pub(super) ip_keys: BTreeMap<String, i64>,
}

impl<'a> ProjectedCluster<'a> {
    /// Projects the cluster as `requester` finds it at the time `now`.
    pub fn new(ledger: &'a Ledger, settings: &'a Settings, now: Timestamp, requester: Requester<'_>) -> Self {
        let mut assumed = ledger.assumed();
        if let Some(namespace) = requester.namespace {
            assumed.remove(namespace);
        }
        let AllocationTotals { mut pending, node_ports, ip_keys } = totals_of_others(ledger, &assumed, requester);
        let mut node_ports = CountedResource { leased: node_ports, ..CountedResource::node_ports(ledger, settings) };
        let mut ips =
            CountedResource { leased: bounded(ip_keys.len()), ..CountedResource::leased_ips(ledger, settings) };

        // An order counts once: as the requester, as an assumed lease, or as one reservation.
        let mut counted_orders: BTreeSet<&str> =
            assumed.values().filter_map(|allocation| allocation.order.as_deref()).chain(requester.order).collect();
        for reservation in ledger.reservations().filter(|reservation| ledger.is_in_force(reservation, now)) {
            if !counted_orders.insert(&reservation.spec.order) {
                continue;
            }
            for batch in reservation.batches(&settings.commit) {
                adjust_count(&mut pending, &batch.shape, batch.count.into());
            }
            node_ports.reserved += reservation.demand.node_ports;
            ips.reserved += bounded(reservation.demand.ips.len());
        }
        let mut pending: Vec<(Shape, i64)> = pending.into_iter().collect();
        pending.sort_by_key(|(shape, _)| hardest_first(shape));

        let current = current_snapshot(ledger, settings, requester);
        let mut projected = current.clone();
        let (unplaced, requests_beyond_any_node) = schedule_pending(&mut projected, &pending);
        Self {
            ledger,
            settings,
            current,
            projected,
            pending,
            unschedulable: unplaced,
            requests_beyond_any_node,
            node_ports,
            ips,
            ip_keys,
        }
    }
}

/// The totals of all leases but the requester, with each `assumed` allocation in place of its lease's stored one.
fn totals_of_others(
    ledger: &Ledger,
    assumed: &BTreeMap<&LeaseNamespace, &Allocation>,
    requester: Requester<'_>,
) -> AllocationTotals {
    let mut totals = ledger.totals().clone();
    let replaced = assumed.keys().copied().chain(requester.namespace);
    for allocation in replaced.filter_map(|namespace| ledger.allocation(namespace)) {
        totals.count(allocation, -1);
    }
    for allocation in assumed.values() {
        totals.count(allocation, 1);
    }
    totals
}

/// The cluster as it is now, less the requester's pods that make way.
fn current_snapshot<'a>(ledger: &'a Ledger, settings: &Settings, requester: Requester<'_>) -> ClusterSnapshot<'a> {
    let mut snapshot = ClusterSnapshot::new(ledger, settings);
    if let Some(allocation) = requester.allocation {
        for pod in allocation.pods.iter().filter(|pod| pod.replica_of.is_none()) {
            if let Some(info) = snapshot.node_mut(&pod.node) {
                info.free += pod.requests;
            }
        }
    }
    snapshot.even_out_gpu_shares();
    snapshot
}

/// Schedules the `pending` replicas, and then overdraws nodes for those that found none. Returns how many those are,
/// and the requests of the ones that no node could hold.
fn schedule_pending(snapshot: &mut ClusterSnapshot<'_>, pending: &[(Shape, i64)]) -> (i64, Amounts) {
    let mut left_over = Vec::with_capacity(pending.len());
    for (shape, count) in pending {
        let unschedulable = snapshot.schedule(shape, *count, Spreading::Off);
        if unschedulable > 0 {
            left_over.push((shape, unschedulable));
        }
    }
    let mut total_unschedulable = 0;
    let mut requests_beyond_any_node = Amounts::default();
    for (shape, unschedulable) in left_over {
        total_unschedulable += unschedulable;
        requests_beyond_any_node += shape.requests.times(snapshot.overdraw(shape, unschedulable));
    }
    (total_unschedulable, requests_beyond_any_node)
}
