//! The parts of one of Leasehold's custom resources, taken apart before any of them is trusted.

use serde_json::Value;

use crate::base::identity::ObjectIdentity;

/// A custom resource whose `spec` and `status` are still JSON, so that each can fail with an error of its own.
pub(super) struct RawResource<'a> {
    pub identity: ObjectIdentity,
    pub spec: &'a Value,
    /// Null if the resource has none.
    pub status: &'a Value,
}

impl<'a> RawResource<'a> {
    pub fn of(resource: &'a Value) -> Self {
        let part = |name| resource.get(name).unwrap_or(&Value::Null);
        Self { identity: ObjectIdentity::read(resource), spec: part("spec"), status: part("status") }
    }
}
