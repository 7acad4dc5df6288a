//! Names derived from a service's name. Each is the Go provider's where that is valid, and is shortened
//! with a digest where it is not. None depends on another service.

use crate::{
    lease::{
        LeaseId,
        dns::{MAX_LABEL_CHARS, fit_label, short_digest},
    },
    manifest::service::{Expose, Service, ServiceName},
};

/// The longest name of a StatefulSet. Its controller adds 11 characters to the name to make a label value.
const MAX_STATEFUL_SET_CHARS: usize = MAX_LABEL_CHARS - 11;

/// Shortens `wanted` to a DNS label, if it is too long for one.
fn label(wanted: String) -> String {
    fit_label(wanted, MAX_LABEL_CHARS)
}

/// The name of the service's Deployment or StatefulSet.
pub(crate) fn workload(service: &Service) -> String {
    fit_label(service.name.to_string(), if service.is_stateful() { MAX_STATEFUL_SET_CHARS } else { MAX_LABEL_CHARS })
}

pub(crate) fn node_port_service(service: &ServiceName) -> String {
    label(format!("{service}-np"))
}

pub(crate) fn headless_service(service: &ServiceName) -> String {
    label(format!("{service}-headless"))
}

/// The name of the Service behind the routes, where that is not the service's main one.
pub(crate) fn http_service(service: &ServiceName) -> String {
    label(format!("{service}-http"))
}

/// The name of the canary's Deployment and of its Service.
pub(crate) fn canary(service: &ServiceName) -> String {
    label(format!("{service}-canary"))
}

/// The name of the Deployment and of the Service of one side of an experiment.
pub(crate) fn experiment_side(service: &ServiceName, side: &str) -> String {
    label(format!("{service}-{side}"))
}

/// The name of a Job. The same `seed` gives the same name, which keeps a job from running twice.
pub(crate) fn job(service: &ServiceName, purpose: &str, seed: &str) -> String {
    label(format!("{service}-{purpose}-{}", short_digest(seed, 8)))
}

/// The name of the LoadBalancer Service of one port on a leased IP. `endpoint` is given only when the service has this
/// port on an earlier endpoint too.
pub(crate) fn leased_ip_service(service: &ServiceName, port: u32, protocol: &str, endpoint: Option<&str>) -> String {
    let suffix = endpoint.map(|endpoint| format!("-{endpoint}")).unwrap_or_default();
    label(format!("{service}-ip-{port}-{}{suffix}", protocol.to_lowercase()))
}

/// The name of a pod's volume, and of its claim template.
pub(crate) fn volume(service: &ServiceName, volume: &str) -> String {
    label(format!("{service}-{volume}"))
}

pub(crate) fn registry_secret(service: &ServiceName) -> String {
    format!("docker-creds-{service}")
}

/// The name of the ProviderLeasedIP for `expose`.
pub(crate) fn leased_ip_record(id: &LeaseId, expose: &Expose) -> String {
    leased_port(&id.ip_sharing_key(&expose.ip), expose.proto.as_str(), expose.effective_port())
}

/// The name of the ProviderLeasedIP of one port on a leased IP.
pub(crate) fn leased_port(sharing_key: &str, protocol: &str, port: u32) -> String {
    format!("{sharing_key}-{protocol}-{port}").to_lowercase()
}

/// The name of the NetworkPolicy that lets a service call the API server.
pub(crate) fn api_server_policy(service: &ServiceName) -> String {
    format!("akash-apiserver-{service}")
}
