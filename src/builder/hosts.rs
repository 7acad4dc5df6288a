//! Which hosts lead to which of a service's ports, and which hosts a tenant may not have.

use super::{Builder, ports};
use crate::{
    base::diagnostic::{Part, ServiceNotes, quote},
    lease::looks_generated,
    manifest::service::Service,
};

pub(super) struct Route {
    pub host: String,
    /// The index of its expose.
    pub expose: usize,
    /// The port of the Service behind it.
    pub port: u32,
}

fn generated_host(builder: &Builder<'_>, service: &Service) -> Option<String> {
    let routing = &builder.settings.routing;
    routing.static_hosts.then(|| builder.id.generated_host(&service.name, &routing.domain))
}

pub(super) fn routes(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<Route> {
    let ports = ports::internal(service);
    let exposes = || service.exposes().iter().enumerate();
    // There is one generated host, so it goes to a port that has no other way in.
    let gets_generated =
        exposes().filter(|(_, expose)| expose.is_ingress()).min_by_key(|(_, expose)| !expose.hosts().is_empty());
    let generated = generated_host(builder, service);
    let mut routes = Vec::new();
    for (index, expose) in exposes() {
        if !expose.is_ingress() {
            if !expose.hosts().is_empty() {
                let message = "`accept` has no effect here, as only a global TCP port 80 goes through the router";
                notes.warn(Part::Host(index, 0), message, "add `as: 80`, or remove `accept`");
            }
            continue;
        }
        let own = generated.iter().filter(|_| gets_generated.is_some_and(|(chosen, _)| chosen == index));
        let port = ports.iter().find(|port| port.serves(expose)).map_or(80, |port| port.number);
        routes.extend(own.chain(expose.hosts()).map(|host| Route { host: host.clone(), expose: index, port }));

        let reached = generated.is_some() && gets_generated.is_some_and(|(_, chosen)| chosen.port == expose.port);
        if expose.hosts().is_empty() && !reached && !expose.has_leased_ip() {
            let fix = match generated {
                Some(_) => "list a host under `accept`; the generated host leads to another port",
                None => "list a host under `accept`, or set --deployment-ingress-domain",
            };
            notes.warn(Part::Expose(index), format!("port {} has no host, so it gets no route", expose.port), fix);
        }
    }
    routes
}

pub(super) fn check_allowed(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let routing = &builder.settings.routing;
    let own = generated_host(builder, service);
    for (index, expose) in service.exposes().iter().enumerate() {
        for (position, host) in expose.hosts().iter().enumerate().filter(|(_, host)| own.as_ref() != Some(host)) {
            let blocks = |entry: &String| {
                entry.strip_prefix('.').map_or(host == entry, |domain| host == domain || host.ends_with(entry))
            };
            let cause = if routing.blocked_hostnames.iter().any(blocks)
                || [&builder.settings.pods.public_hostname, &routing.domain].contains(&host)
            {
                "is blocked by this provider"
            } else if looks_generated(host, &routing.domain) {
                "is reserved for the service that it is generated for"
            } else if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
                "is an IP address, and a route needs a name"
            } else {
                continue;
            };
            notes.error(
                Part::Host(index, position),
                format!("hostname {} {cause}", quote(host)),
                "accept a domain of your own",
            );
        }
    }
}
