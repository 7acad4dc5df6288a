//! A Kubernetes object that the builder made.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

pub(crate) use super::kind::Kind;
use super::labels;
use crate::{
    base::json::{put, text_at},
    manifest::service::ServiceName,
};

/// Names an object within its lease.
pub(crate) type ObjectKey = (Kind, String);

/// One object, ready for server-side apply. Serializes as its Kubernetes JSON.
#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) body: Value,
    /// The ProviderHost or ProviderLeasedIP that the lease must hold before this object may exist.
    pub(crate) claim: Option<ObjectKey>,
}

impl Object {
    /// The object's `kind`, such as `Deployment`.
    pub fn kind(&self) -> &str {
        self.kind.as_str()
    }

    /// The object's `metadata.name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole object.
    pub fn as_json(&self) -> &Value {
        &self.body
    }

    pub(crate) fn key(&self) -> ObjectKey {
        (self.kind, self.name.clone())
    }

    /// The service that the object belongs to. A canary's objects, and those of the whole lease, have none.
    pub(crate) fn service(&self) -> Option<ServiceName> {
        text_at(&self.body, &["metadata", "labels", labels::SERVICE]).map(ServiceName::new)
    }

    /// The service that the object belongs to, directly or as part of its canary.
    pub(crate) fn owning_service(&self) -> Option<ServiceName> {
        self.service().or_else(|| text_at(&self.body, &["metadata", "labels", labels::CANARY_OF]).map(ServiceName::new))
    }

    /// Makes the object depend on the lease holding the Akash resource of this kind and name.
    pub(crate) fn claiming(self, kind: Kind, name: String) -> Self {
        Self { claim: Some((kind, name)), ..self }
    }

    /// Adds to `metadata.annotations`, which stays absent if there are none.
    pub(crate) fn annotated(mut self, annotations: impl IntoIterator<Item = (String, String)>) -> Self {
        for (key, value) in annotations {
            put(&mut self.body, &["metadata", "annotations", &key], value);
        }
        self
    }

    /// Adds to `metadata.labels`.
    pub(crate) fn labelled<'a>(mut self, labels: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        for (key, value) in labels {
            put(&mut self.body, &["metadata", "labels", key], value);
        }
        self
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body.serialize(serializer)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The body may hold env values and passwords.
        write!(f, "{}/{}", self.kind, self.name)
    }
}
