//! The ServiceAccount, Role and RoleBinding of a service that may read its own lease.

use serde_json::{Value, json};

use super::{Builder, Kind, Object, labels};
use crate::manifest::service::Service;

pub(super) const PERMISSIONS: [&str; 3] = ["deployment", "logs", "events"];

pub(super) fn build(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    if service.read_permissions().is_empty() {
        return Vec::new();
    }
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": service.name},
        "subjects": [{"kind": "ServiceAccount", "name": service.name, "namespace": builder.namespace}],
    });
    let contents = [
        (Kind::ServiceAccount, json!({})),
        (Kind::Role, json!({"rules": rules(service)})),
        (Kind::RoleBinding, binding),
    ];
    let object = |(kind, content)| {
        builder.service_object(service, kind, &service.name, content).labelled(labels::lease_id(builder.id))
    };
    contents.map(object).into()
}

fn rules(service: &Service) -> Vec<Value> {
    const READ: &[&str] = &["get", "list", "watch"];
    let grants: [(&[&str], &str, &str, &[&str]); 5] = [
        (&["logs"], "", "pods", READ),
        (&["logs"], "", "pods/log", &["get"]),
        (&["logs", "deployment"], "apps", "deployments", READ),
        (&["deployment"], "apps", "statefulsets", READ),
        (&["events"], "", "events", READ),
    ];
    let granted =
        grants.into_iter().filter(|(by, ..)| service.read_permissions().iter().any(|name| by.contains(&name.as_str())));
    granted
        .map(|(_, group, resource, verbs)| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}))
        .collect()
}
