//! Prometheus metrics. No label names a lease, so their number does not grow with the leases.

use std::sync::{Arc, atomic::AtomicU64};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::Daemon;
use crate::{
    capacity::inventory::{Figures, Inventory},
    cluster::client::RequestCounts,
    manifest::money::Coin,
    record::position::Phase,
    resources::amounts,
    status::summary::{self, LeaseState},
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    registry: Registry,
    pub reconciles: Histogram,
    pub reconcile_errors: Counter,
    pub queue_latency: Histogram,
    pub operations: Family<Labels<2>, Histogram>,
    queue_depth: Gauge,
    leases: Family<Labels<1>, Gauge>,
    leader: Gauge,
    broken_watches: Gauge,
}

/// From 1 ms to about a minute.
fn timings() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 9))
}

impl Metrics {
    pub fn new(requests: RequestCounts) -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("leasehold"),
            reconciles: timings(),
            reconcile_errors: Counter::default(),
            queue_latency: timings(),
            operations: Family::new_with_constructor(timings),
            queue_depth: Gauge::default(),
            leases: Family::default(),
            leader: Gauge::default(),
            broken_watches: Gauge::default(),
        };
        let registry = &mut all.registry;
        registry.register_with_unit(
            "reconcile_duration",
            "Reconciles and their times",
            Unit::Seconds,
            all.reconciles.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Reconciles that failed and will be retried",
            all.reconcile_errors.clone(),
        );
        registry.register("queue_depth", "Leases waiting to be reconciled", all.queue_depth.clone());
        registry.register_with_unit("queue_latency", "How long they waited", Unit::Seconds, all.queue_latency.clone());
        registry.register_with_unit("operation_duration", "Plans' operations", Unit::Seconds, all.operations.clone());
        registry.register("api_requests", "Requests to the API server, other than watches and logs", requests);
        registry.register("leases", "Leases by state", all.leases.clone());
        registry.register("leader", "1 on the replica that writes", all.leader.clone());
        registry.register(
            "broken_watches",
            "Watches that are listing or failing; above 0, nothing is changed",
            all.broken_watches.clone(),
        );
        all
    }
}

impl Daemon {
    /// In the OpenMetrics text format.
    pub(super) async fn scrape(self: &Arc<Self>) -> String {
        let (metrics, index) = (&self.metrics, &self.cluster.index);
        let set = |gauge: &Gauge, count: usize| gauge.set(count.try_into().unwrap_or(i64::MAX));
        let states: Vec<LeaseState> =
            index.leases().iter().filter_map(|(_, observed)| LeaseState::observed(observed)).collect();
        for state in LeaseState::ALL {
            set(
                &metrics.leases.get_or_create(&[("state", state.as_str())]),
                states.iter().filter(|found| **found == state).count(),
            );
        }
        set(&metrics.queue_depth, self.queue.len());
        set(&metrics.leader, self.is_leader().into());
        set(&metrics.broken_watches, index.sync_state.borrow().unsynced.len());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode_registry(&mut text, &metrics.registry);
        // Half a listing would look like a cluster that has lost its nodes.
        if self.is_ready()
            && let Ok((inventory, reservations)) = self.inventory(false).await
        {
            let _ = text::encode_registry(&mut text, &self.capacity_metrics(&inventory, reservations.len()));
        }
        let _ = text::encode_registry(&mut text, &self.chain_metrics());
        if self.is_leader() {
            let _ = text::encode_registry(&mut text, &self.market_metrics());
        }
        let _ = text::encode_eof(&mut text);
        text
    }
}

type Reading = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// CPU is in cores, as in Kubernetes's own metrics.
fn record(family: &Reading, node: Option<&str>, figures: &Figures) {
    let Figures { allocatable, others, leased, requested, reserved, .. } = *figures;
    let all = [
        ("allocatable", allocatable),
        ("others", Some(others)),
        ("leased", Some(leased)),
        ("requested", Some(requested)),
        ("reserved", Some(reserved)),
        ("free", figures.free()),
    ];
    let scale = if figures.unit == amounts::Unit::Millicores { 1000.0 } else { 1.0 };
    for (figure, amount) in all.into_iter().filter_map(|(figure, amount)| Some((figure, amount?))) {
        let labels = node
            .map(|node| ("node", node.into()))
            .into_iter()
            .chain([("resource", figures.resource.clone()), ("figure", figure.into())]);
        family.get_or_create(&labels.collect()).set(amounts::real(amount) / scale);
    }
}

impl Daemon {
    fn chain_metrics(&self) -> Registry {
        let (view, environment, now) = (self.chain_view(), self.environment(), jiff::Timestamp::now());
        let leases = self.cluster.index.leases();
        let unhealthy = leases
            .iter()
            .filter(|(_, observed)| summary::unhealthy_since(observed, &environment.settings, now).is_some());
        let gauges = [
            ("unhealthy_leases", "Active leases that have not been ready for a long time", unhealthy.count()),
            ("chain_leases", "This provider's open leases on chain", view.leases.len()),
            (
                "chain_leases_without_manifest",
                "Those of them that the cluster has nothing of",
                self.awaiting_manifests().len(),
            ),
            ("chain_leases_kept", "Leases that have ended on chain and are not removed yet", view.kept.len()),
            ("chain_unreadable", "1 if the latest listing of leases failed", view.problem.is_some().into()),
        ];
        let mut registry = Registry::with_prefix("leasehold");
        for (name, help, value) in gauges {
            registry.register(name, help, ConstGauge::new(amounts::bounded(value)));
        }
        registry
    }

    fn market_metrics(&self) -> Registry {
        let (report, stored) = (self.journal().report.clone(), self.market().unwrap_or_default());
        let (book, funds, mut registry) = (&stored.spec, Reading::default(), Registry::with_prefix("leasehold_market"));
        let fees =
            Coin::new(book.fees_last_hour(jiff::Timestamp::now()), self.environment().settings.market.fees.denom());
        let all = [
            ("income", report.income),
            ("earned", report.earned),
            ("locked", report.locked),
            ("balance", report.balance),
            ("fees", [fees].into_iter().collect()),
        ];
        for (figure, coin) in all.iter().flat_map(|(figure, coins)| coins.each().map(|coin| (*figure, coin))) {
            funds
                .get_or_create(&vec![("figure", figure.into()), ("denom", coin.denom)])
                .set(coin.amount.to_string().parse().unwrap_or_default());
        }
        registry.register(
            "funds",
            "Income a block, earnings, locked deposits, the balance, and the last hour's fees",
            funds,
        );
        let gauges = [
            ("open_orders", "The chain's open orders", report.open_orders),
            ("open_bids", "Our open bids", book.open_bids().count()),
            ("wins", "Bids that were taken", book.wins as usize),
            ("paused", "1 if no new bid is made", book.paused.into()),
            ("problems", "Things that hold up bids or payments", report.problems.len()),
        ];
        for (name, help, value) in gauges {
            registry.register(name, help, ConstGauge::new(amounts::bounded(value)));
        }
        registry
    }

    /// Made anew for each scrape, so that a node that has gone leaves no series behind.
    fn capacity_metrics(&self, inventory: &Inventory, reservations: usize) -> Registry {
        let [totals, nodes, levels, tuning, reserved]: [Reading; 5] = Default::default();
        inventory.totals.iter().for_each(|figures| record(&totals, None, figures));
        for node in inventory.nodes.iter().filter(|node| node.obstacle.is_none()) {
            node.resources.iter().for_each(|figures| record(&nodes, Some(&node.name), figures));
        }
        let commit = self.environment().settings.commit;
        for (resource, level) in
            [("cpu", commit.cpu), ("memory", commit.memory), ("ephemeral-storage", commit.storage), ("gpu", commit.gpu)]
        {
            levels.get_or_create(&vec![("resource", resource.into())]).set(level.into());
        }
        let current = self.tuning().ok().and_then(|stored| Some(stored.spec.change.as_ref()?.position.phase));
        for phase in Phase::ALL {
            tuning.get_or_create(&vec![("state", phase.as_str().into())]).set(u8::from(current == Some(phase)).into());
        }
        reserved.get_or_create(&Vec::new()).set(amounts::real(amounts::bounded(reservations)));

        let mut registry = Registry::with_prefix("leasehold");
        registry.register("capacity", "The cluster's resources, in cores, bytes or pieces", totals);
        registry.register("node_capacity", "Each node's resources, in cores, bytes or pieces", nodes);
        registry.register("commit_level", "The commit levels in effect", levels);
        registry.register("tuning", "1 for the state of the latest change of commit levels", tuning);
        registry.register("reservations", "Orders that room is kept for", reserved);
        registry
    }
}
