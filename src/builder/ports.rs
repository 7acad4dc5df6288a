//! Gives each exposed port a number of its own in a Service.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::manifest::service::{Expose, Protocol, Service};

/// Where ports are numbered from when both of their own numbers are taken.
const FIRST_SPARE_PORT: u32 = 61000;

/// One port of a Kubernetes Service.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ServicePort {
    /// The index of the first expose that it serves.
    pub index: usize,
    /// The port that the tenant asked for.
    pub external: u32,
    /// The Service's port: `external`, unless an earlier expose sends that elsewhere.
    pub number: u32,
    /// The container's port.
    pub target: u32,
    pub protocol: Protocol,
}

impl ServicePort {
    /// Whether this is the port that `expose` asks for.
    pub fn serves(&self, expose: &Expose) -> bool {
        (self.external, self.target, self.protocol) == (expose.effective_port(), expose.port, expose.proto)
    }

    /// The entry in `spec.ports` of the Service.
    pub fn to_json(self) -> Value {
        let name = format!("{}-{}", self.index, self.external);
        json!({"name": name, "port": self.number, "targetPort": self.target, "protocol": self.protocol})
    }
}

/// The ports of the Service that has the service's own name: all of them.
pub(crate) fn internal(service: &Service) -> Vec<ServicePort> {
    // The Go provider puts only the other exposes here, so those keep their numbers.
    let (forwarded, others): (Vec<_>, Vec<_>) =
        service.exposes().iter().enumerate().partition(|(_, expose)| expose.is_node_port());
    assign_numbers(others.into_iter().chain(forwarded))
}

/// The ports of the NodePort Service.
pub(crate) fn forwarded(service: &Service) -> Vec<ServicePort> {
    assign_numbers(service.exposes().iter().enumerate().filter(|(_, expose)| expose.is_node_port()))
}

/// Makes a port of each distinct expose. The first to ask for a number gets it; a later one gets its container's port,
/// or else a spare number.
fn assign_numbers<'a>(exposes: impl Iterator<Item = (usize, &'a Expose)>) -> Vec<ServicePort> {
    let mut seen = HashSet::new();
    let mut taken = HashSet::new();
    let mut ports: Vec<(ServicePort, bool)> = Vec::new();
    for (index, expose) in exposes {
        let external = expose.effective_port();
        if seen.insert((external, expose.port, expose.proto)) {
            let port = ServicePort { index, external, number: external, target: expose.port, protocol: expose.proto };
            let has_number = taken.insert((external, expose.proto));
            ports.push((port, has_number));
        }
    }
    for (port, _) in ports.iter_mut().filter(|(_, has_number)| !has_number) {
        let mut candidates = std::iter::once(port.target).chain(FIRST_SPARE_PORT..=u16::MAX.into());
        port.number = candidates.find(|number| !taken.contains(&(*number, port.protocol))).unwrap_or(port.target);
        taken.insert((port.number, port.protocol));
    }
    ports.into_iter().map(|(port, _)| port).collect()
}
