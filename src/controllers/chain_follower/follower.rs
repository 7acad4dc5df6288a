//! Keeps the daemon's view of the chain, and on the leader closes each lease that the chain shows has ended.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::{
    sync::watch,
    time::{self, MissedTickBehavior},
};

use super::watchlist::{RunningLease, Watchlist};
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    chain::Chain,
    daemon::{
        Daemon,
        leadership::Leadership,
        metrics::Metrics,
        reader::{Reader, chain_view::ChainView},
        supervisor::{Controller, RunsOn},
        writer::Writer,
    },
    intake::request::{LeaseCommand, LeaseRequest},
    lease::LeaseId,
    market::facts::ChainLease,
    observed::lease::Observed,
    record::tenancy::DesiredState,
};

const MAX_PARALLEL_LOOKUPS: usize = 8;
/// How long a round may ask about single leases, unless the poll interval is longer.
const MIN_LOOKUP_TIME: Duration = Duration::from_secs(10);

/// Why a lease that has ended on chain is not closed here yet.
#[derive(Debug, thiserror::Error)]
enum RemovalError {
    #[error("chain-maintenance is on; it is removed once that is turned off")]
    Maintenance,
    #[error("chain-max-removals has been reached for this minute; it is removed in a later one")]
    TooManyRemovals,
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

/// Polls the chain for this provider's leases.
pub(in crate::controllers) struct ChainFollower {
    reader: Reader,
    writer: Writer,
    leadership: Leadership,
    chain_view: watch::Sender<Arc<ChainView>>,
    chain: Arc<Chain>,
    metrics: Arc<Metrics>,
}

impl ChainFollower {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        Self {
            reader: daemon.reader.clone(),
            writer: daemon.writer.clone(),
            leadership: daemon.leadership.clone(),
            chain_view: daemon.chain_view.clone(),
            chain,
            metrics: daemon.metrics.clone(),
        }
    }
}

impl Controller for ChainFollower {
    const NAME: &'static str = "chain_follower";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        let mut watchlist = Watchlist::default();
        let mut rounds = time::interval(self.chain.settings.poll);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.reader.wait_until_synced().await.is_err() {}
        loop {
            rounds.tick().await;
            self.round(&mut watchlist).await;
        }
    }
}

/// Whether a lease is ours and not closed yet. A namespace that another provider daemon made is not ours to remove.
fn is_ours_and_open(observed: &Observed) -> bool {
    match &observed.record {
        Some(record) => record.as_ref().is_ok_and(|record| record.spec.state != DesiredState::Closed),
        None => observed.namespace().is_some_and(|(_, live)| live.is_ours && !live.deleting),
    }
}

impl ChainFollower {
    /// Lists the open leases, closes those that have ended if this replica leads, and publishes the new view.
    async fn round(&self, watchlist: &mut Watchlist) {
        let old = self.reader.chain_view();
        let listing = self.chain.open_leases().await;
        let mut view = match &listing {
            Ok(open) => ChainView { leases: open.clone(), is_listed: true, ..ChainView::default() },
            Err(error) => ChainView { problem: Some(error.to_string()), ..(*old).clone() },
        };
        if listing.is_err() {
            self.metrics.chain_errors.get_or_create(&[("query", "list")]).inc();
        }
        if view.problem != old.problem
            && let Some(problem) = &view.problem
        {
            tracing::warn!(problem, "cannot list this provider's leases");
        }
        view.kept.clear();
        if self.leadership.is_leader() {
            view.kept = self.close_ended(watchlist, &listing.unwrap_or_default()).await;
        }
        for (id, why) in view.kept.iter().filter(|(id, _)| !old.kept.contains_key(id)) {
            tracing::warn!(%id, "the lease has ended on chain and is kept for now, as {why}");
        }
        self.chain_view.send_replace(Arc::new(view));
    }

    /// Asks about each running lease that is not among the `open` ones, and closes it if it has ended. Gives the leases
    /// that have ended and were not closed, each with the reason.
    async fn close_ended(
        &self,
        watchlist: &mut Watchlist,
        open: &BTreeMap<LeaseId, ChainLease>,
    ) -> BTreeMap<LeaseId, String> {
        let due = watchlist.due(self.running_leases(open), Instant::now());
        let look_up = |id: LeaseId| async move { (self.chain.lease(&id).await, id) };
        let mut answers = stream::iter(due).map(look_up).buffer_unordered(MAX_PARALLEL_LOOKUPS);
        // Those that a slow node leaves unasked come first in the next round.
        let deadline = time::Instant::now() + self.chain.settings.poll.max(MIN_LOOKUP_TIME);
        let mut kept = BTreeMap::new();
        let mut failures = Vec::new();
        while let Ok(Some((answer, id))) = time::timeout_at(deadline, answers.next()).await {
            watchlist.note_asked(&id, matches!(answer, Ok(None)), Instant::now());
            match answer {
                Ok(Some(lease)) if lease.has_ended() => {
                    if let Err(error) = self.close(watchlist, &id, &lease.state).await {
                        kept.insert(id, error.to_string());
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    self.metrics.chain_errors.get_or_create(&[("query", "lease")]).inc();
                    failures.push((id, error));
                }
            }
        }
        // One line a round, as a node that is down fails for every lease.
        if let Some((id, error)) = failures.first() {
            tracing::warn!(%id, %error, leases = failures.len(), "cannot ask the chain whether a lease has ended");
        }
        kept
    }

    /// This provider's leases that are not closed in the cluster.
    fn running_leases(&self, open: &BTreeMap<LeaseId, ChainLease>) -> Vec<RunningLease> {
        let mut running = Vec::new();
        for (_, observed) in self.reader.index().leases() {
            if is_ours_and_open(&observed)
                && let Some(id) = observed.id()
                && *id.provider() == self.chain.provider
            {
                let came_from_chain = observed.readable_record().is_some_and(|record| record.spec.on_chain);
                running.push(RunningLease { is_listed: open.contains_key(&id), id, came_from_chain });
            }
        }
        running
    }

    /// Closes a lease that the chain shows in this `state`, unless the operator's safeguards hold it back.
    async fn close(&self, watchlist: &mut Watchlist, lease: &LeaseId, state: &str) -> Result<(), RemovalError> {
        if self.chain.settings.maintenance {
            return Err(RemovalError::Maintenance);
        }
        if !watchlist.admit_removal(self.chain.settings.max_removals, Instant::now()) {
            return Err(RemovalError::TooManyRemovals);
        }
        let command = LeaseCommand::Close { reason: format!("the chain shows it as {state}") };
        self.writer.submit(LeaseRequest { id: new_request_id(), lease: lease.clone(), command }).await?;
        Ok(())
    }
}
