//! A record together with the resource version that a change to it must name.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{error::RecordError, format, resource::RawResource};

/// The `Tuning`, the `Market`, the `Blocklist` or a fleet's release, as it was read.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Versioned<Spec> {
    /// The record's `metadata.resourceVersion`. It is empty if no record is stored yet.
    pub resource_version: String,
    pub spec: Spec,
}

impl<Spec: DeserializeOwned> Versioned<Spec> {
    /// The resource version as a number, to tell which of two readings is later. It is 0 if no record is stored.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// Reads a custom resource as the API server gives it.
    pub fn read(record: &Value) -> Result<Self, RecordError> {
        let RawResource { identity, spec, .. } = RawResource::of(record);
        format::check_spec(spec)?;
        let spec =
            Spec::deserialize(spec).map_err(|error| RecordError::DamagedSingleton { cause: error.to_string() })?;
        Ok(Self { resource_version: identity.resource_version, spec })
    }
}
