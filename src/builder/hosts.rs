//! Which hosts lead to which of a service's ports.

use super::{context::Builder, ports};
use crate::{
    base::{diagnostic::ServicePart, notes::ServiceNotes},
    lease::LeaseId,
    manifest::{
        Group,
        service::{Expose, Service},
    },
    settings::Settings,
};

/// One host, and the port that the router sends its requests to.
pub(super) struct Route {
    pub host: String,
    /// The index of the expose that it comes from.
    pub expose: usize,
    /// The port of the Service behind it.
    pub port: u32,
}

/// The host that the provider makes up for `service`, if it generates hosts.
pub(super) fn generated_host(builder: &Builder<'_>, service: &Service) -> Option<String> {
    let routing = &builder.settings.routing;
    routing.static_hosts.then(|| builder.id.generated_host(&service.name, &routing.domain))
}

/// The hosts at which `lease` answers if it runs `group`: each service's own, and then its generated one.
pub(crate) fn of_group(lease: &LeaseId, group: &Group, settings: &Settings) -> Vec<String> {
    let builder = Builder::new(lease, group, settings);
    let mut hosts = Vec::new();
    for service in &group.services {
        hosts.extend(service.accepted_hosts().cloned());
        hosts.extend(generated_host_target(service).and(generated_host(&builder, service)));
    }
    hosts
}

/// The expose that the generated host leads to, and its index. There is one such host, so it goes to a port that has no
/// other way in.
fn generated_host_target(service: &Service) -> Option<(usize, &Expose)> {
    let routed = service.exposes().iter().enumerate().filter(|(_, expose)| expose.is_ingress());
    routed.min_by_key(|(_, expose)| !expose.hosts().is_empty())
}

/// The service's routes, in the order of its exposes. Warns of hosts and ports that get none.
pub(super) fn routes(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<Route> {
    let ports = ports::internal(service);
    let generated = generated_host(builder, service);
    let target = generated_host_target(service);
    let mut routes = Vec::new();
    for (index, expose) in service.exposes().iter().enumerate() {
        if !expose.is_ingress() {
            if !expose.hosts().is_empty() {
                let message = "`accept` has no effect here, as only a global TCP port 80 goes through the router";
                notes.warn(ServicePart::Host(index, 0), message, "add `as: 80`, or remove `accept`");
            }
            continue;
        }
        let port = ports.iter().find(|port| port.serves(expose)).map_or(80, |port| port.number);
        let route = |host: &String| Route { host: host.clone(), expose: index, port };
        if let Some(host) = &generated
            && target.is_some_and(|(target_index, _)| target_index == index)
        {
            routes.push(route(host));
        }
        routes.extend(expose.hosts().iter().map(route));

        let has_generated_host = generated.is_some() && target.is_some_and(|(_, target)| target.port == expose.port);
        if expose.hosts().is_empty() && !has_generated_host && !expose.has_leased_ip() {
            let fix = match generated {
                Some(_) => "list a host under `accept`; the generated host leads to another port",
                None => "list a host under `accept`, or set --deployment-ingress-domain",
            };
            notes.warn(
                ServicePart::Expose(index),
                format!("port {} has no host, so it gets no route", expose.port),
                fix,
            );
        }
    }
    routes
}
