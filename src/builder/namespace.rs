//! The lease's Namespace.

use serde_json::json;

use super::{Builder, Kind, Object, labels};

pub(super) fn build(lease: &Builder<'_>) -> Object {
    lease
        .object(Kind::Namespace, &lease.namespace, json!({}))
        .labelled(labels::lease_id(lease.id))
        .labelled([(labels::POD_SECURITY, "baseline".into())])
        .labelled(lease.settings.network.policies.then(|| (labels::ISOLATED, "true".into())))
}
