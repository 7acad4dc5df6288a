//! Makes the fields of an adopted object ours, so that server-side apply can remove them.

use serde_json::{Value, json};

use crate::{
    base::json::{at, items_at, text_at},
    builder::labels,
};

fn unite(into: &mut Value, fields: &Value) {
    for (key, inner) in fields.as_object().into_iter().flatten() {
        if let Some(members) = into.as_object_mut() {
            unite(members.entry(key).or_insert_with(|| json!({})), inner);
        }
    }
}

/// The object's `managedFields`, with the Go provider's entries and ours as one that we applied. The Go provider's
/// name varies, so it is known by the Akash labels that it set.
pub(super) fn taken_over(object: &Value) -> Value {
    let is_taken = |entry: &&Value| {
        let mut set = at(entry, &["fieldsV1", "f:metadata", "f:labels"]).as_object().into_iter().flatten();
        let is_provider = set.any(|(key, _)| {
            key.strip_prefix("f:").is_some_and(|key| key == labels::MANAGED || key == labels::MANIFEST_VERSION)
        });
        entry.get("subresource").is_none() && (is_provider || text_at(entry, &["manager"]) == Some(labels::LEASEHOLD))
    };
    let (taken, others): (Vec<_>, Vec<_>) = items_at(object, &["metadata", "managedFields"]).iter().partition(is_taken);
    let mut fields = json!({});
    for entry in taken {
        unite(&mut fields, at(entry, &["fieldsV1"]));
    }
    let ours = json!({"manager": labels::LEASEHOLD, "operation": "Apply", "apiVersion": object.get("apiVersion"), "fieldsType": "FieldsV1", "fieldsV1": fields});
    others.into_iter().cloned().chain([ours]).collect()
}
