//! What a lease's objects are built from, and the metadata that all of them get.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{gpu::GpuChoice, kind::Kind, labels, object::Object};
use crate::{
    base::json::{compact, put},
    lease::{LeaseId, LeaseNamespace},
    manifest::{
        Group,
        service::{Service, ServiceName},
    },
    settings::Settings,
};

/// Builds the objects of one lease.
#[derive(Debug, Clone)]
pub struct Builder<'a> {
    pub(super) id: &'a LeaseId,
    pub(super) group: &'a Group,
    pub(super) settings: &'a Settings,
    /// The lease's namespace.
    pub(crate) namespace: LeaseNamespace,
    /// The GPU that was chosen for each service, by the service's name.
    pub(super) gpus: BTreeMap<ServiceName, GpuChoice>,
}

impl<'a> Builder<'a> {
    /// A builder for the lease `id`, which runs `group`.
    pub fn new(id: &'a LeaseId, group: &'a Group, settings: &'a Settings) -> Self {
        Self { id, group, settings, namespace: LeaseNamespace::of(id), gpus: BTreeMap::new() }
    }

    /// Puts `service` on the GPU that a scheduler chose. Without this, any of the tenant's alternatives will do.
    #[must_use]
    pub fn with_gpu(mut self, service: &str, choice: GpuChoice) -> Self {
        self.gpus.insert(ServiceName::new(service), choice);
        self
    }

    /// Calls [`Self::with_gpu`] for each service and its GPU.
    pub(crate) fn with_gpus<'c>(self, gpus: impl IntoIterator<Item = (&'c ServiceName, &'c GpuChoice)>) -> Self {
        gpus.into_iter().fold(self, |builder, (service, gpu)| builder.with_gpu(service, gpu.clone()))
    }

    /// Makes an object of this lease, whose top-level fields besides `metadata` are those of `content`.
    /// Nulls and empty lists in `content` are dropped.
    pub(crate) fn object(&self, kind: Kind, name: impl Into<String>, content: Value) -> Object {
        let name = name.into();
        let mut body = compact(content);
        put(&mut body, &["apiVersion"], kind.api_version());
        put(&mut body, &["kind"], kind.as_str());
        put(&mut body, &["metadata", "name"], name.as_str());
        if kind != Kind::Namespace {
            let namespace =
                if kind.is_akash_resource() { &self.settings.manifest_namespace } else { self.namespace.as_str() };
            put(&mut body, &["metadata", "namespace"], namespace);
        }
        Object { kind, name, body, claim: None }.labelled([
            (labels::MANAGED, "true".into()),
            (labels::NAMESPACE, self.namespace.to_string()),
            (labels::MANAGED_BY, labels::LEASEHOLD.into()),
        ])
    }

    /// Makes an [`Self::object`] that belongs to `service`.
    pub(super) fn service_object(
        &self,
        service: &Service,
        kind: Kind,
        name: impl Into<String>,
        content: Value,
    ) -> Object {
        self.object(kind, name, content).labelled([(labels::SERVICE, service.name.to_string())])
    }
}
