//! A Kubernetes object, and the kinds that a lease is made of.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::base::json::{put, text_at};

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
    Certificate,
    ListenerSet,
    Pod,
    Job,
}

impl Kind {
    pub const ALL: [Self; 18] = [
        Self::Manifest,
        Self::ProviderHost,
        Self::ProviderLeasedIp,
        Self::Namespace,
        Self::NetworkPolicy,
        Self::ServiceAccount,
        Self::Role,
        Self::RoleBinding,
        Self::Secret,
        Self::Service,
        Self::Deployment,
        Self::StatefulSet,
        Self::Ingress,
        Self::HttpRoute,
        Self::Certificate,
        Self::ListenerSet,
        Self::Pod,
        Self::Job,
    ];

    /// Its `apiVersion`, its `kind` and its plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const AKASH: &str = "akash.network/v2beta2";
        const NETWORKING: &str = "networking.k8s.io/v1";
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        match self {
            Self::Manifest => (AKASH, "Manifest", "manifests"),
            Self::ProviderHost => (AKASH, "ProviderHost", "providerhosts"),
            Self::ProviderLeasedIp => (AKASH, "ProviderLeasedIP", "providerleasedips"),
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::NetworkPolicy => (NETWORKING, "NetworkPolicy", "networkpolicies"),
            Self::ServiceAccount => ("v1", "ServiceAccount", "serviceaccounts"),
            Self::Role => (RBAC, "Role", "roles"),
            Self::RoleBinding => (RBAC, "RoleBinding", "rolebindings"),
            Self::Secret => ("v1", "Secret", "secrets"),
            Self::Service => ("v1", "Service", "services"),
            Self::Deployment => ("apps/v1", "Deployment", "deployments"),
            Self::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::Ingress => (NETWORKING, "Ingress", "ingresses"),
            Self::HttpRoute => ("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
            Self::Certificate => ("cert-manager.io/v1", "Certificate", "certificates"),
            Self::ListenerSet => ("gateway.networking.k8s.io/v1", "ListenerSet", "listenersets"),
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Job => ("batch/v1", "Job", "jobs"),
        }
    }

    pub fn is_workload(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet)
    }

    pub fn is_route(self) -> bool {
        matches!(self, Self::Ingress | Self::HttpRoute)
    }

    /// It only adds TLS to a route, and a lease runs without it.
    pub fn is_for_tls(self) -> bool {
        matches!(self, Self::Certificate | Self::ListenerSet)
    }

    /// A record whose name only one lease can hold.
    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::ProviderHost | Self::ProviderLeasedIp)
    }

    pub fn api_version(self) -> &'static str {
        self.names().0
    }

    pub fn as_str(self) -> &'static str {
        self.names().1
    }

    /// One of Akash's own resources, which live in the manifests namespace.
    pub fn is_akash_resource(self) -> bool {
        self < Self::Namespace
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Names an object within its lease.
pub(crate) type ObjectKey = (Kind, String);

/// One object, ready for server-side apply. Serializes as its Kubernetes JSON.
#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) body: Value,
    /// The record that the lease must hold before this object may exist.
    pub(crate) claim: Option<ObjectKey>,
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

    pub(crate) fn key(&self) -> ObjectKey {
        (self.kind, self.name.clone())
    }

    pub(crate) fn service(&self) -> Option<&str> {
        text_at(&self.body, &["metadata", "labels", crate::builder::labels::SERVICE])
    }

    /// The service that it, or whose canary it, is part of.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.service().or_else(|| text_at(&self.body, &["metadata", "labels", crate::builder::labels::CANARY_OF]))
    }

    pub(crate) fn claiming(self, kind: Kind, name: String) -> Self {
        Self { claim: Some((kind, name)), ..self }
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
