//! Says in the log when the Go provider comes back beside the daemon, and when it has gone again.

use std::time::Duration;

use tokio::time::sleep;

use crate::daemon::{
    Daemon,
    reader::Reader,
    supervisor::{Controller, RunsOn},
};

const PERIOD: Duration = Duration::from_secs(1);

/// Follows the Go provider's pods in the index.
pub(super) struct GoProviderController {
    reader: Reader,
}

impl GoProviderController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone() }
    }
}

impl Controller for GoProviderController {
    const NAME: &'static str = "go_provider";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let mut logged = None;
        loop {
            let warning = self.reader.environment().settings.go_pods.warning();
            if warning != logged {
                if let Some(warning) = &warning {
                    tracing::warn!("{warning}");
                } else {
                    tracing::info!("the Go provider has stopped");
                }
                logged = warning;
            }
            sleep(PERIOD).await;
        }
    }
}
