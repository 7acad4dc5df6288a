//! Takes part in the leader election: wins the Kubernetes Lease, renews it, and gives it up.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Daemon, leadership::Leader};
use crate::{
    base::errors::LastError,
    cluster::{
        client::KubeError,
        election::{Contact, Election},
        sync_state::SyncState,
    },
};

const FOLLOWER_POLL: Duration = Duration::from_secs(1);
const RENEWAL_RETRY: Duration = Duration::from_millis(250);
const RESIGN_DEADLINE: Duration = Duration::from_secs(2);

/// Why a replica stops leading.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EndOfTerm {
    /// It could not renew the Lease.
    Lost,
    /// An essential watch is broken. It still holds the Lease, and another replica may do better.
    CannotSeeCluster,
}

/// This replica in the election.
pub(super) struct Candidate<'a> {
    daemon: &'a Daemon,
    election: Election,
    /// How long a term lasts unless it is renewed.
    term_length: Duration,
}

impl<'a> Candidate<'a> {
    pub fn new(daemon: &'a Daemon, identity: String, contact: Contact) -> Self {
        let term_length = daemon.reader.environment().settings.daemon.leader_lease_duration;
        Self { daemon, election: Election::new(&daemon.cluster, identity, contact, term_length), term_length }
    }

    /// Follows the leader until this replica holds the Lease. Gives a time from before the request that won it.
    pub async fn win(&mut self) -> Instant {
        let mut sync_state = self.daemon.cluster.index.sync_state.subscribe();
        let mut reported = LastError::default();
        loop {
            // A replica that cannot see the cluster would lead and do nothing.
            let _ = sync_state.wait_for(SyncState::has_essentials).await;
            let asked_at = Instant::now();
            match timeout(self.term_length / 2, self.election.campaign()).await {
                Ok(Ok(true)) => return asked_at,
                Ok(Ok(false)) => {
                    self.daemon.leadership.set(self.election.rival().map_or(Leader::Unknown, Leader::Other));
                }
                Ok(Err(error)) => {
                    self.note_error(&error);
                    if reported.is_new(&error) {
                        tracing::warn!(%error, "cannot take part in the election");
                    }
                }
                Err(_timed_out) => {}
            }
            sleep(FOLLOWER_POLL.min(self.term_length / 8)).await;
        }
    }

    /// Keeps renewing the Lease, and keeps the fence open for as long as the term lasts. It returns when the Lease is
    /// lost, shortly before another replica may take it, or when this one cannot do a leader's work.
    pub async fn hold(&mut self, mut renewed_at: Instant) -> EndOfTerm {
        loop {
            let deadline = renewed_at + self.term_length * 9 / 10;
            self.daemon.leadership.fence.open_until(deadline);
            sleep_until(renewed_at + self.term_length / 5).await;
            if self.daemon.cluster.index.sync_state.borrow().has_lasting_outage() {
                return EndOfTerm::CannotSeeCluster;
            }
            let Ok(Some(asked_at)) = timeout_at(deadline, self.renew()).await else { return EndOfTerm::Lost };
            renewed_at = asked_at;
        }
    }

    /// Asks until the API server answers. Gives the time of the request that renewed the Lease, or `None` if it is lost.
    async fn renew(&mut self) -> Option<Instant> {
        loop {
            let asked_at = Instant::now();
            match self.election.campaign().await {
                Ok(is_held) => return is_held.then_some(asked_at),
                Err(error) => self.note_error(&error),
            }
            sleep(RENEWAL_RETRY).await;
        }
    }

    /// Frees the Lease if this replica holds it, so that another need not wait for the term to lapse.
    pub async fn resign(&mut self) {
        if !matches!(timeout(RESIGN_DEADLINE, self.election.resign()).await, Ok(Ok(()))) {
            tracing::warn!("could not hand over the lead; another replica takes it when it lapses");
        }
    }

    fn note_error(&self, error: &KubeError) {
        // The Lease lives in the manifests namespace, so that namespace is gone.
        if error.code() == Some(404) {
            self.daemon.reinstall.notify_one();
        }
    }
}
