//! On the leader, takes each stored release through its waves. It acts only on what is stored.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    base::{errors::LastError, time::floored},
    client::fleet::locations::Sites,
    cluster::client::Error,
    daemon::Daemon,
    fleet::{instructions, location_status::Sight, progress},
    record::{
        fleet::{Release, Site},
        position::Phase,
        versioned::Stored,
    },
};

const POLL: Duration = Duration::from_secs(1);
/// While it is paused or halted.
const SLOW_POLL: Duration = Duration::from_secs(10);

fn now() -> Timestamp {
    floored(Timestamp::now())
}

pub(crate) async fn run(daemon: Arc<Daemon>, sites: Arc<Sites>) {
    loop {
        daemon.next_term().await.run_until_cancelled(lead(&daemon, &sites)).await;
    }
}

async fn lead(daemon: &Daemon, sites: &Sites) {
    let (mut sighted, mut reported) = (now(), LastError::default());
    loop {
        tokio::select! {
            () = daemon.releases_changed.notified() => {}
            outcome = drive_all(daemon, sites, sighted) => match outcome {
                Ok(()) => {
                    reported.clear();
                    sites.hang_up();
                    daemon.releases_changed.notified().await;
                }
                // A command was stored first.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    if reported.is_new(&error) {
                        tracing::warn!(%error, "cannot read or store the fleet's releases; trying again");
                    }
                    sleep(POLL).await;
                    sighted = now();
                }
            },
        }
    }
}

async fn drive_all(daemon: &Daemon, sites: &Sites, sighted: Timestamp) -> Result<(), Error> {
    let kept = daemon.cluster.releases().await?;
    let readable = kept
        .into_iter()
        .filter_map(|kept| kept.inspect_err(|cause| tracing::warn!(cause, "a release is not driven")).ok());
    try_join_all(readable.map(|stored| drive(daemon, sites, stored, sighted))).await.map(drop)
}

async fn drive(daemon: &Daemon, sites: &Sites, stored: Stored<Release>, sighted: Timestamp) -> Result<(), Error> {
    let Stored { mut resource_version, spec: mut release } = stored;
    while !release.position.phase.is_over() {
        let asked_at = now();
        let visits: Vec<_> = release.touched().map(|(name, site)| visit(sites, &release, name, site)).collect();
        let next = progress::advanced(&release, &join_all(visits).await.into_iter().collect(), asked_at, sighted);
        let has_moved = (next.position.phase, next.position.step) != (release.position.phase, release.position.step);
        if next != release {
            resource_version = daemon.cluster.store_release(&next, &resource_version).await?;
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

async fn visit(sites: &Sites, release: &Release, name: &str, site: &Site) -> (String, Sight) {
    let sight = sites.look(release, site).await;
    match instructions::next(release, name, site, &sight) {
        Some(order) => (name.into(), sites.tell(release, site, order).await),
        None => (name.into(), sight),
    }
}
