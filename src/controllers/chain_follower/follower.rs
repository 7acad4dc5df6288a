//! Keeps the daemon's view of the chain, and on the leader closes each lease that the chain shows has ended.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use futures::{StreamExt, stream};

use super::watchlist::{Running, Watchlist};
use crate::{
    base::request_id::new_request_id,
    chain::Chain,
    daemon::{Daemon, chain_view::ChainView},
    intake::request::{LeaseCommand, LeaseRequest},
    lease::LeaseId,
    market::facts::ChainLease,
    observed::lease::Observed,
    record::tenancy::DesiredState,
};

const PARALLEL_QUESTIONS: usize = 8;

struct Follower {
    daemon: Arc<Daemon>,
    chain: Arc<Chain>,
    watchlist: Watchlist,
}

/// Runs until shutdown.
pub(crate) async fn run(daemon: Arc<Daemon>, chain: Arc<Chain>) {
    let (shutdown, period) = (daemon.shutdown.clone(), chain.settings.poll);
    let mut follower = Follower { daemon, chain, watchlist: Watchlist::default() };
    let follow = async {
        let mut rounds = tokio::time::interval(period);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while follower.daemon.wait_until_synced().await.is_err() {}
        loop {
            rounds.tick().await;
            follower.round().await;
        }
    };
    shutdown.run_until_cancelled(follow).await;
}

/// A namespace that another provider daemon made is not ours to remove.
fn is_ours_and_open(observed: &Observed) -> bool {
    match &observed.record {
        Some(record) => record.as_ref().is_ok_and(|record| record.spec.state != DesiredState::Closed),
        None => observed.namespace().is_some_and(|(_, live)| live.ours && !live.deleting),
    }
}

impl Follower {
    async fn round(&mut self) {
        let (old, listing) = (self.daemon.chain_view(), self.chain.open_leases().await);
        let mut view = match &listing {
            Ok(open) => ChainView { leases: open.clone(), is_listed: true, ..ChainView::default() },
            Err(error) => ChainView { problem: Some(error.to_string()), ..(*old).clone() },
        };
        if let Some(problem) = view.problem.as_ref().filter(|_| view.problem != old.problem) {
            tracing::warn!(problem, "cannot list this provider's leases");
        }
        view.kept.clear();
        if self.daemon.is_leader() {
            view.kept = self.close_ended(&listing.unwrap_or_default()).await;
        }
        for (id, why) in view.kept.iter().filter(|(id, _)| !old.kept.contains_key(id)) {
            tracing::warn!(%id, "the lease has ended on chain and is kept for now, as {why}");
        }
        self.daemon.set_chain_view(view);
    }

    /// Gives those that have ended and were not closed, with the reason.
    async fn close_ended(&mut self, open: &BTreeMap<LeaseId, ChainLease>) -> BTreeMap<LeaseId, String> {
        let leases = self.daemon.cluster.index.leases();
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
        let mut answers = stream::iter(self.watchlist.due(running.collect(), Instant::now()))
            .map(ask)
            .buffer_unordered(PARALLEL_QUESTIONS);
        let deadline = tokio::time::Instant::now() + chain.settings.poll.max(std::time::Duration::from_secs(10));
        // Those that a slow node leaves unasked come first in the next round.
        while let Ok(Some((answer, id))) = tokio::time::timeout_at(deadline, answers.next()).await {
            self.watchlist.note(&id, matches!(answer, Ok(None)), Instant::now());
            if let Some(lease) = answer.ok().flatten().filter(ChainLease::has_ended)
                && let Err(why) = self.close(&id, &lease.state).await
            {
                kept.insert(id, why);
            }
        }
        kept
    }

    async fn close(&mut self, lease: &LeaseId, state: &str) -> Result<(), String> {
        if self.chain.settings.maintenance {
            return Err("chain-maintenance is on; it is removed once that is turned off".into());
        } else if !self.watchlist.may_remove(self.chain.settings.max_removals, Instant::now()) {
            return Err("chain-max-removals has been reached for this minute; it is removed in a later one".into());
        }
        let command = LeaseCommand::Close { reason: format!("the chain shows it as {state}") };
        self.daemon
            .submit(LeaseRequest { id: new_request_id(), lease: lease.clone(), command })
            .await
            .map(drop)
            .map_err(|refusal| refusal.to_string())
    }
}
