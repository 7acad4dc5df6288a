//! The part of a Kubernetes object's metadata that says which object it is.

use serde::Deserialize;

use crate::builder::lenient;

/// The fields of `metadata` that identify an object. One that is missing or odd is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IdentifyingFields {
    #[serde(deserialize_with = "lenient::field")]
    pub name: String,
    #[serde(deserialize_with = "lenient::field")]
    pub namespace: String,
    #[serde(deserialize_with = "lenient::field")]
    pub uid: String,
    #[serde(deserialize_with = "lenient::field")]
    pub resource_version: String,
}
