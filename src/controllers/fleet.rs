//! On the leader, takes each stored release through its waves. It acts only on what is stored.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::{sync::Notify, time::sleep};

use crate::{
    base::{errors::LastError, time::floored},
    client::fleet::locations::Locations,
    cluster::{Cluster, client::KubeError},
    daemon::{
        Daemon,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    fleet::{instructions, location_status::LocationStatus, progress},
    record::{
        fleet::{Location, Release},
        position::Phase,
        versioned::Versioned,
    },
};

const POLL: Duration = Duration::from_secs(1);
/// While it is paused or halted.
const SLOW_POLL: Duration = Duration::from_secs(10);

fn now() -> Timestamp {
    floored(Timestamp::now())
}

/// Drives every release that is stored in this cluster.
pub(super) struct FleetController {
    cluster: Cluster,
    store: Arc<Store>,
    locations: Arc<Locations>,
}

impl FleetController {
    pub fn new(daemon: &Daemon, locations: Arc<Locations>) -> Self {
        Self { cluster: daemon.cluster.clone(), store: daemon.store.clone(), locations }
    }
}

impl Controller for FleetController {
    const NAME: &'static str = "fleet";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        lead(&self.cluster, &self.store.releases_changed, &self.locations).await;
    }
}

async fn lead(cluster: &Cluster, releases_changed: &Notify, locations: &Locations) {
    let (mut timeouts_start_at, mut reported) = (now(), LastError::default());
    loop {
        tokio::select! {
            () = releases_changed.notified() => {}
            outcome = drive_all(cluster, locations, timeouts_start_at) => match outcome {
                Ok(()) => {
                    reported.clear();
                    locations.hang_up();
                    releases_changed.notified().await;
                }
                // A command was stored first.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    if reported.is_new(&error) {
                        tracing::warn!(%error, "cannot read or store the fleet's releases; trying again");
                    }
                    sleep(POLL).await;
                    timeouts_start_at = now();
                }
            },
        }
    }
}

async fn drive_all(cluster: &Cluster, locations: &Locations, timeouts_start_at: Timestamp) -> Result<(), KubeError> {
    let mut drivers = Vec::new();
    for stored in cluster.releases().await? {
        match stored {
            Ok(stored) => drivers.push(drive(cluster, locations, stored, timeouts_start_at)),
            Err(cause) => tracing::warn!(cause = cause.to_string(), "a release is not driven"),
        }
    }
    try_join_all(drivers).await?;
    Ok(())
}

async fn drive(
    cluster: &Cluster,
    locations: &Locations,
    stored: Versioned<Release>,
    timeouts_start_at: Timestamp,
) -> Result<(), KubeError> {
    let Versioned { mut resource_version, spec: mut release } = stored;
    while !release.position.phase.is_over() {
        let asked_at = now();
        let visits: Vec<_> =
            release.touched().map(|(name, location)| visit(locations, &release, name, location)).collect();
        let next =
            progress::advanced(&release, &join_all(visits).await.into_iter().collect(), asked_at, timeouts_start_at);
        let has_moved = (next.position.phase, next.position.step) != (release.position.phase, release.position.step);
        if next != release {
            resource_version = cluster.store_release(&next, &resource_version).await?;
            release = next;
        }
        if has_moved {
            let (wave, share) = release.stage().map(|stage| (stage.wave + 1, stage.share)).unzip();
            tracing::info!(
                release = release.name,
                state = release.state(),
                wave,
                share,
                reason = release.position.reason,
                "fleet"
            );
        } else {
            let is_resting = matches!(release.position.phase, Phase::Paused | Phase::Halted);
            let left = release.due().and_then(|due| Timestamp::now().duration_until(due).try_into().ok());
            sleep(if is_resting { SLOW_POLL } else { left.unwrap_or(POLL).min(POLL) }).await;
        }
    }
    Ok(())
}

async fn visit(locations: &Locations, release: &Release, name: &str, location: &Location) -> (String, LocationStatus) {
    let status = locations.look(release, location).await;
    match instructions::next(release, name, location, &status) {
        Some(instruction) => (name.into(), locations.tell(release, location, instruction).await),
        None => (name.into(), status),
    }
}
