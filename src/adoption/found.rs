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

/// One service of a `Manifest` resource.
#[derive(Deserialize)]
pub(super) struct FoundService {
    pub name: Option<String>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

impl FoundService {
    /// The services of a `Manifest` resource.
    pub fn all_of(manifest: &Value) -> Vec<Self> {
        #[derive(Deserialize)]
        struct ManifestResource {
            spec: ManifestSpec,
        }
        #[derive(Deserialize)]
        struct ManifestSpec {
            group: ManifestGroup,
        }
        #[derive(Deserialize)]
        struct ManifestGroup {
            services: Vec<FoundService>,
        }
        ManifestResource::deserialize(manifest).map(|manifest| manifest.spec.group.services).unwrap_or_default()
    }

    /// Whether it asks for a GPU interconnect.
    pub fn has_interconnect(&self) -> bool {
        sets_interconnect(&self.other_fields)
    }
}

/// Whether an interconnect is set at any depth. It goes by the name of any field, as the resource's schema differs
/// between releases.
fn sets_interconnect(fields: &Map<String, Value>) -> bool {
    fields.iter().any(|(name, value)| {
        let is_set = !value.is_null() && *value != "" && *value != false;
        (is_set && name.to_lowercase().contains("interconnect")) || value.as_object().is_some_and(sets_interconnect)
    })
}
