//! The read-only handle on a daemon. It works on any replica, and nothing that it does is stored.

mod blocks;
mod capacity;
pub(crate) mod chain_view;
mod earnings;
mod fleet;
mod identity;
mod kubernetes;
pub(crate) mod logs;
mod lookup;
mod owners;
pub(crate) mod payment;
pub(super) mod preview;
mod top;
mod tuning;
mod usage;

use std::{sync::Arc, time::Duration};

use chain_view::ChainView;
use jiff::Timestamp;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{usage::state::UsageState, write::unavailable};
use crate::{
    base::rejection::Rejection,
    cluster::{Cluster, environment::Environment, index::Index, source::WatchSource},
    lease::LeaseNamespace,
    record::{market::MarketSpec, versioned::Versioned},
    settings::Settings,
};

/// How long a read waits for the first listing of the cluster.
const FIRST_SYNC_DEADLINE: Duration = Duration::from_secs(20);
/// How long a reply waits for the status that follows from a command.
const STATUS_DEADLINE: Duration = Duration::from_secs(2);
/// How many files are read at once. The limits on a file bound what each costs, and this bounds their sum.
pub(super) const MAX_CONCURRENT_INPUTS: usize = 3;

/// Answers questions about leases, capacity and the chain, from the index wherever it can.
#[derive(Clone)]
pub(crate) struct Reader {
    cluster: Cluster,
    chain_view: watch::Receiver<Arc<ChainView>>,
    shutdown: CancellationToken,
    input_permits: Arc<Semaphore>,
    usage: Arc<UsageState>,
}

impl Reader {
    pub(super) fn new(
        cluster: Cluster,
        chain_view: watch::Receiver<Arc<ChainView>>,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            cluster,
            chain_view,
            shutdown,
            input_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_INPUTS)),
            usage: Arc::default(),
        }
    }

    /// The cache of the cluster that the watches keep.
    pub fn index(&self) -> &Index {
        &self.cluster.index
    }

    /// The settings in effect now, with what has been discovered in the cluster.
    pub fn environment(&self) -> Arc<Environment> {
        self.index().environment()
    }

    /// What the chain follower last saw.
    pub fn chain_view(&self) -> Arc<ChainView> {
        self.chain_view.borrow().clone()
    }

    /// Waits until the chain follower has listed the leases, or has failed to.
    pub async fn wait_for_first_listing(&self) {
        let _ = self.chain_view.clone().wait_for(|view| view.is_complete || view.problem.is_some()).await;
    }

    /// The token that is cancelled when the process is asked to stop.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.shutdown
    }

    /// Whether this replica should get traffic. In a short outage it answers from what it last saw.
    pub fn is_ready(&self) -> bool {
        let sync_state = self.index().sync_state.borrow();
        sync_state.has_synced && !sync_state.has_lasting_outage() && !self.shutdown.is_cancelled()
    }

    /// The earliest time from which a timeout may count. `None` while an essential watch is not synced, when nothing may
    /// be judged.
    pub fn timeouts_start_at(&self) -> Option<Timestamp> {
        let sync_state = self.index().sync_state.borrow();
        sync_state.has_essentials().then_some(sync_state.timeouts_start_at)
    }

    /// Waits a short while until the lease's status reflects this `generation` of its record.
    pub async fn wait_for_status(&self, namespace: &LeaseNamespace, generation: i64) {
        let mut changes = self.index().subscribe(namespace);
        let is_behind = || {
            let observed = self.index().lease(namespace);
            observed.readable_record().is_some_and(|record| record.status.observed_generation < generation)
        };
        let caught_up = async { while is_behind() && changes.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(STATUS_DEADLINE, caught_up).await;
    }

    /// Waits until the index has been filled once.
    pub async fn wait_until_synced(&self) -> Result<(), Rejection> {
        let mut sync_state = self.index().sync_state.subscribe();
        if tokio::time::timeout(FIRST_SYNC_DEADLINE, sync_state.wait_for(|state| state.has_synced)).await.is_ok() {
            return Ok(());
        }
        Err(Rejection::Unavailable(sync_state.borrow().refusal(WatchSource::is_essential).to_string()))
    }

    /// Refuses a question about a record whose watch has never been synced. The record would seem not to exist.
    fn require_once_synced(&self, source: WatchSource) -> Result<(), Rejection> {
        let sync_state = self.index().sync_state.borrow();
        if sync_state.was_synced(source) { Ok(()) } else { Err(sync_state.refusal(|broken| broken == source)) }
    }

    /// The `Market` record, or an empty one if none is stored.
    pub fn market(&self) -> Result<Arc<Versioned<MarketSpec>>, Rejection> {
        self.require_once_synced(WatchSource::Markets)?;
        let Some(stored) = self.index().market() else { return Ok(Arc::default()) };
        stored.map_err(|cause| Rejection::Conflict(format!("the Market record is not used, as {cause}")))
    }

    /// Runs `work` off the async threads. It is for work that locks the ledger or takes a while.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Settings) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let reader = self.clone();
        tokio::task::spawn_blocking(move || work(&reader, &reader.environment().settings)).await.map_err(unavailable)?
    }

    /// Runs `work` as [`Self::compute`] does, in its turn among the [`MAX_CONCURRENT_INPUTS`]. It is for work that reads
    /// a file that someone has sent.
    pub async fn compute_on_input<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Settings) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let permit = self.input_permits.clone().acquire_owned().await.map_err(unavailable)?;
        self.compute(move |reader, settings| {
            // The work goes on if its caller hangs up, so it keeps the permit itself.
            let _permit = permit;
            work(reader, settings)
        })
        .await
    }
}
