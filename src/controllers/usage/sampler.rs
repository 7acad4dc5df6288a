//! Asks the metrics API what is in use, and tells the ledger which nodes are too busy for new leases.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    base::{errors::LastError, rejection::Rejection},
    cluster::{Cluster, probes::UsageError},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
        usage::state::LatestUsage,
    },
    usage::{guard::Guard, sample::Sample, schedule::SAMPLES_PER_INTERVAL},
};

/// Publishes a [`LatestUsage`] several times in each interval. It runs on every replica, since each answers for capacity.
pub(in crate::controllers) struct SampleController {
    reader: Reader,
    cluster: Cluster,
}

impl SampleController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), cluster: daemon.cluster.clone() }
    }

    /// Shows `sample` to the guard, and publishes both.
    async fn publish(&self, mut guard: Guard, sample: Sample, problem: Option<String>) -> Result<Guard, Rejection> {
        self.reader
            .compute(move |reader, settings| {
                let at = Timestamp::now();
                let index = reader.index();
                let leases = index.leases();
                let by_leases = sample.leases_by_node(&leases);
                let recent = reader.latest_usage().recent.with(&sample, &leases, at);
                guard.observe(&sample, &by_leases, &index.ledger(), &settings.usage, at);

                let busy_nodes = guard.busy_nodes();
                if busy_nodes != reader.latest_usage().busy_nodes {
                    tracing::info!(?busy_nodes, "the nodes that are too busy for new leases have changed");
                    index.set_busy_nodes(busy_nodes.clone());
                }
                let short_of_memory_at = guard.short_of_memory_at.clone();
                let latest = LatestUsage { at, sample, recent, problem, by_leases, busy_nodes, short_of_memory_at };
                reader.usage().latest.send_replace(Arc::new(latest));
                Ok(guard)
            })
            .await
    }
}

impl Controller for SampleController {
    const NAME: &'static str = "usage::sampler";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        while self.reader.wait_until_synced().await.is_err() {}
        let mut ticks = interval(self.reader.environment().settings.usage.interval / SAMPLES_PER_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut guard = Guard::default();
        let mut reported = LastError::default();
        loop {
            ticks.tick().await;
            let sampled = self.cluster.client.usage().await;
            match &sampled {
                Ok(_) => reported.clear(),
                Err(error) if !reported.is_new(error) => {}
                Err(error @ UsageError::Missing) => tracing::info!(%error, "real use is not measured"),
                Err(error) => tracing::warn!(%error, "real use is not measured"),
            }
            let problem = sampled.as_ref().err().map(ToString::to_string);
            guard = self.publish(guard, sampled.unwrap_or_default(), problem).await.unwrap_or_default();
        }
    }
}
