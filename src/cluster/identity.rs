//! Which object, and which version of it, some JSON is.

use serde::Deserialize;
use serde_json::Value;

use crate::resources::decode;

/// The parts of an `ObjectMeta` that identify one version of an object. Each is empty or zero if it is absent.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ObjectIdentity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub generation: i64,
}

impl ObjectIdentity {
    pub fn read(object: &Value) -> Self {
        decode::field(object, "metadata").value
    }

    /// The resource version as a number, by which two versions can be compared.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}
