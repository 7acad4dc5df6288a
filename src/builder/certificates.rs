//! TLS for a tenant's own hosts: a cert-manager Certificate for each, and what puts it on the host's route.

use serde_json::{Value, json};

use super::{Builder, Kind, Object};
use crate::{
    base::diagnostic::{Part, ServiceNotes},
    lease::dns::short_digest,
    manifest::service::{Expose, Service},
    settings::value::IngressMode,
};

/// Of one lease. Each is an order with the operator's certificate authority, which limits those.
const MAX_CERTIFICATES: usize = 25;

/// The hosts that get one. Generated hosts are the operator's, and come under the router's own certificate.
pub(super) fn hosts<'a>(builder: &Builder<'a>) -> impl Iterator<Item = &'a String> {
    let routed = builder.group.services.iter().flat_map(Service::exposes).filter(|expose| expose.is_ingress());
    routed.flat_map(Expose::hosts).take(if builder.settings.routing.cert_issuer.is_empty() {
        0
    } else {
        MAX_CERTIFICATES
    })
}

pub(super) fn secret_name(host: &str) -> String {
    format!("tls-{}", short_digest(host, 20))
}

pub(super) fn build(builder: &Builder<'_>, service: &Service, notes: &mut ServiceNotes<'_>) -> Vec<Object> {
    let (routing, mut objects) = (&builder.settings.routing, Vec::new());
    let routed = service
        .exposes()
        .iter()
        .enumerate()
        .filter(|(_, expose)| expose.is_ingress() && !routing.cert_issuer.is_empty());
    for (part, host) in
        routed.flat_map(|(index, e)| e.hosts().iter().enumerate().map(move |(at, host)| (Part::Host(index, at), host)))
    {
        if !hosts(builder).any(|covered| covered == host) {
            notes.warn(
                part,
                format!("only a lease's first {MAX_CERTIFICATES} hosts get a certificate"),
                "serve the others through a proxy of your own",
            );
            break;
        }
        let issuer = json!({"group": "cert-manager.io", "kind": "ClusterIssuer", "name": routing.cert_issuer});
        let certificate =
            (Kind::Certificate, json!({"secretName": secret_name(host), "dnsNames": [host], "issuerRef": issuer}));
        let listener =
            (routing.mode == IngressMode::GatewayApi).then(|| (Kind::ListenerSet, listener_set(builder, host)));
        objects.extend([certificate].into_iter().chain(listener).map(|(kind, spec)| {
            builder
                .service_object(service, kind, host, json!({"spec": spec}))
                .claiming(Kind::ProviderHost, host.clone())
        }));
    }
    objects
}

/// In Gateway API, TLS ends at a listener and not at a route.
fn listener_set(builder: &Builder<'_>, host: &str) -> Value {
    let routing = &builder.settings.routing;
    let tls =
        json!({"mode": "Terminate", "certificateRefs": [{"group": "", "kind": "Secret", "name": secret_name(host)}]});
    json!({
        "parentRef": {"group": "gateway.networking.k8s.io", "kind": "Gateway", "namespace": routing.gateway_namespace, "name": routing.gateway_name},
        "listeners": [{"name": "https", "hostname": host, "port": 443, "protocol": "HTTPS", "tls": tls}],
    })
}
