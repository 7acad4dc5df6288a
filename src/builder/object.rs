//! A Kubernetes object, and the kinds that a lease is made of.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// Declared in the order that objects are applied in: isolation before any pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Manifest,
    ProviderHost,
    ProviderLeasedIp,
    Namespace,
    NetworkPolicy,
    ServiceAccount,
    Role,
    RoleBinding,
    Secret,
    Service,
    Deployment,
    StatefulSet,
    Ingress,
    HttpRoute,
}

impl Kind {
    /// Its `apiVersion` and its `kind`.
    fn names(self) -> (&'static str, &'static str) {
        const AKASH: &str = "akash.network/v2beta2";
        const NETWORKING: &str = "networking.k8s.io/v1";
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        match self {
            Self::Manifest => (AKASH, "Manifest"),
            Self::ProviderHost => (AKASH, "ProviderHost"),
            Self::ProviderLeasedIp => (AKASH, "ProviderLeasedIP"),
            Self::Namespace => ("v1", "Namespace"),
            Self::NetworkPolicy => (NETWORKING, "NetworkPolicy"),
            Self::ServiceAccount => ("v1", "ServiceAccount"),
            Self::Role => (RBAC, "Role"),
            Self::RoleBinding => (RBAC, "RoleBinding"),
            Self::Secret => ("v1", "Secret"),
            Self::Service => ("v1", "Service"),
            Self::Deployment => ("apps/v1", "Deployment"),
            Self::StatefulSet => ("apps/v1", "StatefulSet"),
            Self::Ingress => (NETWORKING, "Ingress"),
            Self::HttpRoute => ("gateway.networking.k8s.io/v1", "HTTPRoute"),
        }
    }

    pub fn api_version(self) -> &'static str {
        self.names().0
    }

    pub fn as_str(self) -> &'static str {
        self.names().1
    }

    /// One of Akash's own resources, which live in the manifests namespace.
    pub fn is_record(self) -> bool {
        self < Self::Namespace
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One object, ready for server-side apply. Serializes as its Kubernetes JSON.
#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) body: Value,
}

impl Object {
    /// Its `kind`, such as `Deployment`.
    pub fn kind(&self) -> &str {
        self.kind.as_str()
    }

    /// Its `metadata.name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole object.
    pub fn as_json(&self) -> &Value {
        &self.body
    }

    /// Sets `metadata.annotations`, unless there are none.
    pub(crate) fn annotated(mut self, annotations: impl IntoIterator<Item = (String, String)>) -> Self {
        for (key, value) in annotations {
            put(&mut self.body, &["metadata", "annotations", &key], value);
        }
        self
    }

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

/// Sets the value at `path`, making the objects on the way.
pub(crate) fn put(target: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((key, rest)) = path.split_first() else { return *target = value.into() };
    if !target.is_object() {
        *target = Value::Object(serde_json::Map::new());
    }
    if let Some(members) = target.as_object_mut() {
        put(members.entry(*key).or_insert(Value::Null), rest, value);
    }
}

/// Drops nulls and empty lists at every depth, so that builders can write optional fields in place.
pub(crate) fn compact(mut value: Value) -> Value {
    fn visit(value: &mut Value) {
        match value {
            Value::Object(members) => members.retain(|_, member| {
                visit(member);
                !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty())
            }),
            Value::Array(items) => items.iter_mut().for_each(visit),
            _ => {}
        }
    }
    visit(&mut value);
    value
}

/// `None` for empty text, which [`compact`] then drops.
pub(crate) fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
