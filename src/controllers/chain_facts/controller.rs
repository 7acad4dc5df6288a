//! Reads the deployments that are due, and puts what is new in the index.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until},
};

use super::cache::{DeploymentCache, DueReading, POLLS_PER_READING, Reading};
use crate::{
    base::errors::LastError,
    chain::{Chain, ChainError},
    daemon::{
        Daemon,
        event_feed::{EventFeed, EventListener},
        metrics::Metrics,
        reader::{Reader, chain_view::ChainView},
        supervisor::{Controller, RunsOn},
    },
    lease::{Address, DeploymentId, LeaseId, LeaseNamespace},
    market::{
        facts::{Block, ChainLease, OpenLeases},
        funds::ChainClock,
        news::MarketEvent,
    },
    observed::chain::ProviderOnChain,
};

/// The time between two passes.
const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two passes, however many events come.
const MIN_PERIOD: Duration = Duration::from_millis(100);
/// The number of poll intervals that must pass with no failed query before a fault counts as over. A failed query is
/// repeated within two intervals, so a fault that lasts fails again before then.
const POLLS_UNTIL_RECOVERED: u32 = 3;

/// Follows the deployments of this provider's leases, on every replica, since each answers pods.
pub(in crate::controllers) struct ChainFactController {
    reader: Reader,
    chain: Arc<Chain>,
    events: EventFeed,
    metrics: Arc<Metrics>,
}

/// What the controller keeps from one pass to the next.
struct Progress {
    cache: DeploymentCache,
    /// The view from which the followed leases were last worked out.
    followed_view: Arc<ChainView>,
    /// The leases that have changed in the index since then.
    index_changes: broadcast::Receiver<LeaseNamespace>,
    /// The listing that the cache has taken last.
    listing: Arc<OpenLeases>,
    /// When the time between two blocks was last measured.
    measured_at: Option<Instant>,
    failures: Failures,
}

/// The queries that have failed, as far as it takes to log a fault once for each time that it comes.
#[derive(Default)]
struct Failures {
    reported: LastError,
    latest_at: Option<Instant>,
}

impl Failures {
    /// Notes a failure, and gives whether it is worth logging.
    fn note_failure(&mut self, error: &impl ToString, now: Instant) -> bool {
        self.latest_at = Some(now);
        self.reported.is_new(error)
    }

    /// Notes an answer. One query can go on failing among many that succeed, so a fault is over only once there has been
    /// time to ask it again.
    fn note_answer(&mut self, poll: Duration, now: Instant) {
        if self.latest_at.is_some_and(|at| now.duration_since(at) > poll.saturating_mul(POLLS_UNTIL_RECOVERED)) {
            self.reported.clear();
        }
    }
}

impl ChainFactController {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        let events = daemon.chain_events.clone();
        Self { reader: daemon.reader.clone(), chain, events, metrics: daemon.metrics.clone() }
    }

    /// The leases that are open on chain, and those that came from there and still have something in the cluster.
    fn followed_leases(&self, listed: impl Iterator<Item = LeaseId>) -> BTreeSet<LeaseId> {
        let mut ours: BTreeSet<LeaseId> = listed.collect();
        for (_, observed) in self.reader.index().leases() {
            let Some(record) = observed.readable_record().filter(|record| record.status.closed_at.is_none()) else {
                continue;
            };
            let is_from_chain = record.spec.on_chain || observed.chain.is_some();
            if is_from_chain && *record.spec.lease.provider() == self.chain.provider {
                ours.insert(record.spec.lease.clone());
            }
        }
        ours
    }

    /// Brings the followed leases up to date, unless both `view` and the index are as they were the last time.
    fn follow(&self, view: &Arc<ChainView>, progress: &mut Progress) {
        if Arc::ptr_eq(view, &progress.followed_view) && progress.index_changes.is_empty() {
            return;
        }
        progress.followed_view = view.clone();
        // It comes before the index is read, so that no change falls between the two.
        progress.index_changes = self.reader.index().subscribe_to_all();
        for dropped in progress.cache.follow(&self.followed_leases(view.leases.keys().cloned())) {
            self.reader.index().set_chain_facts(&dropped, None);
        }
    }

    async fn pass(&self, progress: &mut Progress) {
        let view = self.reader.chain_view();
        self.follow(&view, progress);
        if !Arc::ptr_eq(&view.listing, &progress.listing) {
            progress.listing = view.listing.clone();
            if !progress.cache.is_empty() {
                let block = self.set_clock(progress).await;
                if let Some(height) = view.listing.height.or(block.map(|block| block.height)) {
                    progress.cache.note_listing(&view.listing, height);
                    self.publish(&mut progress.cache);
                }
            }
        }

        let due = progress.cache.due(view.problem.is_none(), Timestamp::now());
        if !due.is_empty() && progress.cache.clock.is_none() {
            self.set_clock(progress).await;
        }
        let due = self.read_leases(due, progress).await;
        if !due.is_empty() {
            // A notice is among the leases, and does not wait for the other queries.
            self.publish(&mut progress.cache);
        }

        for (id, reading) in due.iter().zip(join_all(due.iter().map(|id| self.read(id))).await) {
            let reading = self.answer_of(reading, progress);
            progress.cache.note_reading(id, reading, Timestamp::now());
        }
        let providers = progress.cache.due_providers(Timestamp::now());
        for (address, record) in providers.iter().zip(join_all(providers.iter().map(|due| self.record(due))).await) {
            let record = self.answer_of(record, progress).flatten();
            progress.cache.note_provider(address, record, Timestamp::now());
        }
        self.publish(&mut progress.cache);
    }

    fn publish(&self, cache: &mut DeploymentCache) {
        for (lease, facts) in cache.take_unpublished(Timestamp::now()) {
            self.reader.index().set_chain_facts(&lease, Some(facts));
        }
    }

    /// Lists the leases of each of `due` that needs it, and gives the deployments whose leases are now known.
    async fn read_leases(&self, due: Vec<DueReading>, progress: &mut Progress) -> Vec<DeploymentId> {
        let (unlisted, listed): (Vec<_>, Vec<_>) = due.into_iter().partition(|due| due.needs_leases);
        let mut known: Vec<DeploymentId> = listed.into_iter().map(|due| due.id).collect();
        let outcomes = join_all(unlisted.iter().map(|due| self.leases(&due.id))).await;
        for (DueReading { id, .. }, outcome) in unlisted.into_iter().zip(outcomes) {
            if let Some((leases, height)) = self.answer_of(outcome, progress) {
                progress.cache.note_leases(&id, leases, height);
                known.push(id);
            } else {
                progress.cache.note_reading(&id, None, Timestamp::now());
            }
        }
        known
    }

    /// The chain's answer, if it gave one. A failure is counted, and logged unless that fault is known.
    fn answer_of<T>(&self, outcome: Result<T, ChainError>, progress: &mut Progress) -> Option<T> {
        let error = match outcome {
            Ok(answer) => {
                progress.failures.note_answer(self.chain.settings.poll, Instant::now());
                return Some(answer);
            }
            Err(error) => error,
        };
        self.metrics.chain_errors.get_or_create(&[("query", "deployment")]).inc();
        let is_news = progress.failures.note_failure(&error, Instant::now());
        if is_news {
            tracing::warn!(%error, "cannot read a deployment; its pods are told what was read before");
        }
        None
    }

    /// Sets the cache's clock by a recent block, and gives that block.
    async fn set_clock(&self, progress: &mut Progress) -> Option<Block> {
        let block = self.chain.recent_block().await.ok()?;
        let mut block_time = progress.cache.clock.map(|clock| clock.block_time);
        let polls = if block_time.is_some() { POLLS_PER_READING } else { 1 };
        if progress.measured_at.is_none_or(|at| at.elapsed() >= self.chain.settings.poll.saturating_mul(polls)) {
            progress.measured_at = Some(Instant::now());
            let measured = self.chain.block_time(block).await;
            block_time = self.answer_of(measured, progress).flatten().or(block_time);
        }
        progress.cache.clock = block_time.map(|block_time| ChainClock { block, block_time });
        Some(block)
    }

    /// A deployment's leases, and the height that they were read at.
    async fn leases(&self, id: &DeploymentId) -> Result<(Vec<ChainLease>, u64), ChainError> {
        let leases = self.chain.all_leases_of(id).await?;
        Ok((leases.items, self.height(leases.height).await?))
    }

    async fn read(&self, id: &DeploymentId) -> Result<Reading, ChainError> {
        let deployment = self.chain.read_deployment(id).await?;
        let height = self.height(deployment.as_ref().and_then(|read| read.height)).await?;
        Ok(Reading { deployment, height })
    }

    /// The height that a reply has `stated`, or else that of a recent block.
    async fn height(&self, stated: Option<u64>) -> Result<u64, ChainError> {
        match stated {
            Some(height) => Ok(height),
            None => Ok(self.chain.recent_block().await?.height),
        }
    }

    async fn record(&self, address: &Address) -> Result<Option<ProviderOnChain>, ChainError> {
        let Some(record) = self.chain.record_of(address).await? else { return Ok(None) };
        Ok(Some(ProviderOnChain {
            height: self.chain.recent_block().await?.height,
            host_uri: record.host_uri,
            attributes: record.attributes.into_iter().map(|attribute| (attribute.key, attribute.value)).collect(),
        }))
    }
}

/// Gives the cache each event until the next pass is due, which is sooner if an event is about a lease.
async fn listen(events: &mut EventListener, cache: &mut DeploymentCache) {
    let start = Instant::now();
    let mut next_pass = start + PERIOD;
    loop {
        tokio::select! {
            () = sleep_until(next_pass) => return,
            event = events.next() => {
                cache.note_event(&event);
                if matches!(event, MarketEvent::ReclamationStarted(_) | MarketEvent::LeaseClosed(_)) {
                    next_pass = start + MIN_PERIOD;
                }
            }
        }
    }
}

impl Controller for ChainFactController {
    const NAME: &'static str = "chain_facts";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        let mut progress = Progress {
            cache: DeploymentCache::new(self.chain.settings.clone()),
            followed_view: Arc::default(),
            index_changes: self.reader.index().subscribe_to_all(),
            listing: Arc::default(),
            measured_at: None,
            failures: Failures::default(),
        };
        // The first listing has every lease, which spares a request for each.
        self.reader.wait_for_first_listing().await;
        let mut events = self.events.listen();
        loop {
            self.pass(&mut progress).await;
            listen(&mut events, &mut progress.cache).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_logged_again_only_if_it_was_over() {
        let poll = Duration::from_secs(30);
        let start = Instant::now();
        let mut failures = Failures::default();
        assert!(failures.note_failure(&"no answer", start));
        failures.note_answer(poll, start + poll);
        assert!(!failures.note_failure(&"no answer", start + poll * 2), "the answer was to another query");
        failures.note_answer(poll, start + poll * 6);
        assert!(failures.note_failure(&"no answer", start + poll * 7));
    }
}
