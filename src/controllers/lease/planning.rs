//! Runs the planner off the async threads, which also serve the watches, the gateway and the metadata service.

use std::{
    panic::resume_unwind,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::state::ReconcileState;
use crate::{
    cluster::{environment::Environment, index::Index},
    lease::LeaseNamespace,
    observed::{lease::Observed, priority::Priority, unsynced::Unsynced},
    plan::{context::PlanContext, planner, result::Plan},
};

/// The most plans for commands that are made at once. Intake shares the blocking threads, and must find some free.
const MAX_COMMAND_PLANS: usize = 3;

/// A plan, with what it was made from.
pub(super) struct Planned {
    pub observed: Arc<Observed>,
    pub environment: Arc<Environment>,
    pub unsynced: Unsynced,
    pub at: Timestamp,
    pub took: Duration,
    pub plan: Plan,
}

/// The threads on which leases are planned.
pub(super) struct Planners {
    index: Arc<Index>,
    for_commands: Semaphore,
    /// One permit, so that repairs and sweeps together take at most one core.
    for_others: Semaphore,
}

impl Planners {
    pub fn new(index: Arc<Index>) -> Self {
        Self { index, for_commands: Semaphore::new(MAX_COMMAND_PLANS), for_others: Semaphore::new(1) }
    }

    /// Plans for the lease as it is when its turn comes. Gives `None` if the runtime is shutting down.
    pub async fn plan(
        &self,
        namespace: &LeaseNamespace,
        priority: Priority,
        state: &mut ReconcileState,
    ) -> Option<Planned> {
        let _turn = if priority == Priority::Command { &self.for_commands } else { &self.for_others }.acquire().await;
        let index = self.index.clone();
        let (unsynced, outage_ends_at) = {
            let sync_state = index.sync_state.borrow();
            (sync_state.for_planner(), sync_state.timeouts_start_at)
        };
        let observed = index.lease(namespace);
        let environment = index.environment();
        let at = Timestamp::now();
        state.note_start(&observed, at);

        let objects_in_place = state.objects_in_place.take().filter(|(then, _)| Arc::ptr_eq(then, &environment));
        let measurement_results = state.measurements.results();
        let ReconcileState { timeouts_start_at, last_active, failures, node_ports_lost, .. } = *state;
        let planning = spawn_blocking(move || {
            let started_at = Instant::now();
            let context = PlanContext {
                timeouts_start_at: timeouts_start_at.max(outage_ends_at),
                last_active,
                is_retry: failures > 0,
                node_ports_lost,
                settings: &environment.settings,
                pull_secret: environment.pull_secret.as_ref(),
                claim_holder: &|key| index.holder(key),
                cluster: &*index,
                now: at,
                measurement_results,
                objects_in_place: objects_in_place.map(|(_, found)| found),
                unsynced,
            };
            let plan = planner::plan(&observed, &context);
            let unsynced = context.unsynced;
            Planned { observed, environment, unsynced, at, took: started_at.elapsed(), plan }
        });
        match planning.await {
            Ok(planned) => Some(planned),
            // The dispatcher reports a worker's panic, and tries its lease again later.
            Err(error) => error.try_into_panic().ok().map(|panic| resume_unwind(panic)),
        }
    }
}
