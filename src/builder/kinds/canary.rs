//! The extra workloads of a canary or a blue-green update, their Services, and their share of the routes.

use serde_json::{Value, json};

use super::{dns_entry, workload};
use crate::{
    base::json::{at, compact, items_at, put, text_at},
    builder::{
        context::Builder,
        kind::Kind,
        labels, names,
        object::Object,
        ports::{self, ServicePort},
        role::PodRole,
    },
    lease::dns::short_digest,
    manifest::service::{Service, ServiceName},
};

const NGINX_ANNOTATION_PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// The cookie that keeps a client with the version that first served it.
const COOKIE: &str = "leasehold-version";

/// What the router sends to the canary and to an experiment.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TrafficShare {
    /// The percentage of requests.
    pub weight: u8,
    /// The name and the value of a header that sends a request to the canary whatever the weight.
    pub header: Option<(String, String)>,
    /// Whether the canary gets a copy of each request, whose reply is dropped.
    pub mirror: bool,
    /// The percentage of requests that each side of an experiment gets. Only an HTTPRoute can give it.
    pub experiment_weight: u8,
}

/// Makes an object that belongs to the canary of `service`.
fn canary_object(builder: &Builder<'_>, service: &Service, kind: Kind, name: String, spec: &Value) -> Object {
    builder.object(kind, name, json!({"spec": spec})).labelled([(labels::CANARY_OF, service.name.to_string())])
}

/// Builds the Deployment of the canary or of one side of an experiment, and the Service that selects only its pods. Those
/// pods have the service's labels too, so that the service's policies guard them and its Services can select them.
pub(crate) fn workload_and_service(
    builder: &Builder<'_>,
    service: &Service,
    role: PodRole,
    template: &Value,
    replicas: u32,
) -> [Object; 2] {
    let mut selector = labels::selector(&builder.namespace, &service.name);
    if let Some((label, value)) = role.label() {
        put(&mut selector, &[label], value);
    }

    let mut pod_labels = selector.clone();
    if let Some(group) = text_at(template, &["metadata", "labels", labels::INTERCONNECT_GROUP]) {
        put(&mut pod_labels, &[labels::INTERCONNECT_GROUP], group);
    }

    let mut deployment_spec = workload::spec(builder, service, template.clone());
    put(&mut deployment_spec, &["replicas"], replicas);
    put(&mut deployment_spec, &["strategy"], json!({"type": "Recreate"}));
    put(&mut deployment_spec, &["selector", "matchLabels"], selector.clone());
    put(&mut deployment_spec, &["template", "metadata", "labels"], pod_labels);

    let ports: Vec<Value> = ports::internal(service).into_iter().map(ServicePort::to_json).collect();
    let service_spec = json!({
        "type": "ClusterIP",
        "clusterIP": ports.is_empty().then_some("None"),
        "selector": selector,
        "ports": ports,
    });
    [(Kind::Deployment, deployment_spec), (Kind::Service, service_spec)].map(|(kind, spec)| {
        canary_object(builder, service, kind, role.object_name(&service.name), &spec)
            .labelled(role.experiment_side().map(|side| (labels::EXPERIMENT, side.to_owned())))
    })
}

/// Copies `route`, an Ingress or an HTTPRoute, so that it leads from `host` to the canary, with no TLS of its own.
fn route_to_canary(builder: &Builder<'_>, service: &Service, route: &Object, name: String, host: &str) -> Object {
    let mut spec = at(&route.body, &["spec"]).clone();
    let backend = json!(names::canary(&service.name));
    let replacements = [
        // The fields of an Ingress.
        ("/rules/0/http/paths/0/backend/service/name", backend.clone()),
        ("/rules/0/host", json!(host)),
        ("/tls", Value::Null),
        // The fields of an HTTPRoute, whose first parent is the Gateway.
        ("/rules/0/backendRefs/0/name", backend),
        ("/hostnames", json!([host])),
        ("/parentRefs", json!([at(&spec, &["parentRefs", "0"])])),
    ];
    for (pointer, replacement) in replacements {
        if let Some(field) = spec.pointer_mut(pointer) {
            *field = replacement;
        }
    }
    let annotations = at(&route.body, &["metadata", "annotations"]).as_object().into_iter().flatten();
    canary_object(builder, service, route.kind, name, &spec)
        .annotated(annotations.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))))
}

/// The host at which the canary alone can be reached. It has the form of a generated host, which no tenant may accept.
pub(crate) fn preview_host(builder: &Builder<'_>, service: &Service) -> Option<String> {
    let routing = &builder.settings.routing;
    routing.static_hosts.then(|| builder.id.generated_host(&format!("{}/preview", service.name), &routing.domain))
}

/// Builds the route of the [`preview_host`], as a copy of the service's `route`, and its DNS entry.
pub(crate) fn preview(builder: &Builder<'_>, service: &Service, route: &Object) -> Vec<Object> {
    let Some(host) = preview_host(builder, service) else { return Vec::new() };
    let mut objects = vec![route_to_canary(builder, service, route, host.clone(), &host)];
    let entry = dns_entry::for_host(builder, &host);
    objects.extend(entry.map(|entry| entry.labelled([(labels::CANARY_OF, service.name.to_string())])));
    objects
}

/// Gives the canary its `share` of `route`. An HTTPRoute is changed in place; an Ingress takes a second one, which is
/// returned. With a `version`, which names the canary in cookies, a client stays on the side that first served it.
pub(crate) fn split(
    builder: &Builder<'_>,
    service: &Service,
    route: &mut Object,
    share: &TrafficShare,
    version: Option<&str>,
) -> Option<Object> {
    if *share == TrafficShare::default() {
        return None;
    }
    if route.kind == Kind::HttpRoute {
        let rule = at(&route.body, &["spec", "rules", "0"]);
        let rules = split_rule(rule, &service.name, share, version);
        put(&mut route.body, &["spec", "rules"], compact(rules.into()));
        return None;
    }

    // A second Ingress that takes no request would only name a Service that may have no pod.
    if share.weight == 0 && share.header.is_none() && !share.mirror {
        return None;
    }
    if version.is_some() {
        *route = route.clone().annotated([
            nginx_annotation("affinity", "cookie"),
            nginx_annotation("affinity-canary-behavior", "sticky"),
            nginx_annotation("session-cookie-name", COOKIE),
        ]);
    }
    let mut annotations =
        vec![nginx_annotation("canary", "true"), nginx_annotation("canary-weight", &share.weight.to_string())];
    if let Some((name, value)) = &share.header {
        annotations.push(nginx_annotation("canary-by-header", name));
        annotations.push(nginx_annotation("canary-by-header-value", value));
    }
    // A route is named after its host.
    let host = &route.name;
    let ingress = route_to_canary(builder, service, route, format!("canary-{}", short_digest(host, 20)), host);
    Some(ingress.annotated(annotations).claiming(Kind::ProviderHost, host.clone()))
}

fn nginx_annotation(name: &str, value: &str) -> (String, String) {
    (format!("{NGINX_ANNOTATION_PREFIX}{name}"), value.to_owned())
}

/// The rules that replace an HTTPRoute's only `rule`: one for the share's header, one for each side's cookie, and last
/// the one that divides all other requests by weight.
fn split_rule(rule: &Value, service: &ServiceName, share: &TrafficShare, version: Option<&str>) -> Vec<Value> {
    let stable = at(rule, &["backendRefs", "0"]);
    let backend_of = |role: PodRole| json!({"name": role.object_name(service), "port": stable.get("port")});
    let canary = backend_of(PodRole::Canary);
    // A path outranks a count of headers, so each rule repeats it.
    let path = at(rule, &["matches", "0", "path"]);
    let header_rule = |header: Value, backend: &Value| {
        let matches = json!([{"path": path, "headers": [header]}]);
        json!({"matches": matches, "backendRefs": [backend]})
    };

    let mut rules = Vec::new();
    if let Some((name, value)) = &share.header {
        rules.push(header_rule(json!({"type": "Exact", "name": name, "value": value}), &canary));
    }
    let mut backends = Vec::new();
    let split_off = share.weight.saturating_add(share.experiment_weight.saturating_mul(2));
    let sides = [
        (stable, 100_u8.saturating_sub(split_off), "old"),
        (&canary, share.weight, "new"),
        (&backend_of(PodRole::Baseline), share.experiment_weight, "baseline"),
        (&backend_of(PodRole::Candidate), share.experiment_weight, "candidate"),
    ];
    for (backend, weight, side) in sides {
        if weight == 0 {
            continue;
        }
        let mut weighted = json!({"name": backend.get("name"), "port": backend.get("port"), "weight": weight});
        if let Some(version) = version {
            let cookie = format!("{COOKIE}={side}-{version}");
            let has_cookie = json!({"type": "RegularExpression", "name": "Cookie", "value": format!(".*{cookie}.*")});
            rules.push(header_rule(has_cookie, backend));
            put(&mut weighted, &["filters"], vec![set_cookie_filter(&cookie)]);
        }
        backends.push(weighted);
    }
    let mirror = share.mirror.then(|| json!([{"type": "RequestMirror", "requestMirror": {"backendRef": canary}}]));
    rules.push(json!({"matches": items_at(rule, &["matches"]), "backendRefs": backends, "filters": mirror}));
    rules
}

fn set_cookie_filter(cookie: &str) -> Value {
    let header = json!({"name": "Set-Cookie", "value": format!("{cookie}; Path=/; HttpOnly")});
    json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"add": [header]}})
}
