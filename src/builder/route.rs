//! An Ingress or an HTTPRoute for each host.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, hosts::Route, http_options, labels, service::route_backend};
use crate::{
    diagnostic::{Part, ServiceNotes},
    manifest::service::Service,
    settings::{RoutingSettings, value::IngressMode},
};

pub(crate) const INGRESS_CLASS: &str = "akash-ingress-class";

pub(super) fn build(
    lease: &Builder<'_>,
    service: &Service,
    routes: &[Route],
    notes: &mut ServiceNotes<'_>,
) -> Vec<Object> {
    let (routing, backend) = (&lease.settings.routing, route_backend(lease, service));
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
            let (kind, spec) = match routing.mode {
                IngressMode::Ingress => (Kind::Ingress, ingress(route, &backend)),
                IngressMode::GatewayApi => (Kind::HttpRoute, http_route(route, &backend, routing)),
            };
            let object = lease.service_object(service, kind, &route.host, json!({"spec": spec}));
            object
                .labelled(labels::lease_id(lease.id))
                .annotated(annotations.clone())
                .claiming(Kind::ProviderHost, route.host.clone())
        }));
    }
    objects
}

fn ingress(route: &Route, backend: &str) -> Value {
    let backend = json!({"service": {"name": backend, "port": {"number": route.port}}});
    json!({
        "ingressClassName": INGRESS_CLASS,
        "rules": [{"host": route.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
    })
}

fn http_route(route: &Route, backend: &str, routing: &RoutingSettings) -> Value {
    json!({
        "parentRefs": [{
            "group": "gateway.networking.k8s.io",
            "kind": "Gateway",
            "namespace": routing.gateway_namespace,
            "name": routing.gateway_name,
        }],
        "hostnames": [route.host],
        "rules": [{
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "backendRefs": [{"name": backend, "port": route.port}],
        }],
    })
}
