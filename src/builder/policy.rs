//! Finds the policy that applies to a service, and the defaults for what it leaves out.

use std::time::Duration;

use crate::{
    manifest::{
        policy::Policy,
        service::{Protocol, Service},
    },
    settings::Settings,
};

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

/// The port of a probe or a metric that names none: the first behind the router, or else the first TCP port.
pub(crate) fn first_port(service: &Service) -> Option<u32> {
    let tcp = service.exposes().iter().filter(|expose| expose.proto == Protocol::Tcp);
    tcp.min_by_key(|expose| !expose.is_ingress()).map(|expose| expose.port)
}
