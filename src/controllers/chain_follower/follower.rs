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

use super::watchlist::{LookupAnswer, RunningLease, Watchlist};
use crate::{
    base::{rejection::Rejection, request_id::new_request_id},
    chain::Chain,
    daemon::{
        Daemon,
        event_feed::EventFeed,
        leadership::Leadership,
        metrics::Metrics,
        reader::{Reader, chain_view::ChainView},
        supervisor::{Controller, RunsOn},
        writer::Writer,
    },
    intake::request::{LeaseCommand, LeaseRequest},
    lease::{LeaseId, LeaseNamespace},
    market::news::MarketEvent,
    observed::lease::Observed,
    record::{audit::Actor, tenancy::DesiredState},
};

const MAX_PARALLEL_LOOKUPS: usize = 8;
/// How long a round may ask about single leases, unless the poll interval is longer.
const MIN_LOOKUP_TIME: Duration = Duration::from_secs(10);
/// How often a lease that an event is about is asked for, while the REST API does not show the change.
const MAX_LOOKUPS_PER_EVENT: u32 = 3;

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

/// A change of one of our leases that an event has announced.
struct Announced {
    is_end: bool,
    lookups: u32,
}

/// Polls the chain for this provider's leases, and looks at once at each that an event is about.
pub(in crate::controllers) struct ChainFollower {
    reader: Reader,
    writer: Writer,
    leadership: Leadership,
    chain_view: watch::Sender<Arc<ChainView>>,
    chain: Arc<Chain>,
    events: EventFeed,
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
            events: daemon.chain_events.clone(),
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
        let mut events = self.events.listen();
        let mut announced = BTreeMap::new();
        loop {
            tokio::select! {
                _ = rounds.tick() => self.round(&mut watchlist).await,
                event = events.next() => {
                    if self.note_event(event, &mut announced) {
                        self.follow_up(&mut watchlist, &mut announced).await;
                    }
                }
            }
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
        let mut view = match self.chain.open_leases().await {
            Ok(open) => {
                ChainView { leases: open.ours.clone(), listing: open.into(), is_complete: true, ..ChainView::default() }
            }
            Err(error) => {
                self.metrics.chain_errors.get_or_create(&[("query", "list")]).inc();
                ChainView { problem: Some(error.to_string()), kept: BTreeMap::new(), ..(*old).clone() }
            }
        };
        if view.problem != old.problem
            && let Some(problem) = &view.problem
        {
            tracing::warn!(problem, "cannot list this provider's leases");
        }
        if self.leadership.is_leader() {
            let due = watchlist.due(self.running_leases(&view), view.problem.is_none(), Instant::now());
            self.look_up(due, watchlist, &mut view).await;
            view.is_complete |= watchlist.has_every_answer();
        }
        self.publish(view);
    }

    /// Keeps an event that is about one of our leases. Gives whether it is time to look the announced ones up.
    fn note_event(&self, event: MarketEvent, announced: &mut BTreeMap<LeaseId, Announced>) -> bool {
        let (id, is_end) = match event {
            MarketEvent::LeaseCreated(id) => (id, false),
            MarketEvent::LeaseClosed(id) => (id, true),
            MarketEvent::Block(_) => return !announced.is_empty(),
            _ => return false,
        };
        let is_ours = *id.provider() == self.chain.provider;
        if is_ours {
            announced.insert(id, Announced { is_end, lookups: 0 });
        }
        // If the REST API has been behind on an earlier event, all wait for the next block.
        is_ours && announced.values().all(|change| change.lookups == 0)
    }

    /// Looks up the leases that events have announced, and forgets each once the view shows its change.
    async fn follow_up(&self, watchlist: &mut Watchlist, announced: &mut BTreeMap<LeaseId, Announced>) {
        let mut view = (*self.reader.chain_view()).clone();
        self.look_up(announced.keys().cloned().collect(), watchlist, &mut view).await;
        announced.retain(|id, change| {
            change.lookups += 1;
            view.leases.contains_key(id) == change.is_end && change.lookups < MAX_LOOKUPS_PER_EVENT
        });
        self.publish(view);
    }

    fn publish(&self, view: ChainView) {
        let old = self.reader.chain_view();
        for (id, why) in view.kept.iter().filter(|(id, _)| !old.kept.contains_key(id)) {
            tracing::warn!(%id, "the lease has ended on chain and is kept for now, as {why}");
        }
        self.chain_view.send_replace(Arc::new(view));
    }

    /// Asks about each of the `due` leases, and writes the answers into `view`. The leader closes those that have ended.
    async fn look_up(&self, due: Vec<LeaseId>, watchlist: &mut Watchlist, view: &mut ChainView) {
        let look_up = |id: LeaseId| async move { (self.chain.lease(&id).await, id) };
        let mut answers = stream::iter(due).map(look_up).buffer_unordered(MAX_PARALLEL_LOOKUPS);
        // Those that a slow node leaves unasked come first in the next round.
        let deadline = time::Instant::now() + self.chain.settings.poll.max(MIN_LOOKUP_TIME);
        let mut failures = Vec::new();
        while let Ok(Some((answer, id))) = time::timeout_at(deadline, answers.next()).await {
            let answer = match answer {
                Ok(Some(lease)) if lease.has_ended() => {
                    view.leases.remove(&id);
                    if let Err(error) = self.close(watchlist, &id, &lease.state).await {
                        view.kept.insert(id.clone(), error.to_string());
                    }
                    LookupAnswer::Ended
                }
                Ok(Some(lease)) => {
                    view.leases.insert(id.clone(), lease);
                    LookupAnswer::Open
                }
                Ok(None) => LookupAnswer::Absent,
                Err(error) => {
                    self.metrics.chain_errors.get_or_create(&[("query", "lease")]).inc();
                    failures.push((id.clone(), error));
                    LookupAnswer::Failed
                }
            };
            watchlist.note_asked(&id, answer, Instant::now());
        }
        // One line a round, as a node that is down fails for every lease.
        if let Some((id, error)) = failures.first() {
            tracing::warn!(%id, %error, leases = failures.len(), "cannot ask the chain whether a lease has ended");
        }
    }

    /// This provider's leases that are not closed in the cluster. Without a listing, it adds those that have no manifest
    /// yet: the ones that were listed before, and the ones that our bids have won.
    fn running_leases(&self, view: &ChainView) -> Vec<RunningLease> {
        let mut came_from_chain = BTreeMap::new();
        if view.problem.is_some() {
            let market = self.reader.market().unwrap_or_default();
            let won = market.spec.bids.iter().filter(|(_, placed)| placed.won_at.is_some());
            let won = won.map(|(order, _)| order.with_provider(self.chain.provider.clone()));
            came_from_chain.extend(won.chain(view.leases.keys().cloned()).map(|id| (id, true)));
        }
        for (_, observed) in self.reader.index().leases() {
            if is_ours_and_open(&observed)
                && let Some(id) = observed.id()
                && *id.provider() == self.chain.provider
            {
                *came_from_chain.entry(id).or_default() |=
                    observed.readable_record().is_some_and(|record| record.spec.on_chain);
            }
        }
        let is_listed = |id: &LeaseId| view.problem.is_none() && view.leases.contains_key(id);
        let running = came_from_chain.into_iter();
        running.map(|(id, came_from_chain)| RunningLease { is_listed: is_listed(&id), id, came_from_chain }).collect()
    }

    /// Closes a lease that the chain shows in this `state`, unless the operator's safeguards hold it back. Nothing is
    /// done on a replica that does not lead, or if the cluster has nothing to close.
    async fn close(&self, watchlist: &mut Watchlist, lease: &LeaseId, state: &str) -> Result<(), RemovalError> {
        if !self.leadership.is_leader() || !is_ours_and_open(&self.reader.index().lease(&LeaseNamespace::of(lease))) {
            return Ok(());
        }
        if self.chain.settings.maintenance {
            return Err(RemovalError::Maintenance);
        }
        if !watchlist.admit_removal(self.chain.settings.max_removals, Instant::now()) {
            return Err(RemovalError::TooManyRemovals);
        }
        let command = LeaseCommand::Close { reason: format!("the chain shows it as {state}"), is_unpaid: true };
        let by = Actor::chain().into();
        self.writer.submit(LeaseRequest { id: new_request_id(), lease: lease.clone(), command, by }).await?;
        Ok(())
    }
}
