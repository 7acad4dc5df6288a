//! Prometheus metrics. No label names a lease, so their number does not grow with the leases.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::{Daemon, leadership::Leader};
use crate::{cluster::client::RequestCounts, plan::report::State};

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
    pub(super) fn scrape(&self) -> String {
        let (metrics, index) = (&self.metrics, &self.cluster.index);
        let set = |gauge: &Gauge, count: usize| gauge.set(count.try_into().unwrap_or(i64::MAX));
        let states: Vec<State> = index.leases().iter().filter_map(|(_, observed)| State::observed(observed)).collect();
        for state in State::ALL {
            set(
                &metrics.leases.get_or_create(&[("state", state.as_str())]),
                states.iter().filter(|found| **found == state).count(),
            );
        }
        set(&metrics.queue_depth, self.queue.len());
        set(&metrics.leader, matches!(*self.leader.borrow(), Leader::Us(_)).into());
        set(&metrics.broken_watches, index.sight.borrow().blind.len());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &metrics.registry);
        text
    }
}
