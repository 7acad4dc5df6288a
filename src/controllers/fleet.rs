//! On the leader, takes each stored release through its waves. It acts only on what is stored.
//!
//! The decisions are made in [`crate::fleet`]. This file asks the locations, instructs them, and stores the result.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    base::{errors::LastError, time::floor_to_second},
    client::fleet::locations::LocationConnections,
    cluster::{Cluster, client::KubeError},
    daemon::{
        Daemon,
        store::Store,
        supervisor::{Controller, RunsOn},
    },
    fleet::{
        instructions,
        location_status::{LocationStatus, LocationStatuses},
        progress,
    },
    record::{
        fleet::{Location, Release},
        position::Phase,
        versioned::Versioned,
    },
};

/// How often the locations of a release are asked how they are.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often they are asked while the release is paused or halted.
const STOPPED_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Drives every release that is stored in this cluster.
pub(super) struct FleetController {
    cluster: Cluster,
    store: Arc<Store>,
    locations: Arc<LocationConnections>,
}

impl FleetController {
    pub fn new(daemon: &Daemon, locations: Arc<LocationConnections>) -> Self {
        Self { cluster: daemon.fenced_cluster.clone(), store: daemon.store.clone(), locations }
    }

    /// Reads the releases, and drives them side by side until all are over.
    ///
    /// `watching_since` is since when this daemon has driven them without a break.
    async fn drive_all(&self, watching_since: Timestamp) -> Result<(), KubeError> {
        let mut drivers = Vec::new();
        for stored in self.cluster.releases().await? {
            match stored {
                Ok(stored) => drivers.push(self.drive(stored, watching_since)),
                Err(cause) => tracing::warn!(cause = cause.to_string(), "a release is not driven"),
            }
        }
        try_join_all(drivers).await?;
        Ok(())
    }

    /// Drives one release until it is over.
    async fn drive(&self, stored: Versioned<Release>, watching_since: Timestamp) -> Result<(), KubeError> {
        let Versioned { mut resource_version, spec: mut release } = stored;
        while !release.position.phase.is_over() {
            let asked_at = now();
            let statuses = self.sync_locations(&release).await;
            let next = progress::advanced(&release, &statuses, asked_at, watching_since);
            let has_moved =
                next.position.phase != release.position.phase || next.position.step != release.position.step;
            if next != release {
                resource_version = self.cluster.store_release(&next, &resource_version).await?;
                release = next;
            }
            if has_moved {
                log_progress(&release);
            } else {
                sleep(time_to_next_poll(&release)).await;
            }
        }
        Ok(())
    }

    /// Syncs all the locations that the release has reached, at the same time.
    async fn sync_locations(&self, release: &Release) -> LocationStatuses {
        let mut syncs = Vec::new();
        for (name, location) in release.touched_locations() {
            syncs.push(async move { (name.clone(), self.sync_location(release, name, location).await) });
        }
        join_all(syncs).await.into_iter().collect()
    }

    /// Asks a location how it is, tells it what it lacks, and gives its status after that.
    async fn sync_location(&self, release: &Release, name: &str, location: &Location) -> LocationStatus {
        let status = self.locations.status_of(release, location).await;
        match instructions::next(release, name, location, &status) {
            Some(instruction) => self.locations.instruct(release, location, instruction).await,
            None => status,
        }
    }
}

impl Controller for FleetController {
    const NAME: &'static str = "fleet";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let releases_changed = &self.store.releases_changed;
        let mut watching_since = now();
        let mut last_error = LastError::default();
        loop {
            tokio::select! {
                // A command has changed a release, so all of them are read again.
                () = releases_changed.notified() => {}
                outcome = self.drive_all(watching_since) => match outcome {
                    Ok(()) => {
                        last_error.clear();
                        self.locations.disconnect_all();
                        releases_changed.notified().await;
                    }
                    // A command was stored first.
                    Err(error) if error.code() == Some(409) => {}
                    Err(error) => {
                        if last_error.is_new(&error) {
                            tracing::warn!(%error, "cannot read or store the fleet's releases; trying again");
                        }
                        sleep(POLL_INTERVAL).await;
                        watching_since = now();
                    }
                },
            }
        }
    }
}

/// The current time, in the whole seconds that a record stores.
fn now() -> Timestamp {
    floor_to_second(Timestamp::now())
}

fn log_progress(release: &Release) {
    let stage = release.stage();
    tracing::info!(
        release = release.name,
        state = release.state(),
        wave = stage.map(|stage| stage.wave + 1),
        share = stage.map(|stage| stage.share),
        reason = release.position.reason,
        "fleet"
    );
}

/// The poll interval, cut short if the current stage ends before it.
fn time_to_next_poll(release: &Release) -> Duration {
    if matches!(release.position.phase, Phase::Paused | Phase::Halted) {
        return STOPPED_POLL_INTERVAL;
    }
    let until_due = release.stage_ends_at().and_then(|due| Timestamp::now().duration_until(due).try_into().ok());
    until_due.unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL)
}
