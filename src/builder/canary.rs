//! The second workload of a canary or a blue-green update, its Service, and its share of the routes.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, labels, names, ports, workload};
use crate::{
    base::json::{at, compact, items_at, put},
    lease::dns::short_digest,
    manifest::service::Service,
};

const NGINX: &str = "nginx.ingress.kubernetes.io/";
const COOKIE: &str = "leasehold-version";

/// What the router sends to the canary.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Share {
    pub weight: u8,
    /// A name and a value.
    pub header: Option<(String, String)>,
    pub mirror: bool,
}

fn owned(builder: &Builder<'_>, service: &Service, kind: Kind, name: String, spec: &Value) -> Object {
    builder.object(kind, name, json!({"spec": spec})).labelled([(labels::CANARY_OF, service.name.clone())])
}

/// Its pods have the service's labels too, so that the service's policies guard them and its Services can select them.
pub(crate) fn workload_and_service(
    builder: &Builder<'_>,
    service: &Service,
    template: &Value,
    replicas: u32,
) -> [Object; 2] {
    let mut selector = labels::selector(&builder.namespace, &service.name);
    put(&mut selector, &[labels::CANARY], "true");
    let mut spec = at(&workload::build(builder, service, template).body, &["spec"]).clone();
    put(&mut spec, &["replicas"], replicas);
    put(&mut spec, &["strategy"], json!({"type": "Recreate"}));
    put(&mut spec, &["selector", "matchLabels"], selector.clone());
    put(&mut spec, &["template", "metadata", "labels"], selector.clone());
    let ports: Vec<Value> = ports::internal(service).into_iter().map(ports::Port::to_json).collect();
    let address = json!({"type": "ClusterIP", "clusterIP": ports.is_empty().then_some("None"), "selector": selector, "ports": ports});
    [(Kind::Deployment, spec), (Kind::Service, address)]
        .map(|(kind, spec)| owned(builder, service, kind, names::canary(&service.name), &spec))
}

/// A copy of `route` that leads to the canary.
fn twin(builder: &Builder<'_>, service: &Service, route: &Object, name: String, host: &str) -> Object {
    let mut spec = at(&route.body, &["spec"]).clone();
    let canary = json!(names::canary(&service.name));
    let changes = [
        ("/rules/0/http/paths/0/backend/service/name", canary.clone()),
        ("/rules/0/host", json!(host)),
        ("/rules/0/backendRefs/0/name", canary),
        ("/hostnames", json!([host])),
        ("/parentRefs", json!([at(&spec, &["parentRefs", "0"])])),
        ("/tls", Value::Null),
    ];
    for (pointer, new) in changes {
        spec.pointer_mut(pointer).into_iter().for_each(|old| old.clone_from(&new));
    }
    let annotations = at(&route.body, &["metadata", "annotations"]).as_object().into_iter().flatten();
    owned(builder, service, route.kind, name, &spec)
        .annotated(annotations.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))))
}

/// It has the form of a generated host, which no tenant may accept.
pub(crate) fn preview_host(builder: &Builder<'_>, service: &Service) -> Option<String> {
    let routing = &builder.settings.routing;
    routing.static_hosts.then(|| builder.id.generated_host(&format!("{}/preview", service.name), &routing.domain))
}

pub(crate) fn preview(builder: &Builder<'_>, service: &Service, route: &Object) -> Option<Object> {
    preview_host(builder, service).map(|host| twin(builder, service, route, host.clone(), &host))
}

/// Gives the canary its share of `route`, which for an Ingress takes a second one. `version` names the canary in cookies.
pub(crate) fn split(
    builder: &Builder<'_>,
    service: &Service,
    route: &mut Object,
    share: &Share,
    version: Option<&str>,
) -> Option<Object> {
    if *share == Share::default() {
        return None;
    } else if route.kind == Kind::HttpRoute {
        let rules = rules(at(&route.body, &["spec", "rules", "0"]), &names::canary(&service.name), share, version);
        put(&mut route.body, &["spec", "rules"], compact(rules));
        return None;
    }
    let weight = share.weight.to_string();
    let annotation = |(key, value): (&str, &str)| (format!("{NGINX}{key}"), value.to_owned());
    let sticky = [("affinity", "cookie"), ("affinity-canary-behavior", "sticky"), ("session-cookie-name", COOKIE)];
    *route = route.clone().annotated(sticky.into_iter().filter(|_| version.is_some()).map(annotation));
    let header = share
        .header
        .iter()
        .flat_map(|(name, value)| [("canary-by-header", name.as_str()), ("canary-by-header-value", value.as_str())]);
    let own = [("canary", "true"), ("canary-weight", &weight)].into_iter().chain(header).map(annotation);
    let second =
        twin(builder, service, route, format!("canary-{}", short_digest(&route.name, 20)), &route.name).annotated(own);
    Some(second.claiming(Kind::ProviderHost, route.name.clone()))
}

fn rules(plain: &Value, canary: &str, share: &Share, version: Option<&str>) -> Value {
    let (own, path) = (at(plain, &["backendRefs", "0"]), at(plain, &["matches", "0", "path"]));
    let new = json!({"name": canary, "port": own.get("port")});
    // A path outranks a count of headers, so each rule repeats it.
    let by_header = |header: Value, backend: &Value| json!({"matches": [{"path": path, "headers": [header]}], "backendRefs": [backend]});
    let mut rules: Vec<Value> = share
        .header
        .iter()
        .map(|(name, value)| by_header(json!({"type": "Exact", "name": name, "value": value}), &new))
        .collect();
    let sides = [(own, 100 - share.weight.min(100), "old"), (&new, share.weight, "new")]
        .into_iter()
        .filter(|(_, weight, _)| *weight > 0);
    let mut backends = Vec::new();
    for (backend, weight, side) in sides {
        let cookie = version.map(|version| format!("{COOKIE}={side}-{version}"));
        let pattern = cookie
            .as_ref()
            .map(|cookie| json!({"type": "RegularExpression", "name": "Cookie", "value": format!(".*{cookie}.*")}));
        rules.extend(pattern.map(|header| by_header(header, backend)));
        let set = cookie
            .map(|cookie| json!({"add": [{"name": "Set-Cookie", "value": format!("{cookie}; Path=/; HttpOnly")}]}));
        let filters = set.map(|set| json!([{"type": "ResponseHeaderModifier", "responseHeaderModifier": set}]));
        backends.push(
            json!({"name": backend.get("name"), "port": backend.get("port"), "weight": weight, "filters": filters}),
        );
    }
    let mirror = share.mirror.then(|| json!([{"type": "RequestMirror", "requestMirror": {"backendRef": new}}]));
    rules
        .into_iter()
        .chain([json!({"matches": items_at(plain, &["matches"]), "backendRefs": backends, "filters": mirror})])
        .collect()
}
