//! Who leads, and a term's start and end.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Daemon, dispatch, steward};
use crate::{
    base::errors::LastError,
    cluster::{
        client::KubeError,
        election::{Contact, Election},
    },
};

const FOLLOWER_POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
const RESIGN_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) enum Leader {
    Unknown,
    /// With a token that is cancelled when the term ends.
    Us(CancellationToken),
    Other(Contact),
}

/// Follows and leads in turn, until shutdown.
pub(super) async fn run(daemon: &Arc<Daemon>, identity: String, contact: Contact) {
    let duration = daemon.environment().settings.daemon.leader_lease;
    let mut election = Election::new(&daemon.cluster, identity, contact, duration);
    while let Some(won) = daemon.shutdown.run_until_cancelled(follow(daemon, &mut election, duration)).await {
        let term = CancellationToken::new();
        tokio::select! {
            () = hold(daemon, &mut election, won, duration) => tracing::warn!("no longer the leader"),
            () = lead(daemon, term.clone()) => {}
        }
        term.cancel();
        daemon.queue.set_open(false);
        daemon.leader.send_replace(Leader::Unknown);
    }
    if !matches!(timeout(RESIGN_DEADLINE, election.resign()).await, Ok(Ok(()))) {
        tracing::warn!("could not hand over the lead; another replica takes it when it lapses");
    }
}

fn note_error(daemon: &Daemon, error: &KubeError) {
    // The Lease lives in the manifests namespace.
    if error.code() == Some(404) {
        daemon.missing.notify_one();
    }
}

/// Returns when we hold the Lease, with a time from before the request that won it.
async fn follow(daemon: &Daemon, election: &mut Election, duration: Duration) -> Instant {
    let (mut sync_state, mut reported) = (daemon.cluster.index.sync_state.subscribe(), LastError::default());
    loop {
        // A replica that cannot see the cluster would lead and do nothing.
        let _ = sync_state.wait_for(|sync_state| sync_state.unsynced.is_empty()).await;
        let asked = Instant::now();
        match timeout(duration / 2, election.campaign()).await {
            Ok(Ok(true)) => return asked,
            Ok(Ok(false)) => drop(daemon.leader.send_replace(election.rival().map_or(Leader::Unknown, Leader::Other))),
            Ok(Err(error)) => {
                note_error(daemon, &error);
                if reported.is_new(&error) {
                    tracing::warn!(%error, "cannot take part in the election");
                }
            }
            Err(_) => {}
        }
        sleep(FOLLOWER_POLL.min(duration / 8)).await;
    }
}

/// Renews the Lease. Returns when it is lost, or shortly before a rival may take it.
async fn hold(daemon: &Daemon, election: &mut Election, mut renewed: Instant, duration: Duration) {
    loop {
        sleep_until(renewed + duration / 5).await;
        let renewal = async {
            loop {
                let asked = Instant::now();
                match election.campaign().await {
                    Ok(held) => return held.then_some(asked),
                    Err(error) => note_error(daemon, &error),
                }
                sleep(RETRY).await;
            }
        };
        let Ok(Some(asked)) = timeout_at(renewed + duration * 9 / 10, renewal).await else { return };
        renewed = asked;
    }
}

async fn lead(daemon: &Arc<Daemon>, term: CancellationToken) {
    while let Err(error) = daemon.cluster.refresh_records().await {
        tracing::warn!(%error, "cannot read the records to start leading");
        if daemon.shutdown.run_until_cancelled(sleep(FOLLOWER_POLL)).await.is_none() {
            return;
        }
    }
    tracing::info!("leading");
    daemon.leader.send_replace(Leader::Us(term));
    tokio::select! { () = dispatch::run(daemon) => {}, () = steward::run(daemon) => {} }
}

#[cfg(test)]
mod tests;
