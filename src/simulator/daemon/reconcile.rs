//! Reconciles a lease: plans, executes the plan, and records how it went.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Daemon, Wire, executor::Progress};
use crate::{
    base::time::add_duration,
    cluster::{client::KubeError, index::Environment, source::WatchSource},
    lease::LeaseNamespace,
    observed::{event::Event, lease::Observed},
    plan::{
        context::PlanContext, fault::RevisionFault, in_place::ObjectsInPlace, operation::Action, planner, result::Plan,
    },
    record::{
        checkpoint::CHECKPOINT_ANNOTATION,
        status::{RevisionFailure, TenancyStatus},
        tenancy::LeaseRecord,
    },
    rollout::{
        comparison::{self, CHECKS_PER_MEASUREMENT},
        measurement::{HttpAnswer, MeasurementResult, MeasurementTarget, Sides},
    },
    simulator::model::{Cluster, Place, pod::PodState},
    status::{conditions, execution::ExecutionResult, failure_details},
};

/// The pause after each failure in a row. The last is long enough for everything to settle between three leases' tries.
const BACKOFF_SECONDS: [u64; 5] = [0, 1, 4, 16, 180];

/// How long an Event lasts. A real one lasts an hour; this is less than a slow pull, as an hour is for a very slow one.
const EVENT_LIFETIME: Duration = Duration::from_mins(4);

/// What the daemon remembers of a lease between reconciles.
#[derive(Default)]
pub(super) struct ReconcileState {
    pub wake: Option<Timestamp>,
    last_outage: Timestamp,
    last_active: Option<Timestamp>,
    failures: usize,
    readings: HashMap<String, MeasurementResult>,
    objects_in_place: Option<(Arc<Environment>, ObjectsInPlace)>,
    awaits_watch: bool,
    was_held_up: bool,
}

/// A plan, with what it was made from.
pub(super) struct Planned {
    namespace: LeaseNamespace,
    observed: Arc<Observed>,
    environment: Arc<Environment>,
    at: Timestamp,
    plan: Plan,
}

impl Daemon {
    /// Plans for each lease that has changed or whose timer is due, unless its last plan still waits.
    pub fn plan_due_leases(&mut self, now: Timestamp) {
        if !self.planned.is_empty() {
            return;
        }
        let mut due = std::mem::take(&mut *self.queue.lock().unwrap());
        let woken = self.states.iter().filter(|(_, state)| state.wake.is_some_and(|wake| wake <= now));
        due.extend(woken.map(|(namespace, _)| namespace.clone()));
        for namespace in due {
            let observed = self.index.lease(&namespace);
            let environment = self.index.environment();
            let state = self.states.entry(namespace.clone()).or_default();
            let holder = |claim: &_| self.index.holder(claim);
            if state.was_held_up {
                state.last_outage = now;
            }
            let objects_in_place = state.objects_in_place.take().filter(|(then, _)| Arc::ptr_eq(then, &environment));
            let mut context = PlanContext {
                unsynced: self.index.sync_state.borrow().for_planner(),
                timeouts_start_at: state.last_outage.max(self.started),
                last_active: state.last_active,
                cluster: &self.index,
                is_retry: state.failures > 0,
                measurement_results: std::mem::take(&mut state.readings),
                ..PlanContext::at(now, &environment.settings, None, &holder)
            };
            let plan = planner::plan(&observed, &context);
            if let Some((_, found)) = objects_in_place {
                context.objects_in_place = Some(found);
                assert_eq!(planner::plan(&observed, &context).graph, plan.graph, "skipping the objects changed a plan");
            }
            state.objects_in_place = plan.objects_in_place.clone().map(|found| (environment.clone(), found));
            state.awaits_watch = plan.awaits_watch();
            state.was_held_up = plan.is_held_up;
            state.last_active = state.last_active.max(plan.progressed_at);
            state.wake = plan.requeue_at;
            for measurement in &plan.measurements {
                if !context.measurement_results.contains_key(&measurement.id) {
                    state.wake = Some(now);
                }
                state.readings.insert(measurement.id.clone(), measure(&measurement.target));
            }
            self.planned.push(Planned { namespace, observed, environment, at: now, plan });
        }
    }

    pub(super) fn wake_those_awaiting_a_watch(&self) {
        let waiting = self.states.iter().filter(|(_, state)| state.awaits_watch);
        self.queue.lock().unwrap().extend(waiting.map(|(namespace, _)| namespace.clone()));
    }

    /// Makes each lease that waits after a failure due at once.
    pub fn end_backoffs(&mut self, now: Timestamp) {
        for state in self.states.values_mut().filter(|state| state.failures > 0) {
            state.wake = Some(now);
        }
    }

    /// Executes the plans that wait. A lease whose plan fails is tried again after a pause.
    pub fn act_on_plans(&mut self, wire: &mut Wire) {
        for planned in std::mem::take(&mut self.planned) {
            let mut state = self.states.remove(&planned.namespace).unwrap();
            if let Err(cause) = self.act(wire, &planned, &mut state) {
                let pause = BACKOFF_SECONDS[state.failures.min(BACKOFF_SECONDS.len() - 1)];
                state.wake = Some(add_duration(wire.cluster.now, Duration::from_secs(pause)));
                state.failures += 1;
                wire.shown.push(cause);
            } else {
                state.failures = 0;
            }
            self.states.insert(planned.namespace, state);
        }
    }

    /// Executes one plan, and stores the status that follows from it.
    fn act(&self, wire: &mut Wire, planned: &Planned, state: &mut ReconcileState) -> Result<(), String> {
        let Planned { namespace, observed, plan, .. } = planned;
        let ExecutionResult { mut outcome, rejection, saw_outage, .. } = self.execute(wire, planned);
        if saw_outage {
            state.last_outage = wire.cluster.now;
        }
        let error = outcome.error.clone();
        if let Some(record) = observed.readable_record()
            && !plan.skips_status_write
        {
            let is_pending = plan.graph.actions().any(|action| matches!(action, Action::MarkRevision { .. }));
            let rejection = if is_pending { rejection } else { None };
            if let Some(fault) = plan.fault.as_ref().or(rejection.as_ref()) {
                outcome.failure = describe_failure(&wire.cluster, namespace, fault, observed);
                if outcome.failure.is_none() {
                    state.last_active = Some(planned.at);
                    state.wake = Some(planned.at);
                }
            }
            let context = PlanContext::at(planned.at, &planned.environment.settings, None, &|_| None);
            let status = conditions::next(record, &self.index.lease(namespace), plan, outcome, &context);
            self.record(wire, record, &status, plan).map_err(|error| error.to_string())?;
        }
        error.map_or(Ok(()), Err)
    }

    /// Performs, in order, each operation of the plan whose prerequisites are done.
    fn execute(&self, wire: &mut Wire, planned: &Planned) -> ExecutionResult {
        let mut result = ExecutionResult::default();
        let mut done = Vec::new();
        for operation in planned.plan.graph.operations() {
            let action = &operation.action;
            let can_run = operation.after.iter().all(|step| done[*step]);
            let progress = if can_run { self.perform(wire, &planned.namespace, action) } else { Ok(Progress::Waiting) };
            match &progress {
                Ok(Progress::Waiting) => {}
                Ok(_) => result.note_success(action),
                Err(error) => result.note_failure(action, error.class(), &error.to_string(), &planned.observed),
            }
            done.push(progress.is_ok_and(|progress| progress == Progress::Done));
        }
        result
    }

    /// Stores the checkpoint and the status, and then publishes the Events that the status owes.
    fn record(
        &self,
        wire: &mut Wire,
        record: &LeaseRecord,
        status: &TenancyStatus,
        plan: &Plan,
    ) -> Result<(), KubeError> {
        let namespace = LeaseNamespace::of(&record.spec.lease);
        let place = Place::record(WatchSource::Tenancies, &namespace);
        let mut version = record.resource_version.clone();
        // Gives false if the record has changed or gone since it was read or last written.
        let mut write = |wire: &mut Wire, edit: &dyn Fn(&mut Value)| {
            let written = self.write(wire, &place, |cluster| {
                cluster.require(&place, "resourceVersion", &version)?;
                cluster.update(&place, edit)?;
                version = cluster.version.to_string();
                Ok(())
            });
            match written {
                Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(false),
                other => other.map(|()| true),
            }
        };

        if let Some(checkpoint) = record.checkpoint_due(status, plan.held)
            && !write(wire, &|tenancy| tenancy["metadata"]["annotations"] = json!({CHECKPOINT_ANNOTATION: checkpoint}))?
        {
            return Ok(());
        }
        if *status != record.status && !write(wire, &|tenancy| tenancy["status"] = json!(status))? {
            return Ok(());
        }
        if status.unpublished_events.is_empty() {
            return Ok(());
        }
        for event in &status.unpublished_events {
            wire.publish(&namespace, event)?;
        }
        let published = TenancyStatus { unpublished_events: Vec::new(), ..status.clone() };
        write(wire, &|tenancy| tenancy["status"] = json!(published)).map(drop)
    }
}

/// Takes a canary's measurement. Only a request to the new version for `/fail` fails.
fn measure(subject: &MeasurementTarget) -> MeasurementResult {
    match subject {
        MeasurementTarget::Http { check, .. } if check.path == "/fail" => {
            MeasurementResult::Failed("a pod answered 500".into())
        }
        MeasurementTarget::HttpComparison { check, metric, .. } => {
            let answer = |status| Ok(Some(HttpAnswer { status, took: Duration::from_millis(5) }));
            let status = if check.path == "/fail" { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
            let pair = Sides { baseline: answer(StatusCode::OK), candidate: answer(status) };
            comparison::judge_checks(&[pair; CHECKS_PER_MEASUREMENT], metric)
        }
        _ => MeasurementResult::Passed("every pod answered 200".into()),
    }
}

/// Describes a revision's failure from made-up Events and logs.
///
/// The kubelet's Events tell of each pull until they expire, and both they and the container's log quote its env.
fn describe_failure(
    cluster: &Cluster,
    namespace: &str,
    fault: &RevisionFault,
    observed: &Observed,
) -> Option<RevisionFailure> {
    let mut events = Vec::new();
    let mut log = Vec::new();
    for pod in cluster.pods_in(namespace) {
        let env = format!("VERSION={}", pod.template.version);
        let told: &[(&str, u32)] = match pod.state {
            _ if add_duration(pod.since, EVENT_LIFETIME) <= cluster.now => &[],
            PodState::Pulling => &[("Pulling", 1)],
            PodState::PullingAgain => &[("Pulling", 2), ("Failed", 1)],
            _ => &[("Started", 1)],
        };
        for (reason, count) in told {
            let about = json!({"kind": "Pod", "name": pod.name});
            let message = if *reason == "Failed" { "Failed to pull image" } else { &env };
            events.push(Event::read(
                &json!({"reason": reason, "count": count, "message": message, "involvedObject": about}),
            ));
        }
        if fault.pod.as_ref() == Some(&pod.name) {
            log.push(env);
        }
    }
    failure_details::describe(fault, &events, &log, observed)
}
