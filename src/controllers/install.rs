//! Creates the CRDs and the manifests namespace at the start, and again whenever one of them seems to be gone.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::sleep};

use crate::{
    base::errors::LastError,
    cluster::{Cluster, install::InstallError},
    daemon::{
        Daemon,
        supervisor::{Controller, RunsOn},
    },
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Installs what the daemon needs before it starts. It fails only if that takes an administrator.
pub(crate) async fn at_start(cluster: &Cluster) -> Result<(), InstallError> {
    install(cluster, InstallError::needs_an_administrator).await
}

/// Tries until everything is installed, or until an error `is_fatal`.
async fn install(cluster: &Cluster, is_fatal: fn(&InstallError) -> bool) -> Result<(), InstallError> {
    let mut reported = LastError::default();
    while let Err(error) = cluster.install().await {
        if is_fatal(&error) {
            return Err(error);
        }
        if reported.is_new(&error) {
            tracing::warn!(%error, "cannot check the CRDs and the manifests namespace; trying again");
        }
        sleep(RETRY_PAUSE).await;
    }
    Ok(())
}

/// Installs again when a request finds a CRD or the manifests namespace missing.
pub(super) struct InstallController {
    cluster: Cluster,
    reinstall: Arc<Notify>,
}

impl InstallController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { cluster: daemon.cluster.clone(), reinstall: daemon.reinstall.clone() }
    }
}

impl Controller for InstallController {
    const NAME: &'static str = "install";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        loop {
            self.reinstall.notified().await;
            // A running daemon still answers reads, so no error ends it.
            let _ = install(&self.cluster, |_| false).await;
            sleep(RETRY_PAUSE).await;
        }
    }
}
