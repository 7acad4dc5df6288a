//! The lease's Namespace.

use serde_json::json;

use super::{Builder, Kind, Object, labels};

pub(super) fn build(builder: &Builder<'_>) -> Object {
    builder
        .object(Kind::Namespace, &builder.namespace, json!({}))
        .labelled(labels::lease_id(builder.id))
        .labelled([(labels::POD_SECURITY, "baseline".into())])
        .labelled(builder.settings.network.policies.then(|| (labels::ISOLATED, "true".into())))
}
