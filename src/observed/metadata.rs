//! The metadata of an object in the cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::{
        decode::{self, Decoded},
        json::at,
    },
    builder::labels,
    lease::LeaseId,
};

/// The parts of an `ObjectMeta` that Leasehold reads. `ObjectMeta` itself would copy `managedFields`, which is the
/// largest part of the reply to each write.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Metadata {
    /// Decodes the metadata of `object`.
    pub fn decode(object: &Value) -> Decoded<Self> {
        decode::field(object, "metadata")
    }

    /// Reads the metadata of `object`, for a caller to whom an odd field is an absent one.
    pub fn read(object: &Value) -> Self {
        Self::decode(object).value
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

/// The lease that an object's Akash labels name.
pub(crate) fn labelled_lease(object: &Value) -> Option<LeaseId> {
    labels::read_lease_id(at(object, &["metadata", "labels"]))
}
