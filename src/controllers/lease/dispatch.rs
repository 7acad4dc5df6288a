//! Hands the queue's leases to workers: several leases at a time, and each to one worker at a time.
//!
//! Commands come first, and some workers are kept for them. A sweep gets only a few workers, and its writes are spread
//! out, so that a change for all leases neither holds up a command nor floods the API server.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    task::{self, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::state::ReconcileState;
use crate::{
    base::time::add_duration,
    daemon::{
        Daemon,
        metrics::Metrics,
        queue::{Queue, Queued},
        reader::Reader,
    },
    lease::LeaseNamespace,
    observed::priority::Priority,
};

/// How long reconciles in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(5);
/// A reconcile that panicked is tried again after this long.
const AFTER_PANIC: Duration = Duration::from_mins(1);
/// The most reconciles that a sweep runs at once.
const MAX_SWEEP_WORKERS: usize = 4;
/// The pause for each lease that a sweep has written to, which makes 40 leases a second.
const SWEEP_PAUSE: Duration = Duration::from_millis(25);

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
    /// The lease that each task is reconciling, and at which priority.
    leases: HashMap<task::Id, (LeaseNamespace, Priority)>,
    /// The leases that are being reconciled, each with the priority of what has changed meanwhile.
    running: HashMap<LeaseNamespace, Option<Priority>>,
    /// The end of the sweep's pause, while it has one.
    sweep_resumes_at: Option<Instant>,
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
    pub async fn run<Work>(&self, reconcile: impl Fn(LeaseNamespace, Priority, ReconcileState) -> Work)
    where
        Work: Future<Output = ReconcileState> + Send + 'static,
    {
        let term_began = Timestamp::now();
        let max_workers = self.reader.environment().settings.daemon.api_concurrency;
        self.queue.set_open(true);
        for (lease, observed) in self.reader.index().leases() {
            let priority =
                if Priority::of(&observed) == Priority::Command { Priority::Command } else { Priority::Sweep };
            self.queue.add(&lease, priority);
        }
        let mut workers = Workers::default();
        let mut sync_state = self.reader.index().sync_state.subscribe();
        loop {
            // "Cannot see" is neither "gone" nor "unhealthy", so nothing is planned without the essential watches.
            let can_plan = sync_state.borrow().has_essentials();
            let lowest = if can_plan { workers.lowest_priority_to_start(max_workers) } else { None };
            let until_timer = workers.time_until_next_timer();
            let sweep_resumes_at = workers.sweep_resumes_at;
            tokio::select! {
                () = self.reader.shutdown().cancelled() => break,
                _ = sync_state.changed() => self.wake_those_awaiting_a_watch(&workers),
                Some(ended) = workers.tasks.join_next_with_id() => self.finish(&mut workers, ended),
                () = sleep(until_timer.unwrap_or_default()), if until_timer.is_some() => {
                    if let Some((_, lease)) = workers.timers.pop_first() {
                        self.queue_again(&lease);
                    }
                }
                () = sleep_until(sweep_resumes_at.unwrap_or_else(Instant::now)), if sweep_resumes_at.is_some() => {
                    workers.sweep_resumes_at = None;
                }
                queued = self.queue.next(lowest.unwrap_or(Priority::Command)), if lowest.is_some() => {
                    self.metrics.queue_latency.observe(queued.added_at.elapsed().as_secs_f64());
                    workers.start(&reconcile, queued, term_began);
                }
            }
        }
        let _ = tokio::time::timeout(DRAIN, workers.tasks.join_all()).await;
    }

    fn queue_again(&self, lease: &LeaseNamespace) {
        self.queue.add(lease, Priority::of(&self.reader.index().lease(lease)));
    }

    /// Queues the leases that wait for a watch, if the watches are no longer as their plans found them.
    fn wake_those_awaiting_a_watch(&self, workers: &Workers) {
        let unsynced = self.reader.index().sync_state.borrow().for_planner();
        for (lease, state) in &workers.states {
            if state.is_due_with(&unsynced) {
                self.queue_again(lease);
            }
        }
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
        let Some((lease, priority)) = workers.leases.remove(&task) else { return };
        if priority == Priority::Sweep && state.has_written {
            workers.sweep_resumes_at = Some(workers.sweep_resumes_at.unwrap_or_else(Instant::now) + SWEEP_PAUSE);
        }
        if let Some(priority) = workers.running.remove(&lease).flatten() {
            self.queue.add(&lease, priority);
        }
        if state.is_due_with(&self.reader.index().sync_state.borrow().for_planner()) {
            self.queue.add(&lease, Priority::Repair);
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

    /// The least urgent priority for which a worker is free, if any is.
    fn lowest_priority_to_start(&self, max_workers: usize) -> Option<Priority> {
        let running = self.tasks.len();
        let sweeping = self.leases.values().filter(|(_, priority)| *priority == Priority::Sweep).count();
        if running >= max_workers {
            None
        } else if running >= max_workers - max_workers / 4 {
            Some(Priority::Command)
        } else if sweeping >= MAX_SWEEP_WORKERS || self.sweep_resumes_at.is_some() {
            Some(Priority::Repair)
        } else {
            Some(Priority::Sweep)
        }
    }

    /// Starts a worker for a lease. If it has one, notes that it needs another look afterwards.
    fn start<Work>(
        &mut self,
        reconcile: impl Fn(LeaseNamespace, Priority, ReconcileState) -> Work,
        Queued { namespace: lease, priority, .. }: Queued,
        term_began: Timestamp,
    ) where
        Work: Future<Output = ReconcileState> + Send + 'static,
    {
        if let Some(changed) = self.running.get_mut(&lease) {
            *changed = Some(changed.map_or(priority, |earlier| earlier.min(priority)));
            return;
        }
        let mut state = self.states.remove(&lease).unwrap_or_default();
        if let Some(requeue_at) = state.requeue_at.take() {
            self.timers.remove(&(requeue_at, lease.clone()));
        }
        state.timeouts_start_at = state.timeouts_start_at.max(term_began);
        let task = self.tasks.spawn(reconcile(lease.clone(), priority, state));
        self.leases.insert(task.id(), (lease.clone(), priority));
        self.running.insert(lease, None);
    }
}

#[cfg(test)]
mod tests;
