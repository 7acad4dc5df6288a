//! The leader's loop: reconciles the queue's leases, several at a time and each by one worker at a time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::task::{self, JoinSet};

use super::{Daemon, reconcile::ReconcileState};
use crate::base::time::later;

/// How long reconciles in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(5);
/// A reconcile that panicked is tried again after this long.
const AFTER_PANIC: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Dispatcher {
    workers: JoinSet<ReconcileState>,
    leases: HashMap<task::Id, String>,
    /// The leases being reconciled; true if one changed meanwhile.
    running: HashMap<String, bool>,
    memories: HashMap<String, ReconcileState>,
    timers: BTreeSet<(Timestamp, String)>,
}

/// Returns at shutdown. Dropping it, as losing the lead does, stops every worker.
pub(super) async fn run(daemon: &Arc<Daemon>) {
    let reconcile = |lease: String, memory| {
        let daemon = daemon.clone();
        async move { daemon.reconcile(&lease, memory).await }
    };
    run_with(daemon, reconcile).await;
}

/// [`run`], with `reconcile` as the work of each worker.
async fn run_with<Work>(daemon: &Daemon, reconcile: impl Fn(String, ReconcileState) -> Work)
where
    Work: Future<Output = ReconcileState> + Send + 'static,
{
    let index = &daemon.cluster.index;
    let (term_began, max_workers) = (Timestamp::now(), daemon.environment().settings.daemon.api_concurrency);
    daemon.queue.set_open(true);
    for (lease, _) in index.leases() {
        daemon.queue.add(&lease);
    }
    let (mut state, mut sync_state) = (Dispatcher::default(), index.sync_state.subscribe());
    loop {
        // "Cannot see" is neither "gone" nor "unhealthy", so nothing is planned from a partial view.
        let can_start = sync_state.borrow_and_update().unsynced.is_empty() && state.workers.len() < max_workers;
        let timer =
            state.timers.first().map(|(time, _)| Timestamp::now().duration_until(*time).try_into().unwrap_or_default());
        tokio::select! {
            () = daemon.shutdown.cancelled() => break,
            _ = sync_state.changed() => {}
            Some(ended) = state.workers.join_next_with_id() => state.finish(daemon, ended),
            () = tokio::time::sleep(timer.unwrap_or_default()), if timer.is_some() => {
                state.timers.pop_first().inspect(|(_, lease)| daemon.queue.add(lease));
            }
            (lease, added) = daemon.queue.next(), if can_start => {
                daemon.metrics.queue_latency.observe(added.elapsed().as_secs_f64());
                state.start(&reconcile, lease, term_began);
            }
        }
    }
    let _ = tokio::time::timeout(DRAIN, state.workers.join_all()).await;
}

impl Dispatcher {
    fn start<Work>(&mut self, reconcile: impl Fn(String, ReconcileState) -> Work, lease: String, term_began: Timestamp)
    where
        Work: Future<Output = ReconcileState> + Send + 'static,
    {
        if let Some(changed) = self.running.get_mut(&lease) {
            *changed = true;
            return;
        }
        let mut memory = self.memories.remove(&lease).unwrap_or_default();
        if let Some(wake) = memory.requeue_at.take() {
            self.timers.remove(&(wake, lease.clone()));
        }
        memory.timeouts_start_at = memory.timeouts_start_at.max(term_began);
        let worker = self.workers.spawn(reconcile(lease.clone(), memory));
        self.leases.insert(worker.id(), lease.clone());
        self.running.insert(lease, false);
    }

    fn finish(&mut self, daemon: &Daemon, ended: Result<(task::Id, ReconcileState), task::JoinError>) {
        let (worker, memory) = ended.unwrap_or_else(|error| {
            tracing::error!(%error, "a reconcile ended abnormally");
            daemon.metrics.reconcile_errors.inc();
            (
                error.id(),
                ReconcileState { requeue_at: Some(later(Timestamp::now(), AFTER_PANIC)), ..ReconcileState::default() },
            )
        });
        let Some(lease) = self.leases.remove(&worker) else { return };
        if self.running.remove(&lease) == Some(true) {
            daemon.queue.add(&lease);
        }
        if !daemon.cluster.index.lease(&lease).is_empty() {
            self.timers.extend(memory.requeue_at.map(|wake| (wake, lease.clone())));
            self.memories.insert(lease, memory);
        }
    }
}

#[cfg(test)]
mod tests;
