//! One look at one lease: plan, execute, and record how it went.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::{Daemon, measure::Measurements};
use crate::{
    base::time::later,
    cluster::{client::KubeError, executor::Attempt, logs::LogOptions},
    observed::{lease::Observed, redaction::Redactor},
    plan::{context::PlanContext, fault::RevisionFault, operation::Action, planner, result::Plan},
    record::{
        status::{PendingEvent, RevisionFailure, TenancyStatus},
        tenancy::LeaseRecord,
    },
    status::{
        conditions::{self, ReconcileOutcome},
        execution::ExecutionResult,
        failure_details::{self, KEPT_LOG_LINES},
        summary::{self, LeaseState},
    },
};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_mins(1);
/// A deleted Service's node port is freed a moment after the Service is gone, so one refusal proves nothing.
const NODE_PORT_ATTEMPTS: u32 = 6;
/// After this many failures a verdict is stored without Events, which can be broken while all else works.
const EVENT_ATTEMPTS: u32 = 4;
const LOG_DEADLINE: Duration = Duration::from_secs(5);

/// What the leader remembers of a lease between looks. Losing it only makes timeouts more patient.
#[derive(Default)]
pub(super) struct ReconcileState {
    pub requeue_at: Option<Timestamp>,
    /// See [`PlanContext::sighted`].
    pub timeouts_start_at: Timestamp,
    pub last_active: Option<Timestamp>,
    pub node_ports_lost: bool,
    /// Failures in a row.
    pub failures: u32,
    /// Nothing is tried before this time, unless the record has moved on from this generation.
    pub backoff: Option<(Timestamp, i64)>,
    pub reported_orphan: bool,
    pub readings: Measurements,
}

impl Daemon {
    #[tracing::instrument(skip_all, fields(lease = namespace))]
    pub(super) async fn reconcile(&self, namespace: &str, mut memory: ReconcileState) -> ReconcileState {
        let observed = self.cluster.index.lease(namespace);
        let generation = observed.readable_record().map_or(0, |record| record.generation);
        let backoff = memory.backoff.take();
        if backoff.is_some_and(|(_, failed)| failed != generation) {
            memory.failures = 0;
        }
        let (index, environment) = (&self.cluster.index, self.environment());
        let context = PlanContext {
            timeouts_start_at: memory.timeouts_start_at.max(index.sync_state.borrow().timeouts_start_at),
            last_active: memory.last_active,
            is_retry: memory.failures > 0,
            node_ports_lost: memory.node_ports_lost,
            settings: &environment.settings,
            pull_secret: environment.pull_secret.as_ref(),
            holder: &|claim| index.holder(claim),
            now: Timestamp::now(),
            readings: memory.readings.taken(),
        };
        let start = Instant::now();
        let plan = planner::plan(&observed, &context);
        memory.last_active = memory.last_active.max(plan.progressed);
        memory.readings.take(self, namespace, &plan.measurements);
        if let Some((until, _)) =
            backoff.filter(|(until, _)| memory.failures > 0 && context.now < *until && !plan.is_urgent())
        {
            return ReconcileState { requeue_at: Some(until), backoff, ..memory };
        }
        let is_orphan =
            matches!(LeaseState::observed(&observed), Some(LeaseState::Unrecorded | LeaseState::Unreadable));
        if !std::mem::replace(&mut memory.reported_orphan, is_orphan) && is_orphan {
            tracing::warn!("{}", summary::message(&observed));
        }

        let result = self.converge(namespace, &observed, (&plan, &context), &mut memory).await;
        self.metrics.reconciles.observe(start.elapsed().as_secs_f64());
        if let Err(cause) = result {
            let pause = FIRST_BACKOFF.saturating_mul(1 << memory.failures.min(16)).min(LAST_BACKOFF);
            tracing::warn!(cause, retry_in = ?pause, "could not reconcile");
            self.metrics.reconcile_errors.inc();
            let until = later(Timestamp::now(), pause);
            return ReconcileState {
                requeue_at: Some(until),
                backoff: Some((until, generation)),
                failures: memory.failures + 1,
                ..memory
            };
        }
        ReconcileState { failures: 0, ..memory }
    }

    /// The error has no secrets in it.
    async fn converge(
        &self,
        namespace: &str,
        observed: &Observed,
        (plan, context): (&Plan, &PlanContext<'_>),
        memory: &mut ReconcileState,
    ) -> Result<(), String> {
        memory.requeue_at = plan.requeue_at;
        let needs_events = memory.failures < EVENT_ATTEMPTS;
        let attempts = self.cluster.execute(namespace, &plan.graph).await;
        let ExecutionResult { mut outcome, rejection, is_node_port_taken, saw_outage } =
            self.review(&attempts, observed);
        if is_node_port_taken {
            memory.node_ports_lost = memory.failures >= NODE_PORT_ATTEMPTS;
        }
        if saw_outage {
            memory.timeouts_start_at = Timestamp::now();
        }
        let error = outcome.error.clone();

        if let Some(record) = observed.readable_record().filter(|_| !plan.skips_status_write) {
            let clean = |error: KubeError| Redactor::of(observed).clean(&error.to_string());
            let is_pending = plan.graph.actions().any(|action| matches!(action, Action::MarkRevision(..)));
            if let Some(fault) = plan.fault.as_ref().or(rejection.as_ref().filter(|_| is_pending)) {
                outcome.failure =
                    self.collect_failure_details(namespace, fault, observed, needs_events).await.map_err(clean)?;
                if outcome.failure.is_none() {
                    (memory.last_active, memory.requeue_at) = (Some(context.now), Some(context.now));
                }
            }
            self.record(record, (plan, context), outcome, needs_events).await.map_err(clean)?;
            memory.node_ports_lost &= !context.node_ports_lost;
        }
        error.map_or(Ok(()), Err)
    }

    fn review(&self, attempts: &[Attempt<'_>], observed: &Observed) -> ExecutionResult {
        let mut review = ExecutionResult::default();
        for Attempt { action, took, error } in attempts {
            self.metrics
                .operations
                .get_or_create(&[("action", action.verb()), ("kind", action.subject().0)])
                .observe(took.as_secs_f64());
            if let Some(error) = error {
                review.note_failure(action, error.class(), &error.to_string(), observed);
            } else {
                tracing::debug!(%action, ?took);
                review.note_success(action);
            }
        }
        review
    }

    async fn collect_failure_details(
        &self,
        namespace: &str,
        fault: &RevisionFault,
        observed: &Observed,
        needs_events: bool,
    ) -> Result<Option<RevisionFailure>, KubeError> {
        let events = self
            .cluster
            .events(namespace)
            .await
            .or_else(|error| if needs_events { Err(error) } else { Ok(Vec::new()) })?;
        let mut lines = Vec::new();
        if let Some(pod) = fault.pod.as_ref().and_then(|name| observed.pods.get(name)).filter(|pod| pod.started) {
            let options = LogOptions { tail: KEPT_LOG_LINES.try_into().ok(), ..LogOptions::default() };
            let read = async {
                self.cluster
                    .logs(namespace, (&pod.name, &fault.service), options)
                    .await?
                    .take(KEPT_LOG_LINES)
                    .try_collect()
                    .await
            };
            // A failure is worth recording even if its node no longer gives logs.
            lines = tokio::time::timeout(LOG_DEADLINE, read).await.ok().and_then(Result::ok).unwrap_or_default();
        }
        Ok(failure_details::describe(fault, &events, &lines, observed))
    }

    async fn record(
        &self,
        record: &LeaseRecord,
        (plan, context): (&Plan, &PlanContext<'_>),
        outcome: ReconcileOutcome,
        needs_events: bool,
    ) -> Result<(), KubeError> {
        let namespace = record.spec.lease.namespace();
        let status = conditions::next(record, &self.cluster.index.lease(&namespace), plan, outcome, context);
        if status == record.status {
            return self.publish_events(record, needs_events).await;
        }
        match self.cluster.write_status(record, status).await? {
            Some(stored) => self.publish_events(&stored, needs_events).await,
            // The record's watch event brings us back.
            None => Ok(()),
        }
    }

    /// Publishes the Events that the stored status owes, and then takes them out of it.
    async fn publish_events(&self, record: &LeaseRecord, needs_events: bool) -> Result<(), KubeError> {
        if record.status.unpublished_events.is_empty() {
            return Ok(());
        }
        for notice in &record.status.unpublished_events {
            tracing::info!(id = %record.spec.lease, "{}", notice.message);
            self.publish_event(record, notice, false, needs_events).await?;
            if notice.is_warning {
                self.publish_event(record, notice, true, needs_events).await?;
            }
        }
        let status = TenancyStatus { unpublished_events: Vec::new(), ..record.status.clone() };
        self.cluster.write_status(record, status).await.map(drop)
    }

    async fn publish_event(
        &self,
        record: &LeaseRecord,
        notice: &PendingEvent,
        to_tenant: bool,
        needs_events: bool,
    ) -> Result<(), KubeError> {
        match self.cluster.publish(record, notice, to_tenant).await {
            Err(error) if !needs_events || matches!(error.code(), Some(400..=428)) => {
                tracing::warn!(%error, "cannot publish an event");
                Ok(())
            }
            published => published,
        }
    }
}
