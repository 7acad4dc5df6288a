//! Makes the fields of an adopted object ours, so that server-side apply can remove them.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{base::decode, builder::labels};

/// The parts of an object that say who owns its fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedObject {
    api_version: Option<String>,
    metadata: ManagedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedMetadata {
    /// The entries stay JSON, so that those of other managers are sent back exactly as they came.
    managed_fields: Vec<Value>,
}

/// The parts of a `ManagedFieldsEntry` that say whose it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FieldOwner {
    manager: String,
    subresource: Option<String>,
    /// The tree of the fields that it owns, whose keys are such as `f:metadata`.
    fields_v1: Map<String, Value>,
}

impl FieldOwner {
    /// Whether the entry is ours or the Go provider's. That one's name varies, so it is known by the Akash labels that
    /// it set.
    fn is_taken_over(&self) -> bool {
        let is_go_provider = self.owns_label(labels::MANAGED) || self.owns_label(labels::MANIFEST_VERSION);
        self.subresource.is_none() && (is_go_provider || self.manager == labels::LEASEHOLD)
    }

    fn owns_label(&self, key: &str) -> bool {
        let owned_labels = self.fields_v1.get("f:metadata").and_then(|metadata| metadata.get("f:labels"));
        owned_labels.is_some_and(|owned| owned.get(format!("f:{key}")).is_some())
    }
}

/// Adds one tree of fields to another.
fn unite(into: &mut Map<String, Value>, fields: &Map<String, Value>) {
    for (key, inner) in fields {
        let united = into.entry(key).or_insert_with(|| json!({}));
        if let (Value::Object(united), Value::Object(inner)) = (united, inner) {
            unite(united, inner);
        }
    }
}

/// The object's `managedFields`, with the Go provider's entries and ours as one that we applied.
pub(super) fn taken_over(object: &Value) -> Value {
    let object: ManagedObject = decode::whole(object).value;
    let mut entries = Vec::new();
    let mut our_fields = Map::new();
    for entry in object.metadata.managed_fields {
        let owner: FieldOwner = decode::whole(&entry).value;
        if owner.is_taken_over() {
            unite(&mut our_fields, &owner.fields_v1);
        } else {
            entries.push(entry);
        }
    }
    entries.push(json!({
        "manager": labels::LEASEHOLD,
        "operation": "Apply",
        "apiVersion": object.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": our_fields,
    }));
    entries.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_go_providers_fields_join_ours_and_other_entries_stay() {
        let akash_labels = json!({"f:labels": {"f:akash.network": {}}});
        let go = json!({"manager": "provider", "fieldsV1": {"f:metadata": akash_labels, "f:spec": {"f:a": {}}}});
        let ours = json!({"manager": "leasehold", "fieldsV1": {"f:spec": {"f:b": {}}}});
        let status = json!({"manager": "leasehold", "subresource": "status", "fieldsV1": {"f:status": {}}});
        let other = json!({"manager": "kubectl", "time": "2026-01-01T00:00:00Z", "fieldsV1": {"f:spec": {"f:c": {}}}});
        let object = json!({"apiVersion": "apps/v1", "metadata": {"managedFields": [go, status, ours, other]}});
        let united = json!({
            "manager": "leasehold",
            "operation": "Apply",
            "apiVersion": "apps/v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": akash_labels, "f:spec": {"f:a": {}, "f:b": {}}},
        });
        assert_eq!(taken_over(&object), json!([status, other, united]));
    }
}
