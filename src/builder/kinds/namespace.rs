//! The lease's Namespace.

use serde_json::json;

use crate::builder::{context::Builder, kind::Kind, labels, object::Object};

pub(in crate::builder) fn build(builder: &Builder<'_>) -> Object {
    let namespace = builder
        .object(Kind::Namespace, builder.namespace.as_str(), json!({}))
        .labelled(labels::lease_id(builder.id))
        .labelled([(labels::POD_SECURITY, "baseline".into())]);
    if builder.settings.network.policies { namespace.labelled([(labels::ISOLATED, "true".into())]) } else { namespace }
}
