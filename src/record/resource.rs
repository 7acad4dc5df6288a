//! The parts of one of Leasehold's custom resources, taken apart before any of them is trusted.

use serde::Deserialize;
use serde_json::Value;

/// The fields of `metadata` that a record's reader needs.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Identity {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
}

/// A custom resource whose `spec` and `status` are still JSON, so that each can fail with an error of its own.
pub(super) struct RawResource<'a> {
    pub identity: Identity,
    pub spec: &'a Value,
    /// Null if the resource has none.
    pub status: &'a Value,
}

impl<'a> RawResource<'a> {
    pub fn of(resource: &'a Value) -> Self {
        let part = |name| resource.get(name).unwrap_or(&Value::Null);
        Self {
            identity: Identity::deserialize(part("metadata")).unwrap_or_default(),
            spec: part("spec"),
            status: part("status"),
        }
    }
}
