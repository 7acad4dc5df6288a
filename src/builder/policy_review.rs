//! What a policy may not ask for.

use std::time::Duration;

use super::{Builder, policy::first_port};
use crate::{
    base::diagnostic::{Part, ServiceNotes, quote},
    manifest::{
        policy::{CanaryStep, Metric, Policy, Probe, Span, VARIABLE},
        service::{Expose, Service},
    },
    settings::{
        Settings,
        value::{IngressMode, Show},
    },
};

const MAX_STEPS: usize = 32;
/// Of one list of jobs, and of one policy's metrics.
const MAX_ITEMS: usize = 16;
const MAX_MEASUREMENTS: u32 = 1000;
const MAX_DRAIN: Duration = Duration::from_mins(5);

type Fault = (bool, String, String);

fn rule(is_broken: bool, cause: impl Into<String>, fix: impl Into<String>) -> Fault {
    (is_broken, cause.into(), fix.into())
}

fn is_one<const N: usize>(given: [bool; N]) -> bool {
    given.into_iter().filter(|is_given| *is_given).count() == 1
}

fn check_request(path: Option<&String>, port: Option<u16>, service: &Service) -> [Fault; 2] {
    let is_path = |path: &String| path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok();
    [
        rule(!path.is_none_or(is_path), "`http` is not a path", "write one such as /health"),
        rule(
            port == Some(0) || (path.is_some() && port.is_none() && first_port(service).is_none()),
            "a check has no port",
            "give it a `port`",
        ),
    ]
}

fn check_probe((name, probe): (&str, &Probe), service: &Service) -> Vec<Fault> {
    let has_one = is_one([probe.http.is_some(), probe.tcp.is_some(), probe.exec.is_some(), probe.grpc.is_some()]);
    let has_zero =
        [probe.tcp, probe.grpc, probe.failures].contains(&Some(0)) || probe.exec.as_ref().is_some_and(Vec::is_empty);
    let is_quick = [probe.period, probe.timeout].into_iter().flatten().any(|span| span.0.as_secs() == 0);
    let own = [
        rule(!has_one, format!("`{name}` does not say how to probe"), "give it one of http, tcp, exec and grpc"),
        rule(
            has_zero || is_quick,
            format!("`{name}` has a value that is empty or too small"),
            "write ports and counts from 1, and times from 1s",
        ),
    ];
    own.into_iter().chain(check_request(probe.http.as_ref(), probe.port, service)).collect()
}

fn check_metric(metric: &Metric, service: &Service, settings: &Settings) -> Vec<Fault> {
    let queries = &settings.policies.queries.0;
    // A kubelet forwards into the pod's network namespace, and these runtimes have their own network stack.
    let is_sandboxed = service.tee().is_some()
        || ["gvisor", "runsc", "kata"].iter().any(|name| settings.pods.runtime_class.contains(name));
    let unknown = metric.prometheus.as_ref().filter(|name| !queries.contains_key(*name));
    let known = if queries.is_empty() {
        "this provider has none".into()
    } else {
        format!("choose among {}", queries.keys().cloned().collect::<Vec<_>>().join(", "))
    };
    let own = [
        rule(
            !is_one([metric.http.is_some(), metric.job.is_some(), metric.prometheus.is_some()]),
            "a metric does not say what to measure",
            "give it one of http, job and prometheus",
        ),
        rule(unknown.is_some(), format!("there is no query {}", quote(unknown.map_or("", String::as_str))), known),
        rule(
            metric.prometheus.is_some() != metric.min.or(metric.max).is_some(),
            "`min` and `max` go with `prometheus`, which needs one of them",
            "add or remove one",
        ),
        rule(
            !(1..=MAX_MEASUREMENTS).contains(&metric.count()) || metric.failure_limit >= metric.count(),
            "a metric's `count` is out of range",
            "write one above its `failureLimit`, up to 1000",
        ),
        rule(
            metric.http.is_some() && is_sandboxed,
            "an `http` metric cannot reach into this service's sandbox",
            "measure with a `job`",
        ),
        rule(metric.interval().as_secs() == 0, "a metric's `interval` is too short", "write 1s or more"),
    ];
    own.into_iter().chain(check_request(metric.http.as_ref(), metric.port, service)).collect()
}

fn check_step(step: &CanaryStep, is_routed: bool, settings: &Settings) -> Fault {
    let is_word = |text: &str| {
        (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    match step {
        CanaryStep::Weight(weight) => rule(*weight > 100, "a `weight` is over 100", "write a percentage"),
        CanaryStep::Header { .. } | CanaryStep::Mirror(true) if !is_routed => rule(
            true,
            "`header` and `mirror` need the router, and the service has no global port 80",
            "remove the step",
        ),
        CanaryStep::Header { name, value } => rule(
            !is_word(name) || !is_word(value),
            "a `header` is not two plain words",
            "use letters, digits, `-`, `_` and `.`",
        ),
        CanaryStep::Mirror(true) => {
            let can_mirror = settings.routing.mode == IngressMode::GatewayApi && settings.policies.mirroring;
            rule(!can_mirror, "this provider's router cannot `mirror`", "remove the step")
        }
        CanaryStep::Analysis(metrics) => rule(metrics.is_empty(), "an `analysis` has no metric", "list one"),
        _ => rule(false, "", ""),
    }
}

pub(super) fn review(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let Some((index, policy)) = Policy::of(service) else { return };
    let (part, settings) = (Part::Env(index), builder.settings);
    let policy = match policy {
        Ok(policy) => policy,
        Err(cause) => {
            return notes.error(
                part,
                format!("{VARIABLE} cannot be read: {cause}"),
                "write one line of YAML or JSON, as `leasehold policy-schema` describes",
            );
        }
    };
    let (limits, is_routed, jobs) =
        (&settings.policies, service.exposes().iter().any(Expose::is_ingress), &policy.jobs);
    let is_too_long = |span: Option<Span>| span.is_some_and(|span| span.0 > MAX_DRAIN);
    let is_slow =
        policy.all_jobs().any(|job| job.deadline.is_some_and(|span| span.0.as_secs() == 0 || span.0 > limits.max_job));
    let most_items =
        [&jobs.provision, &jobs.upgrade, &jobs.close].map(Vec::len).into_iter().chain([policy.metrics().count()]).max();
    let mut faults = vec![
        rule(
            policy.ways_to_update() > 1,
            "it has more than one way to update",
            "keep one of surge, canary and blueGreen",
        ),
        rule(
            policy.steps().len() > MAX_STEPS || most_items > Some(MAX_ITEMS),
            "it has too many steps, metrics or jobs",
            "use up to 32 steps, and 16 of the others",
        ),
        rule(
            policy.affinity && !(is_routed && policy.canary.is_some()),
            "`affinity` needs a canary and a global port 80",
            "remove it",
        ),
        rule(
            is_too_long(policy.drain) || is_too_long(policy.min_ready),
            "`drain` or `minReady` is too long",
            "write up to 5m",
        ),
        rule(is_slow, "a job's `deadline` is out of range", format!("write from 1s to {}", limits.max_job.show())),
        rule(
            policy.all_jobs().any(|job| job.command.is_empty() || job.retries > 10),
            "a job has no `command`, or too many `retries`",
            "give it one, and up to 10",
        ),
        rule(
            length(&policy) > limits.max_rollout,
            "its pauses and analyses take too long",
            format!("keep them within {}", limits.max_rollout.show()),
        ),
    ];
    faults.extend(policy.probes().flat_map(|probe| check_probe(probe, service)));
    faults.extend(policy.metrics().take(MAX_ITEMS).flat_map(|metric| check_metric(metric, service, settings)));
    faults.extend(policy.steps().iter().take(MAX_STEPS).map(|step| check_step(step, is_routed, settings)));
    for (_, cause, fix) in faults.into_iter().filter(|(is_broken, ..)| *is_broken) {
        notes.error(part, format!("{VARIABLE}: {cause}"), fix);
    }
    if service.is_stateful() && policy.ways_to_update() > 0 {
        notes.warn(
            part,
            "a service with a persistent volume is always updated in place",
            "remove surge, canary and blueGreen from its policy",
        );
    }
}

/// The least time that its steps take.
fn length(policy: &Policy) -> Duration {
    let paused =
        policy.steps().iter().filter_map(|step| if let CanaryStep::Pause(pause) = step { pause.0 } else { None });
    let delayed = policy
        .blue_green
        .iter()
        .flat_map(|it| [it.promote.and_then(|pause| pause.0), it.scale_down_delay.map(|span| span.0)])
        .flatten();
    let measured =
        policy.metrics().map(|metric| metric.interval().saturating_mul(metric.count().saturating_sub(1))).max();
    paused.chain(delayed).chain(measured).fold(Duration::ZERO, Duration::saturating_add)
}
