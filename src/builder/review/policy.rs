//! Checks what a service's policy asks for against the limits and what this provider can do.

use std::{fmt::Display, time::Duration};

use http::uri::PathAndQuery;

use super::{files, image};
use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        notes::ServiceNotes,
    },
    builder::{
        canary_steps::pods_for_experiments,
        context::Builder,
        policy::{allowed_extra_pods, first_port},
    },
    manifest::{
        margin::Margin,
        policy::{AnalysisKind, CanaryStep, Experiment, Metric, POLICY_VARIABLE, Policy, PolicyDuration, Probe},
        service::{Expose, Service},
    },
    settings::{
        Settings,
        value::{IngressMode, ShowValue},
    },
};

const MAX_STEPS: usize = 32;
const MAX_JOBS_PER_LIST: usize = 16;
const MAX_JOB_RETRIES: u8 = 10;
/// The limit on the metrics of a whole policy.
const MAX_METRICS: usize = 16;
/// The limit on one metric's `count`.
const MAX_MEASUREMENTS: u32 = 1000;
/// The limit on `drain` and on `minReady`.
const MAX_POD_DELAY: Duration = Duration::from_mins(5);
const MONTH: Duration = Duration::from_hours(30 * 24);
const MAX_HEADER_WORD_BYTES: usize = 128;

/// Notes the errors and warnings about the service's own policy, if it has one.
pub(super) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let Some((index, parsed)) = Policy::of(service) else { return };
    let part = ServicePart::Env(index);
    let policy = match parsed {
        Ok(policy) => policy,
        Err(error) => {
            return notes.error(part, format!("{POLICY_VARIABLE} cannot be read: {}", error.cause), error.fix);
        }
    };

    let is_routed = service.exposes().iter().any(Expose::is_ingress);
    let is_confidential = builder.tee_of(service).is_some();
    let mut review =
        PolicyReview { service, settings: builder.settings, is_routed, is_confidential, part, key: None, notes };
    review.check_whole(&policy);
    for (name, probe) in policy.probes() {
        review.key = Some(name.into());
        review.check_probe(probe);
    }
    for (key, kind, metric) in policy.keyed_metrics().into_iter().take(MAX_METRICS) {
        review.key = Some(key);
        review.check_metric(kind, metric);
        review.check_margins(kind, metric);
    }
    let mut canary_weight = 0;
    for (index, step) in policy.steps().iter().enumerate().take(MAX_STEPS) {
        review.key = Some(format!("canary[{index}]"));
        review.check_step(step);
        match step {
            CanaryStep::Weight(weight) => canary_weight = *weight,
            CanaryStep::Experiment(experiment) => review.check_experiment(experiment, canary_weight),
            _ => {}
        }
    }
    review.key = None;
    review.check_background(&policy);

    if let Some(wanted) = &policy.files {
        for (cause, fix) in files::faults(builder, service, &policy, wanted) {
            review.error(cause, fix);
        }
    }

    for job_image in policy.all_jobs().filter_map(|job| job.image.as_deref()) {
        image::check(job_image, "a job's `image`", part, notes);
    }
    let max_grace = builder.settings.policies.max_grace;
    if policy.grace.is_some_and(|grace| grace.0 > max_grace) {
        let message = format!("this provider gives a pod up to {} after SIGTERM", max_grace.show());
        notes.warn(part, message, "write that as `grace`, or less");
    }
    let allowed = allowed_extra_pods(service, builder.settings);
    let needed = pods_for_experiments(policy.steps(), service.count);
    if needed > allowed && !service.is_stateful() {
        notes.warn(
            part,
            format!("its updates will be refused: an experiment needs {needed} extra pods, and this provider allows it {allowed}"),
            "raise the service's `count`, lower the experiment's `replicas`, put it before the steps that give the canary pods, or remove it",
        );
    }
    if service.is_stateful() && (policy.surge > 0 || policy.is_progressive()) {
        notes.warn(
            part,
            "a service with a persistent volume is always updated in place",
            "remove surge, canary and blueGreen from its policy",
        );
    }
}

/// What one policy is checked against, and where its errors go.
struct PolicyReview<'a, 'n> {
    service: &'a Service,
    settings: &'a Settings,
    /// Whether the service has a port behind the router.
    is_routed: bool,
    is_confidential: bool,
    /// The env entry that holds the policy.
    part: ServicePart,
    /// The path of the probe, metric or step that is being checked, such as `canary[0]`.
    key: Option<String>,
    notes: &'a mut ServiceNotes<'n>,
}

impl PolicyReview<'_, '_> {
    fn error(&mut self, cause: impl Display, fix: impl Into<String>) {
        let place = self.key.as_ref().map(|key| format!(" at `{key}`")).unwrap_or_default();
        self.notes.error(self.part, format!("{POLICY_VARIABLE}{place}: {cause}"), fix);
    }

    /// Checks the rules that are about no single probe, metric or step.
    fn check_whole(&mut self, policy: &Policy) {
        let limits = &self.settings.policies;
        if policy.ways_to_update() > 1 {
            self.error("it has more than one way to update", "keep one of recreate, surge, canary and blueGreen");
        }
        let job_lists = [&policy.jobs.provision, &policy.jobs.upgrade, &policy.jobs.close];
        if policy.steps().len() > MAX_STEPS
            || policy.metrics().count() > MAX_METRICS
            || job_lists.iter().any(|jobs| jobs.len() > MAX_JOBS_PER_LIST)
        {
            self.error("it has too many steps, metrics or jobs", "use up to 32 steps, and 16 of the others");
        }
        if policy.affinity && !(self.is_routed && policy.canary.is_some()) {
            self.error("`affinity` needs a canary and a global port 80", "remove it");
        }
        let is_too_long = |span: PolicyDuration| span.0 > MAX_POD_DELAY;
        if policy.drain.is_some_and(is_too_long) || policy.min_ready.is_some_and(is_too_long) {
            self.error("`drain` or `minReady` is too long", "write up to 5m");
        }
        if policy.grace.is_some_and(is_under_a_second) {
            self.error("`grace` is too short", "write 1s or more");
        }
        let is_out_of_range = |deadline: PolicyDuration| is_under_a_second(deadline) || deadline.0 > limits.max_job;
        if policy.all_jobs().any(|job| job.deadline.is_some_and(is_out_of_range)) {
            self.error("a job's `deadline` is out of range", format!("write from 1s to {}", limits.max_job.show()));
        }
        if policy.all_jobs().any(|job| job.command.is_empty() || job.retries > MAX_JOB_RETRIES) {
            self.error("a job has no `command`, or too many `retries`", "give it one, and up to 10");
        }
        if shortest_rollout(policy) > limits.max_rollout {
            self.error(
                "its pauses and analyses take too long",
                format!("keep them within {}; `m` is minutes, and `M` months", limits.max_rollout.show()),
            );
        }
    }

    fn check_probe(&mut self, probe: &Probe) {
        if !is_exactly_one(&[probe.http.is_some(), probe.tcp.is_some(), probe.exec.is_some(), probe.grpc.is_some()]) {
            self.error("it does not say how to probe", "give it one of http, tcp, exec and grpc");
        }
        let has_zero = [probe.tcp, probe.grpc, probe.failures].contains(&Some(0));
        let has_empty_command = probe.exec.as_ref().is_some_and(Vec::is_empty);
        let is_too_quick = probe.period.is_some_and(is_under_a_second) || probe.timeout.is_some_and(is_under_a_second);
        if has_zero || has_empty_command || is_too_quick {
            self.error("it has a value that is empty or too small", "write ports and counts from 1, and times from 1s");
        }
        if [probe.delay, probe.period, probe.timeout].into_iter().flatten().any(|span| span.0 >= MONTH) {
            let message = format!("{POLICY_VARIABLE}: a probe waits for a month or more, as `M` means months");
            self.notes.warn(self.part, message, "write minutes with `m`");
        }
        self.check_request(probe.http.as_deref(), probe.port);
    }

    fn check_metric(&mut self, kind: AnalysisKind, metric: &Metric) {
        if !is_exactly_one(&[metric.http.is_some(), metric.job.is_some(), metric.prometheus.is_some()]) {
            self.error("a metric does not say what to measure", "give it one of http, job and prometheus");
        }
        if let Some(name) = &metric.prometheus {
            self.check_query(name, metric);
        }
        let has_bound = metric.min.is_some() || metric.max.is_some();
        let needs_bound = metric.prometheus.is_some() && !metric.compares_query();
        if (needs_bound && !has_bound) || (has_bound && metric.prometheus.is_none()) {
            self.error("`min` and `max` go with `prometheus`, which needs one of them", "add or remove one");
        }
        let count = if kind == AnalysisKind::Step { metric.count.unwrap_or(1) } else { metric.count() };
        if !(1..=MAX_MEASUREMENTS).contains(&count) || metric.failure_limit >= count {
            self.error("a metric's `count` is out of range", "write one above its `failureLimit`, up to 1000");
        }
        // A kubelet forwards into the pod's network namespace, and these runtimes have their own network stack.
        let is_sandboxed = self.is_confidential
            || ["gvisor", "runsc", "kata"].iter().any(|name| self.settings.pods.runtime_class.contains(name));
        if metric.http.is_some() && is_sandboxed {
            self.error("an `http` metric cannot reach into this service's sandbox", "measure with a `job`");
        }
        if metric.interval().as_secs() == 0 {
            self.error("a metric's `interval` is too short", "write 1s or more");
        }
        self.check_request(metric.http.as_deref(), metric.port);
    }

    /// Checks the keys by which a metric compares an experiment's two sides.
    fn check_margins(&mut self, kind: AnalysisKind, metric: &Metric) {
        let is_in_experiment = kind == AnalysisKind::Experiment;
        let compares_checks = is_in_experiment && metric.http.is_some();
        if (metric.max_error_increase.is_some() || metric.max_latency_increase.is_some()) && !compares_checks {
            self.error("`maxErrorIncrease` and `maxLatencyIncrease` go with `http` in an `experiment`", "remove them");
        }
        if metric.compares_query() && !(is_in_experiment && metric.prometheus.is_some()) {
            self.error("`maxIncrease` and `maxDecrease` go with `prometheus` in an `experiment`", "remove them");
        }
        if compares_checks && metric.failure_limit > 0 {
            self.error(
                "an experiment judges its `http` checks all together, so they have no `failureLimit`",
                "write `maxErrorIncrease: 10%` in its place",
            );
        }
        let is_points = |margin| matches!(margin, Margin::Percent(..=100.0) | Margin::Amount(..=100.0));
        if !metric.max_error_increase.is_none_or(is_points) {
            self.error("`maxErrorIncrease` is not a percentage", "write one such as 5%");
        }
        if matches!(metric.max_latency_increase, Some(Margin::Amount(_))) {
            self.error("`maxLatencyIncrease` has no unit", "write a percentage or a time, such as 20% or 30ms");
        }
        if [metric.max_increase, metric.max_decrease].iter().any(|margin| matches!(margin, Some(Margin::Time(_)))) {
            self.error("a query's value has no unit of time", "write a percentage or a number, such as 10% or 0.5");
        }
    }

    /// Checks an experiment that comes when the canary has `canary_weight` percent of the traffic.
    fn check_experiment(&mut self, experiment: &Experiment, canary_weight: u8) {
        if is_under_a_second(experiment.duration) || experiment.replicas() == 0 {
            self.error("an `experiment` has no time or no pods", "write a `duration` from 1s, and `replicas` from 1");
        }
        if !self.is_routed && (1..100).contains(&canary_weight) {
            self.error(
                "with no global port 80, pod counts give a `weight`, and an `experiment` would add its own pods to them",
                "put the experiment before the first `weight`",
            );
        }
        if experiment.weight == 0 {
            return;
        }
        let fix = "remove the experiment's `weight`; its metrics reach its pods without one";
        if !self.is_routed {
            self.error("an experiment's `weight` needs the router, and the service has no global port 80", fix);
        } else if self.settings.routing.mode != IngressMode::GatewayApi {
            self.error("this provider's router cannot split traffic three ways", fix);
        }
        let most = 100_u8.saturating_sub(canary_weight) / 2;
        if experiment.weight > most {
            self.error(
                "an experiment's two sides and the canary would get over 100%",
                format!("write a `weight` of up to {most}"),
            );
        }
    }

    fn check_background(&mut self, policy: &Policy) {
        let Some(background) = &policy.background else { return };
        if policy.canary.is_none() {
            self.error("`background` needs a canary", "remove it, or add `canary` with its steps");
        }
        if background.analysis.is_empty() {
            self.error("`background` has no metric", "list one under `analysis`");
        }
        let last = policy.steps().len().max(1);
        if background.from_step.is_some_and(|step| !(1..=last).contains(&(step as usize))) {
            self.error("`fromStep` is no step of the canary", format!("write a number from 1 to {last}"));
        }
    }

    /// Checks that the operator offers a Prometheus query called `name`, and that it can do what `metric` asks.
    fn check_query(&mut self, name: &str, metric: &Metric) {
        let queries = &self.settings.policies.queries.0;
        if let Some(query) = queries.get(name) {
            if metric.compares_query() && !query.contains("$pods") {
                self.error(
                    format!("the query {} is not about single pods, so it cannot compare two sides", quote(name)),
                    "give it `min` or `max` in place of its margin",
                );
            }
            return;
        }
        let fix = if queries.is_empty() {
            "this provider has none".into()
        } else {
            format!("choose among {}", queries.keys().cloned().collect::<Vec<_>>().join(", "))
        };
        self.error(format!("there is no query {}", quote(name)), fix);
    }

    /// Checks the HTTP `path` and the `port` of a probe or a metric.
    fn check_request(&mut self, path: Option<&str>, port: Option<u16>) {
        let is_path = |path: &str| path.starts_with('/') && path.parse::<PathAndQuery>().is_ok();
        if !path.is_none_or(is_path) {
            self.error("`http` is not a path", "write one such as /health");
        }
        let lacks_port = path.is_some() && port.is_none() && first_port(self.service).is_none();
        if port == Some(0) || lacks_port {
            self.error("a check has no port", "give it a `port`");
        }
    }

    fn check_step(&mut self, step: &CanaryStep) {
        let can_mirror = self.settings.routing.mode == IngressMode::GatewayApi && self.settings.policies.mirroring;
        match step {
            CanaryStep::Weight(weight) if *weight > 100 => self.error("a `weight` is over 100", "write a percentage"),
            CanaryStep::Header { .. } | CanaryStep::Mirror(true) if !self.is_routed => {
                self.error(
                    "`header` and `mirror` need the router, and the service has no global port 80",
                    "remove the step",
                );
            }
            CanaryStep::Header { name, value } if !is_plain_word(name) || !is_plain_word(value) => {
                self.error("a `header` is not two plain words", "use letters, digits, `-`, `_` and `.`");
            }
            CanaryStep::Mirror(true) if !can_mirror => {
                self.error("this provider's router cannot `mirror`", "remove the step");
            }
            CanaryStep::Analysis(metrics) if metrics.is_empty() => {
                self.error("an `analysis` has no metric", "list one");
            }
            _ => {}
        }
    }
}

fn is_exactly_one(conditions: &[bool]) -> bool {
    conditions.iter().filter(|holds| **holds).count() == 1
}

fn is_under_a_second(span: PolicyDuration) -> bool {
    span.0.as_secs() == 0
}

/// Whether `text` may be the name or the value of a header that a route matches on.
fn is_plain_word(text: &str) -> bool {
    (1..=MAX_HEADER_WORD_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// The least time that a rollout under `policy` takes: its timed pauses, experiments and delays, and its longest metric.
fn shortest_rollout(policy: &Policy) -> Duration {
    let mut waits = Vec::new();
    for step in policy.steps() {
        if let CanaryStep::Pause(pause) = step {
            waits.extend(pause.0);
        }
        waits.extend(step.experiment().map(|experiment| experiment.duration.0));
    }
    if let Some(blue_green) = &policy.blue_green {
        waits.extend(blue_green.promote.and_then(|pause| pause.0));
        waits.extend(blue_green.scale_down_delay.map(|span| span.0));
    }
    let measuring_time = |metric: &Metric| metric.interval().saturating_mul(metric.count().saturating_sub(1));
    waits.extend(policy.metrics().map(measuring_time).max());
    waits.into_iter().fold(Duration::ZERO, Duration::saturating_add)
}
