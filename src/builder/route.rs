//! An Ingress or an HTTPRoute for each host.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, certificates, hosts::Route, http_options, labels, service::route_backend};
use crate::{
    base::diagnostic::{Part, ServiceNotes},
    manifest::service::Service,
    settings::{RoutingSettings, value::IngressMode},
};

pub(crate) const INGRESS_CLASS: &str = "akash-ingress-class";

pub(super) fn build(
    builder: &Builder<'_>,
    service: &Service,
    routes: &[Route],
    notes: &mut ServiceNotes<'_>,
) -> Vec<Object> {
    let (routing, backend) = (&builder.settings.routing, route_backend(builder, service));
    let mut objects = Vec::new();
    for routes in routes.chunk_by(|a, b| a.expose == b.expose) {
        let Some((index, expose)) = routes.first().and_then(|r| Some((r.expose, service.exposes().get(r.expose)?)))
        else {
            continue;
        };
        let mut lacks = |option: &str, why: &str| {
            notes.warn(Part::Expose(index), format!("HTTP option `{option}` {why}"), "remove it, or ask the provider");
        };
        let annotations = match routing.mode {
            IngressMode::Ingress => http_options::for_ingress(&expose.http_options, &mut lacks),
            IngressMode::GatewayApi => http_options::for_gateway(&expose.http_options, routing, &mut lacks),
        };
        objects.extend(routes.iter().map(|route| {
            let has_tls = certificates::hosts(builder).any(|host| *host == route.host);
            let (kind, spec) = match routing.mode {
                IngressMode::Ingress => (Kind::Ingress, ingress(route, &backend, has_tls)),
                IngressMode::GatewayApi => (Kind::HttpRoute, http_route(route, &backend, routing, has_tls)),
            };
            // A redirect would loop behind a proxy that calls over HTTP, and would come before the certificate is issued.
            let plain_too = (has_tls && kind == Kind::Ingress)
                .then(|| ("nginx.ingress.kubernetes.io/ssl-redirect".into(), "false".into()));
            let object = builder.service_object(service, kind, &route.host, json!({"spec": spec}));
            object
                .labelled(labels::lease_id(builder.id))
                .annotated(annotations.clone())
                .annotated(plain_too)
                .claiming(Kind::ProviderHost, route.host.clone())
        }));
    }
    objects
}

fn ingress(route: &Route, backend: &str, has_tls: bool) -> Value {
    let backend = json!({"service": {"name": backend, "port": {"number": route.port}}});
    json!({
        "ingressClassName": INGRESS_CLASS,
        "tls": has_tls.then(|| json!([{"hosts": [route.host], "secretName": certificates::secret_name(&route.host)}])),
        "rules": [{"host": route.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
    })
}

fn http_route(route: &Route, backend: &str, routing: &RoutingSettings, has_tls: bool) -> Value {
    const GROUP: &str = "gateway.networking.k8s.io";
    let gateway = json!({"group": GROUP, "kind": "Gateway", "namespace": routing.gateway_namespace, "name": routing.gateway_name});
    let listeners = has_tls.then(|| json!({"group": GROUP, "kind": "ListenerSet", "name": route.host}));
    json!({
        "parentRefs": std::iter::once(gateway).chain(listeners).collect::<Vec<_>>(),
        "hostnames": [route.host],
        "rules": [{
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "backendRefs": [{"name": backend, "port": route.port}],
        }],
    })
}
