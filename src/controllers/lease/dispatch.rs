//! Hands the queue's leases to workers: several leases at a time, and each to one worker at a time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::task::{self, JoinSet};

use super::state::ReconcileState;
use crate::{
    base::time::add_duration,
    daemon::{Daemon, metrics::Metrics, queue::Queue, reader::Reader},
    lease::LeaseNamespace,
};

/// How long reconciles in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(5);
/// A reconcile that panicked is tried again after this long.
const AFTER_PANIC: Duration = Duration::from_mins(1);

/// The loop that starts reconciles.
pub(super) struct Dispatcher {
    reader: Reader,
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
}

/// The reconciles of one term as the leader. A lease is named by its namespace.
#[derive(Default)]
struct Workers {
    tasks: JoinSet<ReconcileState>,
    /// The lease that each task is reconciling.
    leases: HashMap<task::Id, LeaseNamespace>,
    /// The leases that are being reconciled, each with whether it has changed meanwhile.
    running: HashMap<LeaseNamespace, bool>,
    /// The state of each lease that is not being reconciled.
    states: HashMap<LeaseNamespace, ReconcileState>,
    /// The leases that have asked to be queued again, soonest first.
    timers: BTreeSet<(Timestamp, LeaseNamespace)>,
}

impl Dispatcher {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), queue: daemon.queue.clone(), metrics: daemon.metrics.clone() }
    }

    /// Queues every lease, and then calls `reconcile` for each that comes off the queue, until shutdown.
    /// Dropping the future, as losing the lead does, stops every worker.
    pub async fn run<Work>(&self, reconcile: impl Fn(LeaseNamespace, ReconcileState) -> Work)
    where
        Work: Future<Output = ReconcileState> + Send + 'static,
    {
        let term_began = Timestamp::now();
        let max_workers = self.reader.environment().settings.daemon.api_concurrency;
        self.queue.set_open(true);
        for (lease, _) in self.reader.index().leases() {
            self.queue.add(&lease);
        }
        let mut workers = Workers::default();
        let mut sync_state = self.reader.index().sync_state.subscribe();
        loop {
            // "Cannot see" is neither "gone" nor "unhealthy", so nothing is planned from a partial view.
            let is_synced = sync_state.borrow_and_update().unsynced.is_empty();
            let can_start = is_synced && workers.tasks.len() < max_workers;
            let until_timer = workers.time_until_next_timer();
            tokio::select! {
                () = self.reader.shutdown().cancelled() => break,
                _ = sync_state.changed() => {}
                Some(ended) = workers.tasks.join_next_with_id() => self.finish(&mut workers, ended),
                () = tokio::time::sleep(until_timer.unwrap_or_default()), if until_timer.is_some() => {
                    if let Some((_, lease)) = workers.timers.pop_first() {
                        self.queue.add(&lease);
                    }
                }
                (lease, added_at) = self.queue.next(), if can_start => {
                    self.metrics.queue_latency.observe(added_at.elapsed().as_secs_f64());
                    workers.start(&reconcile, lease, term_began);
                }
            }
        }
        let _ = tokio::time::timeout(DRAIN, workers.tasks.join_all()).await;
    }

    /// Keeps the state that a worker has returned, and queues its lease again if that changed meanwhile.
    fn finish(&self, workers: &mut Workers, ended: Result<(task::Id, ReconcileState), task::JoinError>) {
        let (task, state) = match ended {
            Ok(finished) => finished,
            Err(error) => {
                tracing::error!(%error, "a reconcile ended abnormally");
                self.metrics.reconcile_errors.inc();
                let requeue_at = Some(add_duration(Timestamp::now(), AFTER_PANIC));
                (error.id(), ReconcileState { requeue_at, ..ReconcileState::default() })
            }
        };
        let Some(lease) = workers.leases.remove(&task) else { return };
        let has_changed = workers.running.remove(&lease).unwrap_or_default();
        if has_changed {
            self.queue.add(&lease);
        }
        if self.reader.index().lease(&lease).is_empty() {
            return;
        }
        if let Some(requeue_at) = state.requeue_at {
            workers.timers.insert((requeue_at, lease.clone()));
        }
        workers.states.insert(lease, state);
    }
}

impl Workers {
    fn time_until_next_timer(&self) -> Option<Duration> {
        let (time, _) = self.timers.first()?;
        Some(Timestamp::now().duration_until(*time).try_into().unwrap_or_default())
    }

    /// Starts a worker for `lease`. If it has one, notes that it needs another look afterwards.
    fn start<Work>(
        &mut self,
        reconcile: impl Fn(LeaseNamespace, ReconcileState) -> Work,
        lease: LeaseNamespace,
        term_began: Timestamp,
    ) where
        Work: Future<Output = ReconcileState> + Send + 'static,
    {
        if let Some(has_changed) = self.running.get_mut(&lease) {
            *has_changed = true;
            return;
        }
        let mut state = self.states.remove(&lease).unwrap_or_default();
        if let Some(requeue_at) = state.requeue_at.take() {
            self.timers.remove(&(requeue_at, lease.clone()));
        }
        state.timeouts_start_at = state.timeouts_start_at.max(term_began);
        let task = self.tasks.spawn(reconcile(lease.clone(), state));
        self.leases.insert(task.id(), lease.clone());
        self.running.insert(lease, false);
    }
}

#[cfg(test)]
mod tests;
