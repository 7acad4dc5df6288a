//! The hostnames that a tenant may not have.

use crate::{
    base::{
        diagnostic::{ServicePart, quote},
        notes::ServiceNotes,
    },
    builder::{context::Builder, hosts::generated_host},
    lease::looks_generated,
    manifest::service::Service,
    settings::Settings,
};

/// Notes an error for each host under `accept` that the service may not have. Its own generated host is allowed.
pub(in crate::builder) fn check(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) {
    let generated = generated_host(builder, service);
    for (index, expose) in service.exposes().iter().enumerate() {
        for (position, host) in expose.hosts().iter().enumerate() {
            if generated.as_ref() != Some(host)
                && let Some(cause) = why_forbidden(host, builder.settings)
            {
                let message = format!("hostname {} {cause}", quote(host));
                notes.error(ServicePart::Host(index, position), message, "accept a domain of your own");
            }
        }
    }
}

/// Why no tenant may accept `host`, as the rest of a sentence about it; `None` if any may.
fn why_forbidden(host: &str, settings: &Settings) -> Option<&'static str> {
    let routing = &settings.routing;
    let is_blocked = routing.blocked_hostnames.iter().any(|entry| blocks(entry, host));
    if is_blocked || host == settings.pods.public_hostname || host == routing.domain {
        Some("is blocked by this provider")
    } else if looks_generated(host, &routing.domain) {
        Some("is reserved for the service that it is generated for")
    } else if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        Some("is an IP address, and a route needs a name")
    } else {
        None
    }
}

/// Whether an `entry` of the block list covers `host`. One that starts with a dot covers a domain and all under it.
fn blocks(entry: &str, host: &str) -> bool {
    match entry.strip_prefix('.') {
        Some(domain) => host == domain || host.ends_with(entry),
        None => host == entry,
    }
}
