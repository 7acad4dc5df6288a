//! Projects the ledger forward, to when every replica that was admitted or reserved has its node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    allocation::Allocation,
    cluster_snapshot::ClusterSnapshot,
    ledger::{AllocationTotals, Ledger, adjust_count},
    pools::CountedResource,
    scheduler::{Spreading, hardest_first},
    scoring::Scoring,
};
use crate::{
    lease::LeaseNamespace,
    observed::node::Node,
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

/// What a projection is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outlook<'a> {
    /// What may be sold. Room is kept for the replicas that must move, and for those that find no node yet.
    Sale,
    /// What may be given to a lease or a bid that has its room already. It is [`Self::Sale`] with the busy nodes too.
    Sold,
    /// Where the scheduler would put the successor of a pod that stops now.
    Restart,
    /// Where the pods of the node with this name could go and stay.
    Evacuation(&'a str),
}

impl Outlook<'_> {
    /// Whether room is kept for every replica that was admitted or reserved, also one that finds no node.
    fn counts_all_allocations(self) -> bool {
        matches!(self, Self::Sale | Self::Sold)
    }

    fn may_use(self, node: &Node, ledger: &Ledger) -> bool {
        match self {
            Self::Sale => ledger.obstacle_to_sale(node).is_none(),
            Self::Sold => node.obstacle_to_sale().is_none(),
            Self::Restart => node.obstacle.is_none(),
            Self::Evacuation(name) => node.obstacle_to_sale().is_none() && node.name != name,
        }
    }
}

/// The cluster once everything that was admitted or reserved has its node.
pub(crate) struct ProjectedCluster<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) settings: &'a Settings,
    /// Whether the pending replicas that find no node are charged to the nodes nearest to holding them.
    overdraws: bool,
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
    /// Projects what may be sold to `requester` at the time `now`.
    pub fn new(ledger: &'a Ledger, settings: &'a Settings, now: Timestamp, requester: Requester<'_>) -> Self {
        let has_reservation = requester.order.is_some_and(|order| ledger.reservation(order, now).is_some());
        let outlook = if has_reservation { Outlook::Sold } else { Outlook::Sale };
        Self::with_outlook(ledger, settings, now, requester, outlook)
    }

    pub fn with_outlook(
        ledger: &'a Ledger,
        settings: &'a Settings,
        now: Timestamp,
        requester: Requester<'_>,
        outlook: Outlook<'_>,
    ) -> Self {
        let mut assumed = ledger.assumed();
        if let Some(namespace) = requester.namespace {
            assumed.remove(namespace);
        }
        let AllocationTotals { mut pending, moves, node_ports, ip_keys } =
            totals_of_others(ledger, &assumed, requester);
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
        let current = current_snapshot(ledger, settings, requester, outlook);
        if outlook.counts_all_allocations() {
            // Room is of no use to a replica that is tied to its node.
            for (shape, count) in moves.iter().filter(|(shape, _)| current.could_ever_hold(shape)) {
                adjust_count(&mut pending, shape, *count);
            }
        }
        let mut projection = Self {
            ledger,
            settings,
            overdraws: outlook.counts_all_allocations(),
            projected: current.clone(),
            current,
            pending: pending.into_iter().collect(),
            unschedulable: 0,
            requests_beyond_any_node: Amounts::default(),
            node_ports,
            ips,
            ip_keys,
        };
        projection.schedule_pending();
        projection
    }

    /// What is free on each node that the outlook may use, by name.
    pub fn free_by_node(&self) -> BTreeMap<String, Amounts> {
        self.projected.nodes.iter().map(|info| (info.node.name.clone(), info.free)).collect()
    }

    /// The same cluster's nodes under a scheduler with another `scoring`.
    pub(super) fn rescored(&self, scoring: Scoring) -> Self {
        let mut current = self.current.clone();
        current.scoring = scoring;
        let mut projection = Self {
            projected: current.clone(),
            current,
            pending: self.pending.clone(),
            unschedulable: 0,
            requests_beyond_any_node: Amounts::default(),
            ip_keys: BTreeMap::new(),
            ..*self
        };
        projection.schedule_pending();
        projection
    }

    /// Adds one more pending replica, which has been found to fit.
    pub(super) fn add_pending(&mut self, shape: &Shape) {
        self.projected.schedule(shape, 1, Spreading::Off);
        match self.pending.iter_mut().find(|(known, _)| known == shape) {
            Some((_, count)) => *count += 1,
            None => self.pending.push((shape.clone(), 1)),
        }
        self.pending.sort_by_key(|(shape, _)| hardest_first(shape));
    }

    /// Schedules the pending replicas, and then overdraws nodes for those that found none.
    fn schedule_pending(&mut self) {
        self.pending.sort_by_key(|(shape, _)| hardest_first(shape));
        let mut left_over = Vec::new();
        for (shape, count) in &self.pending {
            let unschedulable = self.projected.schedule(shape, *count, Spreading::Off);
            self.unschedulable += unschedulable;
            if unschedulable > 0 && self.overdraws {
                left_over.push((shape, unschedulable));
            }
        }
        for (shape, unschedulable) in left_over {
            self.requests_beyond_any_node += shape.requests.times(self.projected.overdraw(shape, unschedulable));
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
fn current_snapshot<'a>(
    ledger: &'a Ledger,
    settings: &Settings,
    requester: Requester<'_>,
    outlook: Outlook<'_>,
) -> ClusterSnapshot<'a> {
    let mut snapshot = ClusterSnapshot::new(ledger, settings, |node| outlook.may_use(node, ledger));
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
