//! Reads what adoption needs of an object's JSON. The Go provider may have written the object, so a field that is
//! missing or odd reads as empty.

use serde::Deserialize;
use serde_json::{Map, Value};

/// The metadata of an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FoundMetadata {
    pub name: Option<String>,
    pub resource_version: Option<String>,
    pub labels: Option<Map<String, Value>>,
    pub annotations: Option<Map<String, Value>>,
}

impl FoundMetadata {
    pub fn of(object: &Value) -> Self {
        #[derive(Deserialize)]
        struct WithMetadata {
            metadata: FoundMetadata,
        }
        WithMetadata::deserialize(object).map(|object| object.metadata).unwrap_or_default()
    }
}
