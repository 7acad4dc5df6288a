//! Keeps the daemon's view of the chain, and on the leader closes each lease that the chain shows has ended.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use futures::{StreamExt, stream};
use tokio::sync::watch;

use super::watchlist::{Running, Watchlist};
use crate::{
    base::request_id::new_request_id,
    chain::Chain,
    daemon::{
        Daemon,
        leadership::Leadership,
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

const PARALLEL_QUESTIONS: usize = 8;

/// Polls the chain for this provider's leases.
pub(in crate::controllers) struct ChainFollower {
    reader: Reader,
    writer: Writer,
    leadership: Leadership,
    chain_view: watch::Sender<Arc<ChainView>>,
    chain: Arc<Chain>,
}

impl ChainFollower {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        Self {
            reader: daemon.reader.clone(),
            writer: daemon.writer.clone(),
            leadership: daemon.leadership.clone(),
            chain_view: daemon.chain_view.clone(),
            chain,
        }
    }
}

impl Controller for ChainFollower {
    const NAME: &'static str = "chain follower";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        let mut watchlist = Watchlist::default();
        let mut rounds = tokio::time::interval(self.chain.settings.poll);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while self.reader.wait_until_synced().await.is_err() {}
        loop {
            rounds.tick().await;
            self.round(&mut watchlist).await;
        }
    }
}

/// A namespace that another provider daemon made is not ours to remove.
fn is_ours_and_open(observed: &Observed) -> bool {
    match &observed.record {
        Some(record) => record.as_ref().is_ok_and(|record| record.spec.state != DesiredState::Closed),
        None => observed.namespace().is_some_and(|(_, live)| live.ours && !live.deleting),
    }
}

impl ChainFollower {
    async fn round(&self, watchlist: &mut Watchlist) {
        let (old, listing) = (self.reader.chain_view(), self.chain.open_leases().await);
        let mut view = match &listing {
            Ok(open) => ChainView { leases: open.clone(), is_listed: true, ..ChainView::default() },
            Err(error) => ChainView { problem: Some(error.to_string()), ..(*old).clone() },
        };
        if let Some(problem) = view.problem.as_ref().filter(|_| view.problem != old.problem) {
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

    /// Gives those that have ended and were not closed, with the reason.
    async fn close_ended(
        &self,
        watchlist: &mut Watchlist,
        open: &BTreeMap<LeaseId, ChainLease>,
    ) -> BTreeMap<LeaseId, String> {
        let leases = self.reader.index().leases();
        let running = leases.iter().filter(|(_, observed)| is_ours_and_open(observed)).filter_map(|(_, observed)| {
            let id = observed.id().filter(|id| *id.provider() == self.chain.provider)?;
            let came_from_chain = observed.readable_record().is_some_and(|record| record.spec.on_chain);
            Some(Running { is_listed: open.contains_key(&id), id, came_from_chain })
        });
        let (chain, mut kept) = (self.chain.clone(), BTreeMap::new());
        let ask = |id: LeaseId| {
            let chain = chain.clone();
            async move { (chain.lease(&id).await, id) }
        };
        let mut answers = stream::iter(watchlist.due(running.collect(), Instant::now()))
            .map(ask)
            .buffer_unordered(PARALLEL_QUESTIONS);
        let deadline = tokio::time::Instant::now() + chain.settings.poll.max(std::time::Duration::from_secs(10));
        // Those that a slow node leaves unasked come first in the next round.
        while let Ok(Some((answer, id))) = tokio::time::timeout_at(deadline, answers.next()).await {
            watchlist.note(&id, matches!(answer, Ok(None)), Instant::now());
            if let Some(lease) = answer.ok().flatten().filter(ChainLease::has_ended)
                && let Err(why) = self.close(watchlist, &id, &lease.state).await
            {
                kept.insert(id, why);
            }
        }
        kept
    }

    async fn close(&self, watchlist: &mut Watchlist, lease: &LeaseId, state: &str) -> Result<(), String> {
        if self.chain.settings.maintenance {
            return Err("chain-maintenance is on; it is removed once that is turned off".into());
        } else if !watchlist.may_remove(self.chain.settings.max_removals, Instant::now()) {
            return Err("chain-max-removals has been reached for this minute; it is removed in a later one".into());
        }
        let command = LeaseCommand::Close { reason: format!("the chain shows it as {state}") };
        self.writer
            .submit(LeaseRequest { id: new_request_id(), lease: lease.clone(), command })
            .await
            .map(drop)
            .map_err(|refusal| refusal.to_string())
    }
}
