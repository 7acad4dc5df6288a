//! Asks Akash's inventory operator for the size of the storage classes that nothing else tells.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    base::errors::LastError,
    capacity::undeliverable,
    cluster::{Cluster, client::ApiPath},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
    },
    observed::storage::ReportedStorage,
};

/// How often the operator is asked, while some class needs it.
const POLL_PERIOD: Duration = Duration::from_secs(30);
/// How often it is checked whether some class does.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
/// How long a report is believed while the operator does not answer.
const MAX_REPORT_AGE: Duration = Duration::from_mins(5);

/// Keeps the operator's latest report in the ledger.
pub(super) struct ReportedStorageController {
    reader: Reader,
    cluster: Cluster,
}

impl ReportedStorageController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), cluster: daemon.cluster.clone() }
    }

    /// Whether some class has no size, or may have its size from the last report.
    async fn is_needed(&self) -> bool {
        let needed = self.reader.compute(|reader, settings| {
            let ledger = reader.index().ledger();
            Ok(ledger.reported_storage().is_some() || !undeliverable::unsized_classes(&ledger, settings).is_empty())
        });
        needed.await.unwrap_or(false)
    }
}

impl Controller for ReportedStorageController {
    const NAME: &'static str = "reported_storage";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        let index = self.reader.index();
        let mut answered_at = Instant::now();
        let mut reported = LastError::default();
        loop {
            sleep(IDLE_PERIOD).await;
            if !self.is_needed().await {
                continue;
            }
            match self.cluster.client.get(&ApiPath::inventory_operator()).await {
                Ok(inventory) => {
                    index.set_reported_storage(inventory.as_ref().map(ReportedStorage::read));
                    answered_at = Instant::now();
                    reported.clear();
                }
                Err(error) => {
                    if reported.is_new(&error) {
                        tracing::warn!(%error, "cannot ask the inventory operator for the size of the storage classes");
                    }
                    if answered_at.elapsed() >= MAX_REPORT_AGE {
                        index.set_reported_storage(None);
                    }
                }
            }
            sleep(POLL_PERIOD).await;
        }
    }
}
