//! Takes each of a lease's canaries a step further: measures, waits, and removes what it no longer needs.

use std::collections::{HashMap, HashSet};

use super::{
    context::PlanContext,
    deadlines::Awaited,
    fault::{FailureReason, RevisionFault},
    jobs,
    operation::{self, Action, OperationId},
    result::Plan,
};
use crate::{
    base::time::later,
    builder::{
        Builder, names,
        object::{Kind, ObjectKey},
        policy,
    },
    manifest::policy::Metric,
    observed::lease::Observed,
    record::{
        canary::{CanaryStage, CanaryStatus, MetricResults},
        tenancy::LeaseRecord,
    },
    rollout::{
        analysis::{self, MeasurementResult},
        canary::Canary,
        fleet_ramp,
        measurement::{Measurement, MeasurementTarget},
        stages::{Signals, Times},
    },
    settings::{Settings, value::Show},
};

/// Of one HTTP measurement.
const MAX_CHECKED_PODS: usize = 10;

pub(crate) struct CanaryDriver<'a, 'b> {
    pub observed: &'a Observed,
    pub record: &'a LeaseRecord,
    pub context: &'a PlanContext<'a>,
    pub builder: &'b Builder<'b>,
    pub plan: &'b mut Plan,
    /// The objects that this plan writes.
    pub written: &'b HashMap<ObjectKey, OperationId>,
    pub kept: &'b mut HashSet<ObjectKey>,
    pub awaited: &'b mut Vec<Awaited<'a>>,
}

impl<'a> CanaryDriver<'a, '_> {
    /// `are_others_up` is about the services that have no canary.
    pub fn drive(&mut self, canaries: &[Canary<'a>], are_others_up: bool) -> Result<(), RevisionFault> {
        let (rollout_control, times) = (Canary::control(self.record), times(self.context));
        // A fleet takes the time that the operator has given it.
        let (is_paused, is_timed) = (Canary::is_paused(self.record), fleet_ramp::current(&self.record.spec).is_none());
        let may_promote =
            are_others_up && canaries.iter().all(|canary| canary.canary_status.has_stepped(&canary.strategy));
        for canary in canaries {
            if canary.held_until.is_some() || canary.canary_status.is_recovering(&canary.strategy, canary.counts) {
                self.stand_still(canary);
                continue;
            }
            let (name, mut canary_status) = (canary.name(), canary.canary_status.resumed(times.now));
            let fault = |reason, message| RevisionFault { reason, service: name.into(), pod: None, message };
            let end = later(
                canary_status.started_at.0.max(times.timeouts_start_at),
                self.context.settings.policies.max_rollout,
            );
            let ramp = fleet_ramp::ramp(&self.record.spec, canary.service, self.context.settings);
            if !canary_status.is_leaving() {
                if end <= times.now && is_timed {
                    return Err(fault(
                        FailureReason::TimedOut,
                        format!("its rollout did not end within {}", self.context.settings.policies.max_rollout.show()),
                    ));
                }
                self.await_pods(canary);
                self.wake(is_timed.then_some(end));
            }
            let is_routed = self.clear(canary) && canary.is_stored;
            if is_routed && canary_status.stage == CanaryStage::Stepping && !is_paused {
                self.measure(canary, &mut canary_status);
            }
            let is_outgrown = ramp.is_some_and(|share| {
                u32::from(canary.strategy.after(canary_status.position.step).share.weight) < share
            });
            let ends_step = is_outgrown || rollout_control.promoted.get(name) == Some(&canary_status.position.step);
            let signals = Signals { is_routed, may_promote, is_paused, ends_step, skips_steps: rollout_control.full };
            let next = canary_status
                .advanced(&canary.strategy, canary.counts, signals, times)
                .map_err(|cause| fault(FailureReason::Analysis, cause))?;
            let has_moved = next.as_ref() != self.record.status.rollouts.get(name);
            self.wake(if has_moved { Some(times.now) } else { canary_status.wake(&canary.strategy, times) });
            self.plan
                .rollouts
                .get_or_insert_default()
                .extend(next.map(|canary_status| (name.to_owned(), canary_status)));
        }
        Ok(())
    }

    /// Keeps a canary at its step, with no measurement and no deadline of its own, while pods start.
    fn stand_still(&mut self, canary: &Canary<'a>) {
        self.await_pods(canary);
        self.clear(canary);
        self.wake(if canary.is_stored { canary.held_until } else { Some(self.context.now) });
        self.plan.rollouts.get_or_insert_default().insert(canary.name().into(), canary.canary_status.clone());
    }

    fn wake(&mut self, time: Option<jiff::Timestamp>) {
        self.plan.requeue_at = self.plan.requeue_at.into_iter().chain(time).min();
    }

    fn await_pods(&mut self, canary: &Canary<'a>) {
        if canary.canary_status.stage == CanaryStage::Promoting {
            return;
        }
        self.plan.graph.add(Action::AwaitReadiness(Kind::Deployment, names::canary(canary.name())), &[]);
        let new_pods: Vec<_> = canary.pods(self.observed).collect();
        let is_growing = canary.layout.canary_pods > Some(canary.counts.canary_available)
            && (canary.canary_status.position.stopped_at.is_none() || canary.canary_status.suspended_at.is_some());
        // A pod that is down for a moment in a long pause has not stalled.
        let has_never_run = new_pods.len() < canary.layout.canary_pods.unwrap_or(0) as usize
            || new_pods.iter().any(|pod| !pod.ready && pod.restarts == 0);
        let is_resting = !matches!(
            canary.strategy.timing().get(canary.canary_status.position.step as usize),
            Some(crate::steps::StepKind::Reach)
        );
        if new_pods.iter().any(|pod| pod.is_crashing()) || (is_growing && (has_never_run || !is_resting)) {
            let progressed = new_pods.iter().map(|pod| pod.progressed).max();
            self.awaited.push(Awaited { service: canary.name().into(), new_pods, progressed });
        }
    }

    /// Deletes what the layout has no use for, and says whether its routing is in place. Pruning would wait for the end.
    fn clear(&mut self, canary: &Canary<'_>) -> bool {
        let is_routing = |kind: Kind| kind == Kind::Service || kind.is_route();
        let writes: Vec<OperationId> =
            self.written.iter().filter(|((kind, _), _)| is_routing(*kind)).map(|(_, step)| *step).collect();
        let unused = self
            .observed
            .objects
            .iter()
            .filter(|(key, live)| live.canary_of.as_deref() == Some(canary.name()) && !self.kept.contains(*key));
        let mut is_routed = writes.is_empty();
        for (key, live) in unused.collect::<Vec<_>>() {
            is_routed &= !key.0.is_route();
            if !live.deleting {
                self.plan.graph.add(Action::Delete(operation::existing(key, live)), &writes);
            }
            self.kept.insert(key.clone());
        }
        is_routed
    }

    /// One at a time, so that a service never has two jobs.
    fn measure(&mut self, canary: &Canary<'a>, canary_status: &mut CanaryStatus) {
        let (metrics, now) = (canary.strategy.metrics(canary_status.position.step), self.context.now);
        let due = analysis::paired(metrics, &canary_status.tallies)
            .enumerate()
            .filter_map(|(index, (metric, tally))| Some((tally.due(metric)?, index, metric, tally.taken)));
        let Some((time, index, metric, taken)) = due.min_by_key(|(time, index, ..)| (*time, *index)) else { return };
        // The first measurement waits for the pods; a later one that finds none is an error.
        if time > now
            || (canary_status.tallies.is_empty() && canary.layout.canary_pods > Some(canary.counts.canary_available))
        {
            return self.wake((time > now).then_some(time));
        }
        let (run, step) = (
            format!("{}{}{}", canary_status.template, canary_status.steps, canary_status.started_at.0),
            canary_status.position.step,
        );
        let [id, counted] = [taken, taken.wrapping_sub(1)]
            .map(|number| names::job(canary.name(), &format!("check-{step}-{index}-{number}"), &run));
        for key in jobs::parts(&counted) {
            if let Some(live) = self.observed.objects.get(&key).filter(|live| !live.deleting) {
                self.plan.graph.add(Action::Delete(operation::existing(&key, live)), &[]);
            }
        }
        let pods: Vec<String> =
            canary.pods(self.observed).filter(|pod| pod.ready).map(|pod| pod.name.clone()).collect();
        let reading = match (&metric.job, self.subject(canary, metric, pods)) {
            (Some(job), _) => {
                let outcome = jobs::run(
                    self.builder,
                    (canary.service, job),
                    &id,
                    false,
                    self.observed,
                    &mut self.plan.graph,
                    &[],
                );
                outcome.map(|outcome| {
                    outcome
                        .map_or_else(MeasurementResult::Failed, |()| MeasurementResult::Passed("its job passed".into()))
                })
            }
            (None, Err(cause)) => Some(MeasurementResult::Error(cause.into())),
            (None, Ok(subject)) => {
                let reading = self.context.readings.get(&id).cloned();
                self.plan.measurements.push(Measurement { id, subject });
                reading
            }
        };
        if let Some(reading) = reading {
            canary_status.tallies.resize(metrics.len(), MetricResults::default());
            canary_status.tallies.iter_mut().skip(index).take(1).for_each(|tally| tally.add(reading.clone(), now));
        }
    }

    fn subject(
        &self,
        canary: &Canary<'_>,
        metric: &Metric,
        mut pods: Vec<String>,
    ) -> Result<MeasurementTarget, &'static str> {
        if pods.is_empty() {
            return Err("no new pod is ready");
        } else if let Some(path) = metric.http.clone() {
            let port =
                metric.port.or_else(|| policy::first_port(canary.service)?.try_into().ok()).ok_or("it has no port")?;
            pods.truncate(MAX_CHECKED_PODS);
            return Ok(MeasurementTarget::Http { pods, port, path });
        }
        let query = metric.prometheus.as_ref().and_then(|name| self.context.settings.policies.queries.0.get(name));
        // Each is made of DNS labels, so none can leave its place in the query.
        let names = [
            ("$namespace", self.builder.namespace.clone()),
            ("$service", canary.name().into()),
            ("$pods", pods.join("|")),
        ];
        let query =
            names.iter().fold(query.ok_or("the provider no longer has this query")?.clone(), |query, (name, value)| {
                query.replace(name, value)
            });
        Ok(MeasurementTarget::Query(query, metric.clone().into()))
    }
}

pub(crate) fn times(context: &PlanContext<'_>) -> Times {
    let Settings { policies, rollouts, .. } = context.settings;
    Times {
        now: context.now,
        timeouts_start_at: context.timeouts_start_at,
        drain: policies.drain,
        patience: rollouts.idle_timeout,
    }
}
