//! The ServiceAccount, Role and RoleBinding of a service that may read its own lease.

use serde_json::{Value, json};

use crate::{
    builder::{context::Builder, kind::Kind, labels, object::Object},
    manifest::service::Service,
};

/// The names that a service may list under `permissions.read`.
pub(in crate::builder) const PERMISSIONS: [&str; 3] = ["deployment", "logs", "events"];

/// One rule of a Role, and the permissions that grant it.
struct RoleRule {
    granted_by: &'static [&'static str],
    api_group: &'static str,
    resource: &'static str,
    verbs: &'static [&'static str],
}

const READ: &[&str] = &["get", "list", "watch"];
const RULES: [RoleRule; 5] = [
    RoleRule { granted_by: &["logs"], api_group: "", resource: "pods", verbs: READ },
    RoleRule { granted_by: &["logs"], api_group: "", resource: "pods/log", verbs: &["get"] },
    RoleRule { granted_by: &["logs", "deployment"], api_group: "apps", resource: "deployments", verbs: READ },
    RoleRule { granted_by: &["deployment"], api_group: "apps", resource: "statefulsets", verbs: READ },
    RoleRule { granted_by: &["events"], api_group: "", resource: "events", verbs: READ },
];

/// Builds the three objects, or none for a service that asks for no permission.
pub(in crate::builder) fn build(builder: &Builder<'_>, service: &Service) -> Vec<Object> {
    if service.read_permissions().is_empty() {
        return Vec::new();
    }
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": service.name},
        "subjects": [{"kind": "ServiceAccount", "name": service.name, "namespace": builder.namespace}],
    });
    let object = |kind, content| {
        builder.service_object(service, kind, service.name.as_str(), content).labelled(labels::lease_id(builder.id))
    };
    vec![
        object(Kind::ServiceAccount, json!({})),
        object(Kind::Role, json!({"rules": granted_rules(service.read_permissions())})),
        object(Kind::RoleBinding, binding),
    ]
}

fn granted_rules(permissions: &[String]) -> Vec<Value> {
    let is_granted = |rule: &&RoleRule| permissions.iter().any(|name| rule.granted_by.contains(&name.as_str()));
    let granted = RULES.iter().filter(is_granted);
    granted
        .map(|rule| json!({"apiGroups": [rule.api_group], "resources": [rule.resource], "verbs": rule.verbs}))
        .collect()
}
