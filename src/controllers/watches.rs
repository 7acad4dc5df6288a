//! Runs the watches that fill the index.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::{
    cluster::{Cluster, watch},
    daemon::{
        Daemon,
        supervisor::{Controller, RunsOn},
    },
};

/// Keeps one watch for each kind open.
pub(super) struct WatchController {
    cluster: Cluster,
    reinstall: Arc<Notify>,
}

impl WatchController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { cluster: daemon.cluster.clone(), reinstall: daemon.reinstall.clone() }
    }
}

impl Controller for WatchController {
    const NAME: &'static str = "watches";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;
    // The reconciles that finish during a shutdown still read the index.
    const STOPS_AT_SHUTDOWN: bool = false;

    async fn run(&self) {
        watch::run(self.cluster.clone(), self.reinstall.clone()).await;
    }
}
