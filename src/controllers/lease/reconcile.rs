//! One look at one lease: plan, execute, and record how it went.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    measure::Measurer,
    state::{ReconcileState, Retry},
    status::StatusWriter,
};
use crate::{
    base::time::add_duration,
    cluster::{Cluster, client::KubeError, executor::Attempt},
    daemon::{Daemon, metrics::Metrics},
    lease::LeaseNamespace,
    net::backoff::Backoff,
    observed::{lease::Observed, redaction::Redactor},
    plan::{context::PlanContext, operation::Action, planner, result::Plan},
    status::{
        execution::ExecutionResult,
        summary::{self, LeaseState},
    },
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_mins(1) };
/// After this many failures a remembered node port is given up. A deleted Service's node port is freed a moment after
/// the Service is gone, so one refusal proves nothing.
const NODE_PORT_ATTEMPTS: u32 = 6;
/// After this many failures a verdict is stored without Events, which can be broken while all else works.
const EVENT_ATTEMPTS: u32 = 4;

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
    metrics: Arc<Metrics>,
    measurer: Measurer,
}

impl Reconciler {
    pub fn new(daemon: &Daemon) -> Self {
        Self { cluster: daemon.cluster.clone(), metrics: daemon.metrics.clone(), measurer: Measurer::new(daemon) }
    }

    /// Takes the lease in `namespace` as far towards its record as it can go now, and gives its state for the next time.
    #[tracing::instrument(skip_all, fields(lease = namespace.as_str()))]
    pub async fn reconcile(&self, namespace: &LeaseNamespace, mut state: ReconcileState) -> ReconcileState {
        let index = &self.cluster.index;
        let observed = index.lease(namespace);
        let generation = observed.readable_record().map_or(0, |record| record.generation);
        if state.retry.is_some_and(|retry| retry.generation != generation) {
            state.failures = 0;
            state.retry = None;
        }

        let environment = index.environment();
        let timeouts_start_at = state.timeouts_start_at.max(index.sync_state.borrow().timeouts_start_at);
        let context = PlanContext {
            timeouts_start_at,
            last_active: state.last_active,
            is_retry: state.failures > 0,
            node_ports_lost: state.node_ports_lost,
            settings: &environment.settings,
            pull_secret: environment.pull_secret.as_ref(),
            claim_holder: &|key| index.holder(key),
            now: Timestamp::now(),
            measurement_results: state.measurements.results(),
        };
        let started_at = Instant::now();
        let plan = planner::plan(&observed, &context);
        state.last_active = state.last_active.max(plan.progressed_at);
        self.measurer.start(&state.measurements, namespace, &plan.measurements);
        if let Some(Retry { not_before, .. }) = state.retry
            && context.now < not_before
            && !plan.is_urgent()
        {
            return ReconcileState { requeue_at: Some(not_before), ..state };
        }
        report_orphan(&observed, &mut state);

        let result = self.carry_out(namespace, &observed, &plan, &context, &mut state).await;
        self.metrics.reconciles.observe(started_at.elapsed().as_secs_f64());
        let Err(error) = result else { return ReconcileState { failures: 0, retry: None, ..state } };
        let pause = BACKOFF.pause(state.failures);
        tracing::warn!(cause = error.to_string(), retry_in = ?pause, "could not reconcile");
        self.metrics.reconcile_errors.inc();
        let not_before = add_duration(Timestamp::now(), pause);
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
        namespace: &LeaseNamespace,
        observed: &Observed,
        plan: &Plan,
        context: &PlanContext<'_>,
        state: &mut ReconcileState,
    ) -> Result<(), ReconcileError> {
        state.requeue_at = plan.requeue_at;
        let attempts = self.cluster.execute(namespace, &plan.graph).await;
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
            let writer = StatusWriter { cluster: &self.cluster, needs_events: state.failures < EVENT_ATTEMPTS };
            let redact = |error: KubeError| ReconcileError::Status(Redactor::of(observed).clean(&error.to_string()));
            // A refused object fails the revision only while that awaits its verdict.
            let awaits_verdict = plan.graph.actions().any(|action| matches!(action, Action::MarkRevision { .. }));
            let refusal = if awaits_verdict { rejection.as_ref() } else { None };
            if let Some(fault) = plan.fault.as_ref().or(refusal) {
                outcome.failure = writer.failure_details(namespace, fault, observed).await.map_err(redact)?;
                // The revision only seemed stalled: its Events show a pod that is pulling its image.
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
