//! Which object, and which version of it, some JSON is.

use serde::Deserialize;
use serde_json::Value;

use super::lenient;

/// The parts of an `ObjectMeta` that identify one version of an object. Each is empty or zero if it is absent or odd.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectIdentity {
    #[serde(deserialize_with = "lenient::field")]
    pub namespace: String,
    #[serde(deserialize_with = "lenient::field")]
    pub name: String,
    #[serde(deserialize_with = "lenient::field")]
    pub uid: String,
    #[serde(deserialize_with = "lenient::field")]
    pub resource_version: String,
    #[serde(deserialize_with = "lenient::field")]
    pub generation: i64,
}

impl ObjectIdentity {
    pub fn read(object: &Value) -> Self {
        lenient::read(object.get("metadata").unwrap_or(&Value::Null))
    }

    /// The resource version as a number, by which two versions can be compared.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}
