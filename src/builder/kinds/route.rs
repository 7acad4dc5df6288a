//! An Ingress or an HTTPRoute for each host.

use serde_json::{Value, json};

use super::{certificates, gateway_policies::PolicySpecs, http_options, service::route_backend};
use crate::{
    base::{diagnostic::ServicePart, json::object_of, notes::ServiceNotes},
    builder::{context::Builder, hosts::Route, kind::Kind, labels, object::Object},
    manifest::service::Service,
    settings::{RoutingSettings, value::IngressMode},
};

/// The `ingressClassName` of every Ingress, as under the Go provider.
pub(crate) const INGRESS_CLASS: &str = "akash-ingress-class";

/// Builds the objects of each of the service's `routes`, and warns of the HTTP options that the router does not honour.
pub(in crate::builder) fn build(
    builder: &Builder<'_>,
    service: &Service,
    routes: &[Route],
    notes: &mut ServiceNotes<'_>,
) -> Vec<Object> {
    let routing = &builder.settings.routing;
    let backend = route_backend(builder, service);
    let mut objects = Vec::new();
    for routes_of_expose in routes.chunk_by(|a, b| a.expose == b.expose) {
        let Some(index) = routes_of_expose.first().map(|route| route.expose) else { continue };
        let Some(expose) = service.exposes().get(index) else { continue };
        let mut warn = |option: &str, why: &str| {
            let message = format!("HTTP option `{option}` {why}");
            notes.warn(ServicePart::Expose(index), message, "remove it, or ask the provider");
        };
        let options = &expose.http_options;
        let (annotations, policies) = match routing.mode {
            IngressMode::Ingress => (http_options::for_ingress(options, &mut warn), None),
            IngressMode::GatewayApi => {
                (http_options::for_gateway(options, routing), Some(PolicySpecs::new(options, routing, &mut warn)))
            }
        };
        for route in routes_of_expose {
            objects.push(route_object(builder, service, route, &backend).annotated(annotations.clone()));
            objects.extend(policies.iter().flat_map(|policies| policies.attach_to(builder, service, &route.host)));
        }
    }
    objects
}

/// The Ingress or the HTTPRoute of one host, which is also its name.
fn route_object(builder: &Builder<'_>, service: &Service, route: &Route, backend: &str) -> Object {
    let routing = &builder.settings.routing;
    let has_tls = certificates::covers(builder, &route.host);
    let (kind, spec) = match routing.mode {
        IngressMode::Ingress => (Kind::Ingress, ingress_spec(route, backend, has_tls)),
        IngressMode::GatewayApi => (Kind::HttpRoute, http_route_spec(route, backend, routing, has_tls)),
    };
    let mut object = builder
        .service_object(service, kind, &route.host, object_of([("spec", spec)]))
        .labelled(labels::lease_id(builder.id))
        .claiming(Kind::ProviderHost, route.host.clone());
    if has_tls && kind == Kind::Ingress {
        // A redirect would loop behind a proxy that calls over HTTP, and would come before the certificate is issued.
        object = object.annotated([("nginx.ingress.kubernetes.io/ssl-redirect".into(), "false".into())]);
    }
    object
}

fn ingress_spec(route: &Route, backend: &str, has_tls: bool) -> Value {
    let backend = json!({"service": {"name": backend, "port": {"number": route.port}}});
    json!({
        "ingressClassName": INGRESS_CLASS,
        "tls": has_tls.then(|| json!([{"hosts": [route.host], "secretName": certificates::secret_name(&route.host)}])),
        "rules": [{"host": route.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
    })
}

fn http_route_spec(route: &Route, backend: &str, routing: &RoutingSettings, has_tls: bool) -> Value {
    const GROUP: &str = "gateway.networking.k8s.io";
    let mut parents = vec![json!({
        "group": GROUP,
        "kind": "Gateway",
        "namespace": routing.gateway_namespace,
        "name": routing.gateway_name,
    })];
    if has_tls {
        parents.push(json!({"group": GROUP, "kind": "ListenerSet", "name": route.host}));
    }
    json!({
        "parentRefs": parents,
        "hostnames": [route.host],
        "rules": [{
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "backendRefs": [{"name": backend, "port": route.port}],
        }],
    })
}
