//! Finds the policy that applies to a service, and the defaults for what it leaves out.

use std::time::Duration;

use crate::{
    manifest::{
        policy::{Policy, Probe},
        service::{Protocol, Service},
    },
    settings::Settings,
};

/// Kubernetes's defaults for a probe's `periodSeconds` and `failureThreshold`.
const DEFAULT_PROBE_PERIOD: Duration = Duration::from_secs(10);
const DEFAULT_PROBE_FAILURES: u16 = 3;

/// How long Kubernetes lets a container run after SIGTERM, unless its pod says otherwise.
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// The service's own policy, or else the operator's default. A policy that cannot be read counts as an empty one.
pub(crate) fn of(service: &Service, settings: &Settings) -> Policy {
    match Policy::of(service) {
        Some((_, parsed)) => parsed.unwrap_or_default(),
        None => settings.pods.default_policy.policy.clone(),
    }
}

/// How long a pod of the service must stay ready before it counts as available.
pub(crate) fn min_ready(service: &Service, settings: &Settings) -> Duration {
    of(service, settings).min_ready.map_or(settings.pods.min_ready, |span| span.0)
}

/// Whether an update of the service starts no new pod until the one that it replaces has stopped.
pub(crate) fn stops_before_starting(service: &Service, settings: &Settings) -> bool {
    service.is_stateful() || service.count == 1 || of(service, settings).recreate
}

/// The most pods that the provider lets an update of the service have beyond its leased count.
pub(crate) fn allowed_extra_pods(service: &Service, settings: &Settings) -> u32 {
    let limits = &settings.policies;
    let percent = if service.resources.gpu.units > 0 { limits.gpu_surge } else { limits.surge };
    (service.count as usize).saturating_mul(percent).div_ceil(100).try_into().unwrap_or(u32::MAX)
}

/// How long a pod under `policy` may run after SIGTERM.
pub(crate) fn grace(policy: &Policy, settings: &Settings) -> Duration {
    policy.grace.map_or(DEFAULT_GRACE, |span| span.0.min(settings.policies.max_grace))
}

/// How long the service's probes let a container run before it must be ready. The pod shows no progress in that time.
pub(crate) fn startup_allowance(service: &Service, settings: &Settings) -> Duration {
    let Policy { startup, readiness, .. } = of(service, settings);
    let delay = |probe: &Probe| probe.delay.map_or(Duration::ZERO, |span| span.0);
    let all_tries = |probe: &Probe| {
        let period = probe.period.map_or(DEFAULT_PROBE_PERIOD, |span| span.0);
        delay(probe).saturating_add(period.saturating_mul(probe.failures.unwrap_or(DEFAULT_PROBE_FAILURES).into()))
    };
    let longest = startup.as_ref().map(all_tries).max(readiness.as_ref().map(delay));
    longest.unwrap_or_default().min(settings.policies.max_rollout)
}

/// The port of a probe or a metric that names none: the first behind the router, or else the first TCP port.
pub(crate) fn first_port(service: &Service) -> Option<u32> {
    let tcp = service.exposes().iter().filter(|expose| expose.proto == Protocol::Tcp);
    tcp.min_by_key(|expose| !expose.is_ingress()).map(|expose| expose.port)
}
