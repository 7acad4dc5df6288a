//! Names derived from a service's name. Each is the Go provider's where that is valid, and is shortened
//! with a digest where it is not. None depends on another service.

use crate::{
    lease::{
        LeaseId,
        dns::{MAX_LABEL_CHARS, fit_label, short_digest},
    },
    manifest::service::{Expose, Service},
};

/// The controller adds 11 characters to a StatefulSet's name to make a label value.
const MAX_STATEFUL_SET: usize = MAX_LABEL_CHARS - 11;

fn label(wanted: String) -> String {
    fit_label(wanted, MAX_LABEL_CHARS)
}

pub(crate) fn workload(service: &Service) -> String {
    fit_label(service.name.clone(), if service.is_stateful() { MAX_STATEFUL_SET } else { MAX_LABEL_CHARS })
}

pub(crate) fn node_port_service(service: &str) -> String {
    label(format!("{service}-np"))
}

pub(crate) fn headless_service(service: &str) -> String {
    label(format!("{service}-headless"))
}

pub(crate) fn http_service(service: &str) -> String {
    label(format!("{service}-http"))
}

pub(crate) fn canary(service: &str) -> String {
    label(format!("{service}-canary"))
}

/// The same `seed` gives the same name, which keeps a job from running twice.
pub(crate) fn job(service: &str, purpose: &str, seed: &str) -> String {
    label(format!("{service}-{purpose}-{}", short_digest(seed, 8)))
}

/// `endpoint` is given only when the service has this port on an earlier endpoint too.
pub(crate) fn leased_ip_service(service: &str, port: u32, protocol: &str, endpoint: Option<&str>) -> String {
    let suffix = endpoint.map(|endpoint| format!("-{endpoint}")).unwrap_or_default();
    label(format!("{service}-ip-{port}-{}{suffix}", protocol.to_lowercase()))
}

pub(crate) fn volume(service: &str, volume: &str) -> String {
    label(format!("{service}-{volume}"))
}

pub(crate) fn registry_secret(service: &str) -> String {
    format!("docker-creds-{service}")
}

pub(crate) fn leased_ip_record(id: &LeaseId, expose: &Expose) -> String {
    leased_port(&id.ip_sharing_key(&expose.ip), expose.proto.as_str(), expose.effective_port())
}

/// The name of the record of one port on a leased IP.
pub(crate) fn leased_port(sharing_key: &str, protocol: &str, port: u32) -> String {
    format!("{sharing_key}-{protocol}-{port}").to_lowercase()
}
