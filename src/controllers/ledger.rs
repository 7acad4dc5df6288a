//! Keeps the capacity ledger up to date on a replica that no one asks about capacity.

use std::time::Duration;

use crate::daemon::{
    Daemon,
    reader::Reader,
    supervisor::{Controller, RunsOn},
};

const PERIOD: Duration = Duration::from_secs(2);

/// Reads the ledger now and then. The index queues changes for the ledger's next reader, and would otherwise keep them all.
pub(super) struct LedgerController {
    reader: Reader,
}

impl LedgerController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone() }
    }
}

impl Controller for LedgerController {
    const NAME: &'static str = "ledger";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let update = self.reader.compute(|reader, _| {
                drop(reader.index().ledger());
                Ok(())
            });
            let _ = update.await;
        }
    }
}
