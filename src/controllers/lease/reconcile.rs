//! One look at one lease: plan, execute, and record how it went.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    measure::Measurer,
    planning::{Planned, Planners},
    state::{ReconcileState, Retry},
    status::StatusWriter,
};
use crate::{
    base::time::add_duration,
    cluster::{Cluster, client::KubeError, executor::Attempt},
    daemon::{Daemon, metrics::Metrics},
    lease::LeaseNamespace,
    net::backoff::Backoff,
    observed::{lease::Observed, priority::Priority, redaction::Redactor},
    plan::{context::PlanContext, operation::Action},
    status::{
        execution::ExecutionResult,
        health,
        summary::{self, LeaseState},
    },
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_mins(1) };
/// After this many failures a remembered node port is given up. A deleted Service's node port is freed a moment after
/// the Service is gone, so one refusal proves nothing.
const NODE_PORT_ATTEMPTS: u32 = 6;
/// After this many failures a verdict is stored without Events, which can be broken while all else works.
const EVENT_ATTEMPTS: u32 = 4;
/// A plan that takes longer than this and writes nothing is followed by a pause before the lease is planned again. All
/// the changes that arrive during the pause are then handled by one plan.
const LONG_PLAN: Duration = Duration::from_millis(10);
/// How many times as long as such a plan the rest is, so that one lease's pods can take at most a fifth of a core.
const REST_PER_LONG_PLAN: u32 = 4;

/// Why a reconcile failed. The API server may quote what it was sent, so the text has the lease's secrets blotted out.
#[derive(Debug, thiserror::Error)]
enum ReconcileError {
    /// One of the plan's operations failed.
    #[error("{0}")]
    Operation(String),
    /// The status, or the Events that go with it, could not be read or written.
    #[error("{0}")]
    Status(String),
}

/// The work of the lease controller's workers.
pub(super) struct Reconciler {
    cluster: Cluster,
    /// The same cluster, for repairs and sweeps, which may use only half of the requests in flight.
    background: Cluster,
    planners: Planners,
    metrics: Arc<Metrics>,
    measurer: Measurer,
}

impl Reconciler {
    pub fn new(daemon: &Daemon) -> Self {
        let cluster = daemon.fenced_cluster.clone();
        let background_slots = daemon.reader.environment().settings.daemon.api_concurrency.div_ceil(2);
        Self {
            background: cluster.through(cluster.client.with_share_of_slots(background_slots)),
            planners: Planners::new(cluster.index.clone()),
            cluster,
            metrics: daemon.metrics.clone(),
            measurer: Measurer::new(daemon),
        }
    }

    /// Takes the lease in `namespace` as far towards its record as it can go now, and gives its state for the next time.
    #[tracing::instrument(skip_all, fields(lease = namespace.as_str()))]
    pub async fn reconcile(
        &self,
        namespace: &LeaseNamespace,
        priority: Priority,
        mut state: ReconcileState,
    ) -> ReconcileState {
        let Some(planned) = self.planners.plan(namespace, priority, &mut state).await else { return state };
        let Planned { observed, environment, plan, .. } = &planned;
        let started_at = Instant::now();
        state.last_active = state.last_active.max(plan.progressed_at);
        state.objects_in_place = plan.objects_in_place.clone().map(|found| (environment.clone(), found));
        state.awaits_watch = plan.awaits_watch().then(|| planned.unsynced.clone().into());
        state.was_held_up = plan.is_held_up;
        self.measurer.start(&mut state.measurements, namespace, &plan.measurements);
        if let Some(Retry { not_before, .. }) = state.retry
            && planned.at < not_before
            && !plan.is_urgent()
        {
            return ReconcileState { requeue_at: Some(not_before), ..state };
        }
        report_orphan(observed, &mut state);

        let cluster = if priority == Priority::Command { &self.cluster } else { &self.background };
        let result = self.carry_out(cluster, namespace, &planned, &mut state).await;
        self.metrics.reconciles.observe((planned.took + started_at.elapsed()).as_secs_f64());
        if planned.took > LONG_PLAN && !state.has_written {
            sleep(planned.took * REST_PER_LONG_PLAN).await;
        }
        let Err(error) = result else { return ReconcileState { failures: 0, retry: None, ..state } };
        let pause = BACKOFF.pause(state.failures);
        tracing::warn!(cause = error.to_string(), retry_in = ?pause, "could not reconcile");
        self.metrics.reconcile_errors.inc();
        let not_before = add_duration(Timestamp::now(), pause);
        let generation = observed.readable_record().map_or(0, |record| record.generation);
        ReconcileState {
            requeue_at: Some(not_before),
            retry: Some(Retry { not_before, generation }),
            failures: state.failures + 1,
            ..state
        }
    }

    /// Executes `plan`, and writes the status that results.
    async fn carry_out(
        &self,
        cluster: &Cluster,
        namespace: &LeaseNamespace,
        Planned { observed, environment, plan, at, .. }: &Planned,
        state: &mut ReconcileState,
    ) -> Result<(), ReconcileError> {
        let context = &PlanContext {
            node_ports_lost: state.node_ports_lost,
            ..PlanContext::at(*at, &environment.settings, None, &|_| None)
        };
        state.requeue_at = plan.requeue_at.into_iter().chain(health::changes_at(observed, *at)).min();
        let attempts = cluster.execute(namespace, &plan.graph).await;
        state.has_written = !attempts.is_empty();
        let ExecutionResult { mut outcome, rejection, is_node_port_taken, saw_outage } =
            self.sum_up(&attempts, observed);
        if is_node_port_taken {
            state.node_ports_lost = state.failures >= NODE_PORT_ATTEMPTS;
        }
        if saw_outage {
            state.timeouts_start_at = Timestamp::now();
        }
        let operation_error = outcome.error.clone();

        if let Some(record) = observed.readable_record()
            && !plan.skips_status_write
        {
            let writer = StatusWriter { cluster, needs_events: state.failures < EVENT_ATTEMPTS };
            let redact = |error: KubeError| ReconcileError::Status(Redactor::of(observed).clean(&error.to_string()));
            // A refused object fails the revision only while that awaits its verdict.
            let awaits_verdict = plan.graph.actions().any(|action| matches!(action, Action::MarkRevision { .. }));
            let refusal = if awaits_verdict { rejection.as_ref() } else { None };
            if let Some(fault) = plan.fault.as_ref().or(refusal) {
                outcome.failure = writer.failure_details(namespace, fault, observed).await.map_err(redact)?;
                // The revision only seemed to have failed: a pod may be pulling its image.
                if outcome.failure.is_none() {
                    state.last_active = Some(context.now);
                    state.requeue_at = Some(context.now);
                }
            }
            writer.write(record, plan, context, outcome).await.map_err(redact)?;
            // The status that was just written no longer has the lost node ports.
            if context.node_ports_lost {
                state.node_ports_lost = false;
            }
        }
        operation_error.map_or(Ok(()), |cause| Err(ReconcileError::Operation(cause)))
    }

    /// Counts the attempts in the metrics, and says what their results mean for the lease.
    fn sum_up(&self, attempts: &[Attempt<'_>], observed: &Observed) -> ExecutionResult {
        let mut result = ExecutionResult::default();
        for Attempt { action, took, error } in attempts {
            let labels = [("action", action.verb()), ("kind", action.subject().0)];
            self.metrics.operations.get_or_create(&labels).observe(took.as_secs_f64());
            if let Some(error) = error {
                result.note_failure(action, error.class(), &error.to_string(), observed);
            } else {
                tracing::debug!(%action, ?took);
                result.note_success(action);
            }
        }
        result
    }
}

/// Warns, once, of a lease that is left alone because it has no readable record.
fn report_orphan(observed: &Observed, state: &mut ReconcileState) {
    let is_orphan = matches!(LeaseState::observed(observed), Some(LeaseState::Unrecorded | LeaseState::Unreadable));
    if is_orphan && !state.reported_orphan {
        tracing::warn!("{}", summary::message(observed));
    }
    state.reported_orphan = is_orphan;
}
