//! TLS for a tenant's own hosts: a cert-manager Certificate for each, and what puts it on the host's route.

use serde_json::{Value, json};

use crate::{
    base::{diagnostic::ServicePart, notes::ServiceNotes},
    builder::{context::Builder, kind::Kind, object::Object},
    lease::dns::short_digest,
    manifest::service::Service,
    settings::{RoutingSettings, value::IngressMode},
};

/// The limit on one lease's certificates. Each is a request to the operator's certificate authority, which limits
/// those.
pub(crate) const MAX_CERTIFICATES: usize = 25;

/// Whether `host` gets a certificate. Generated hosts are the operator's, and come under the router's own certificate.
pub(super) fn covers(builder: &Builder<'_>, host: &str) -> bool {
    if builder.settings.routing.cert_issuer.is_empty() {
        return false;
    }
    builder
        .group
        .services
        .iter()
        .flat_map(Service::accepted_hosts)
        .take(MAX_CERTIFICATES)
        .any(|covered| covered == host)
}

/// The name of the Secret that cert-manager stores the certificate of `host` in.
pub(super) fn secret_name(host: &str) -> String {
    format!("tls-{}", short_digest(host, 20))
}

/// Builds the TLS objects of the service's own hosts, up to the first that is over the lease's limit.
pub(in crate::builder) fn build(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<Object> {
    let routing = &builder.settings.routing;
    let mut objects = Vec::new();
    if routing.cert_issuer.is_empty() {
        return objects;
    }
    for (index, expose) in service.exposes().iter().enumerate().filter(|(_, expose)| expose.is_ingress()) {
        for (position, host) in expose.hosts().iter().enumerate() {
            if !covers(builder, host) {
                notes.warn(
                    ServicePart::Host(index, position),
                    format!("only a lease's first {MAX_CERTIFICATES} hosts get a certificate"),
                    "serve the others through a proxy of your own",
                );
                return objects;
            }
            let object = |kind, spec: Value| {
                builder
                    .service_object(service, kind, host, json!({"spec": spec}))
                    .claiming(Kind::ProviderHost, host.clone())
            };
            objects.push(object(Kind::Certificate, certificate_spec(routing, host)));
            if routing.mode == IngressMode::GatewayApi {
                objects.push(object(Kind::ListenerSet, listener_set_spec(routing, host)));
            }
        }
    }
    objects
}

fn certificate_spec(routing: &RoutingSettings, host: &str) -> Value {
    let issuer = json!({"group": "cert-manager.io", "kind": "ClusterIssuer", "name": routing.cert_issuer});
    json!({"secretName": secret_name(host), "dnsNames": [host], "issuerRef": issuer})
}

/// The ListenerSet that adds `host` to the Gateway. In Gateway API, TLS ends at a listener and not at a route.
fn listener_set_spec(routing: &RoutingSettings, host: &str) -> Value {
    let tls =
        json!({"mode": "Terminate", "certificateRefs": [{"group": "", "kind": "Secret", "name": secret_name(host)}]});
    json!({
        "parentRef": {
            "group": "gateway.networking.k8s.io",
            "kind": "Gateway",
            "namespace": routing.gateway_namespace,
            "name": routing.gateway_name,
        },
        "listeners": [{"name": "https", "hostname": host, "port": 443, "protocol": "HTTPS", "tls": tls}],
    })
}
