//! Takes each of a lease's canaries a step further: measures, waits, and removes what it no longer needs.

use std::collections::{HashMap, HashSet};

use super::{
    context::Context,
    deadlines::Awaited,
    fault::{Fault, Reason},
    jobs,
    operation::{self, Action, Step},
    result::Plan,
};
use crate::{
    base::time::later,
    builder::{
        Builder, names,
        object::{Key, Kind},
        policy,
    },
    manifest::policy::Metric,
    observed::lease::Observed,
    record::{
        canary::{Stage, Tally, Track},
        tenancy::Record,
    },
    rollout::{
        analysis::{self, Reading},
        canary::Canary,
        fleet_ramp,
        measurement::{Measurement, Subject},
        stages::{Signals, Times},
    },
    settings::{Settings, value::Show},
};

/// Of one HTTP measurement.
const MOST_CHECKED_PODS: usize = 10;

pub(crate) struct Driver<'a, 'b> {
    pub observed: &'a Observed,
    pub record: &'a Record,
    pub context: &'a Context<'a>,
    pub builder: &'b Builder<'b>,
    pub plan: &'b mut Plan,
    /// The objects that this plan writes.
    pub written: &'b HashMap<Key, Step>,
    pub kept: &'b mut HashSet<Key>,
    pub awaited: &'b mut Vec<Awaited<'a>>,
}

impl<'a> Driver<'a, '_> {
    /// `are_others_up` is about the services that have no canary.
    pub fn drive(&mut self, canaries: &[Canary<'a>], are_others_up: bool) -> Result<(), Fault> {
        let (steering, times) = (Canary::steering(self.record), times(self.context));
        // A fleet takes the time that the operator has given it.
        let (is_paused, is_timed) = (Canary::is_paused(self.record), fleet_ramp::current(&self.record.spec).is_none());
        let may_promote = are_others_up && canaries.iter().all(|canary| canary.track.has_stepped(&canary.script));
        for canary in canaries {
            if canary.held_until.is_some() || canary.track.is_recovering(&canary.script, canary.sight) {
                self.stand_still(canary);
                continue;
            }
            let (name, mut track) = (canary.name(), canary.track.resumed(times.now));
            let fault = |reason, message| Fault { reason, service: name.into(), pod: None, message };
            let end = later(track.started_at.0.max(times.sighted), self.context.settings.policies.longest_rollout);
            let ramp = fleet_ramp::ramp(&self.record.spec, canary.service, self.context.settings);
            if !track.is_leaving() {
                if end <= times.now && is_timed {
                    return Err(fault(
                        Reason::TimedOut,
                        format!(
                            "its rollout did not end within {}",
                            self.context.settings.policies.longest_rollout.show()
                        ),
                    ));
                }
                self.await_pods(canary);
                self.wake(is_timed.then_some(end));
            }
            let is_routed = self.clear(canary) && canary.is_stored;
            if is_routed && track.stage == Stage::Stepping && !is_paused {
                self.measure(canary, &mut track);
            }
            let is_outgrown =
                ramp.is_some_and(|share| u32::from(canary.script.after(track.position.step).share.weight) < share);
            let ends_step = is_outgrown || steering.promoted.get(name) == Some(&track.position.step);
            let signals = Signals { is_routed, may_promote, is_paused, ends_step, skips_steps: steering.full };
            let next = track
                .advanced(&canary.script, canary.sight, signals, times)
                .map_err(|cause| fault(Reason::Analysis, cause))?;
            let has_moved = next.as_ref() != self.record.status.rollouts.get(name);
            self.wake(if has_moved { Some(times.now) } else { track.wake(&canary.script, times) });
            self.plan.rollouts.get_or_insert_default().extend(next.map(|track| (name.to_owned(), track)));
        }
        Ok(())
    }

    /// Keeps a canary at its step, with no measurement and no deadline of its own, while pods start.
    fn stand_still(&mut self, canary: &Canary<'a>) {
        self.await_pods(canary);
        self.clear(canary);
        self.wake(if canary.is_stored { canary.held_until } else { Some(self.context.now) });
        self.plan.rollouts.get_or_insert_default().insert(canary.name().into(), canary.track.clone());
    }

    fn wake(&mut self, time: Option<jiff::Timestamp>) {
        self.plan.wake = self.plan.wake.into_iter().chain(time).min();
    }

    fn await_pods(&mut self, canary: &Canary<'a>) {
        if canary.track.stage == Stage::Promoting {
            return;
        }
        self.plan.graph.add(Action::AwaitReadiness(Kind::Deployment, names::canary(canary.name())), &[]);
        let new_pods: Vec<_> = canary.pods(self.observed).collect();
        let is_growing = canary.layout.canary_pods > Some(canary.sight.canary_available)
            && (canary.track.position.stopped_at.is_none() || canary.track.suspended_at.is_some());
        // A pod that is down for a moment in a long pause has not stalled.
        let has_never_run = new_pods.len() < canary.layout.canary_pods.unwrap_or(0) as usize
            || new_pods.iter().any(|pod| !pod.ready && pod.restarts == 0);
        let is_resting =
            !matches!(canary.script.timing().get(canary.track.position.step as usize), Some(crate::steps::Step::Reach));
        if new_pods.iter().any(|pod| pod.is_crashing()) || (is_growing && (has_never_run || !is_resting)) {
            let progressed = new_pods.iter().map(|pod| pod.progressed).max();
            self.awaited.push(Awaited { service: canary.name().into(), new_pods, progressed });
        }
    }

    /// Deletes what the layout has no use for, and says whether its routing is in place. Pruning would wait for the end.
    fn clear(&mut self, canary: &Canary<'_>) -> bool {
        let is_routing = |kind: Kind| kind == Kind::Service || kind.is_route();
        let writes: Vec<Step> =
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
    fn measure(&mut self, canary: &Canary<'a>, track: &mut Track) {
        let (metrics, now) = (canary.script.metrics(track.position.step), self.context.now);
        let due = analysis::paired(metrics, &track.tallies)
            .enumerate()
            .filter_map(|(index, (metric, tally))| Some((tally.due(metric)?, index, metric, tally.taken)));
        let Some((time, index, metric, taken)) = due.min_by_key(|(time, index, ..)| (*time, *index)) else { return };
        // The first measurement waits for the pods; a later one that finds none is an error.
        if time > now || (track.tallies.is_empty() && canary.layout.canary_pods > Some(canary.sight.canary_available)) {
            return self.wake((time > now).then_some(time));
        }
        let (run, step) = (format!("{}{}{}", track.template, track.steps, track.started_at.0), track.position.step);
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
                outcome
                    .map(|outcome| outcome.map_or_else(Reading::Failed, |()| Reading::Passed("its job passed".into())))
            }
            (None, Err(cause)) => Some(Reading::Error(cause.into())),
            (None, Ok(subject)) => {
                let reading = self.context.readings.get(&id).cloned();
                self.plan.measurements.push(Measurement { id, subject });
                reading
            }
        };
        if let Some(reading) = reading {
            track.tallies.resize(metrics.len(), Tally::default());
            track.tallies.iter_mut().skip(index).take(1).for_each(|tally| tally.add(reading.clone(), now));
        }
    }

    fn subject(&self, canary: &Canary<'_>, metric: &Metric, mut pods: Vec<String>) -> Result<Subject, &'static str> {
        if pods.is_empty() {
            return Err("no new pod is ready");
        } else if let Some(path) = metric.http.clone() {
            let port =
                metric.port.or_else(|| policy::first_port(canary.service)?.try_into().ok()).ok_or("it has no port")?;
            pods.truncate(MOST_CHECKED_PODS);
            return Ok(Subject::Http { pods, port, path });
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
        Ok(Subject::Query(query, metric.clone().into()))
    }
}

pub(crate) fn times(context: &Context<'_>) -> Times {
    let Settings { policies, rollouts, .. } = context.settings;
    Times { now: context.now, sighted: context.sighted, drain: policies.drain, patience: rollouts.idle_timeout }
}
