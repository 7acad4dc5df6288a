//! The Prometheus metrics that the daemon keeps between scrapes. No label names a lease, so their number does not grow
//! with the leases.

use std::{fmt::Display, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::cluster::client::RequestCounts;

type Labels<const N: usize> = [(&'static str, &'static str); N];
/// Gauges with labels, which a scrape makes anew.
pub(super) type GaugeFamily = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// The counters and histograms that controllers update, and the gauges that a scrape sets.
pub(crate) struct Metrics {
    pub(super) registry: Registry,
    pub reconciles: Histogram,
    pub reconcile_errors: Counter,
    pub queue_latency: Histogram,
    pub operations: Family<Labels<2>, Histogram>,
    failed_writes: Family<Labels<1>, Counter>,
    /// The chain follower's queries that failed, by query.
    pub chain_errors: Family<Labels<1>, Counter>,
    /// 1 while the chain's events come.
    pub chain_subscribed: Gauge,
    /// When each certificate that the gateway serves ends, in Unix seconds.
    pub certificate_expiry: Family<Labels<1>, Gauge>,
    /// 1 for each job of the provider's upkeep whose latest attempt has failed.
    pub upkeep_failing: Family<Labels<1>, Gauge>,
    pub(super) queue_depth: Gauge,
    pub(super) leases: Family<Labels<1>, Gauge>,
    pub(super) leader: Gauge,
    pub(super) broken_watches: Gauge,
}

/// A histogram of durations from 1 ms to about a minute.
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
            failed_writes: Family::default(),
            chain_errors: Family::default(),
            chain_subscribed: Gauge::default(),
            certificate_expiry: Family::default(),
            upkeep_failing: Family::default(),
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
        registry.register("failed_writes", "Commands that could not be stored", all.failed_writes.clone());
        registry.register("chain_errors", "Queries of the chain follower that failed", all.chain_errors.clone());
        registry.register("chain_subscribed", "1 while the chain's events come", all.chain_subscribed.clone());
        registry.register_with_unit(
            "gateway_certificate_expiry_timestamp",
            "When each certificate that the gateway serves ends; 0 if it has none of that kind",
            Unit::Seconds,
            all.certificate_expiry.clone(),
        );
        registry.register("upkeep_failing", "1 for each job of upkeep that has failed", all.upkeep_failing.clone());
        registry.register("leases", "Leases by state", all.leases.clone());
        registry.register("leader", "1 on the replica that writes", all.leader.clone());
        registry.register("broken_watches", "Watches that are listing or failing", all.broken_watches.clone());
        // An alert on a counter's increase misses the first failure unless the counter starts at zero.
        for reason in ["refused", "invalid", "unavailable"] {
            drop(all.failed_writes.get_or_create(&[("reason", reason)]));
        }
        for query in ["list", "lease", "deployment"] {
            drop(all.chain_errors.get_or_create(&[("query", query)]));
        }
        for job in ["burn", "record", "certificate", "acme"] {
            drop(all.upkeep_failing.get_or_create(&[("task", job)]));
        }
        for kind in ["chain", "public"] {
            drop(all.certificate_expiry.get_or_create(&[("certificate", kind)]));
        }
        all
    }

    /// Counts and logs a command that could not be stored, through no fault of its own.
    pub(super) fn note_failed_write(&self, reason: &'static str, cause: &impl Display) {
        self.failed_writes.get_or_create(&[("reason", reason)]).inc();
        tracing::warn!(reason, %cause, "a command could not be stored");
    }
}
