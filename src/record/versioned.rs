//! A record of ours of which there is only one, with the version that a change to it must name.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::format;
use crate::base::json::{at, metadata, number_at};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Versioned<Spec> {
    /// Empty if there is no record.
    pub resource_version: String,
    pub spec: Spec,
}

impl<Spec: DeserializeOwned> Versioned<Spec> {
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// The error says why it cannot be read.
    pub fn read(record: &Value) -> Result<Self, String> {
        format::check(number_at(record, &["spec", "format"]))?;
        let spec = Spec::deserialize(at(record, &["spec"]))
            .map_err(|error| format!("it is damaged ({error}); correct or delete it"))?;
        Ok(Self { resource_version: metadata(record, "resourceVersion"), spec })
    }
}
