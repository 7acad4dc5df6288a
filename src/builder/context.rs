//! What a lease's objects are built from, and the metadata that all of them get.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{gpu::GpuChoice, hardware::GroupHardware, kind::Kind, labels, object::Object};
use crate::{
    base::json::{compact, put},
    lease::{LeaseId, LeaseNamespace},
    manifest::{
        Group,
        service::{Service, ServiceName, Tee},
    },
    settings::{Settings, hardware::Fabric, value::TeePlatform},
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
    /// The hardware that was chosen for the group. With no choice, the settings decide.
    hardware: Option<GroupHardware>,
}

impl<'a> Builder<'a> {
    /// A builder for the lease `id`, which runs `group`.
    pub fn new(id: &'a LeaseId, group: &'a Group, settings: &'a Settings) -> Self {
        Self { id, group, settings, namespace: LeaseNamespace::of(id), gpus: BTreeMap::new(), hardware: None }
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

    /// Puts the group on the TEE platform or the fabric that was chosen for it.
    pub(crate) fn with_hardware(self, hardware: GroupHardware) -> Self {
        Self { hardware: Some(hardware), ..self }
    }

    /// The TEE that `service` runs in: the one that it asks for, or its group's.
    pub(super) fn tee_of(&self, service: &Service) -> Option<Tee> {
        service.tee().cloned().or_else(|| self.group.tee_type().map(Tee::of_type))
    }

    pub(super) fn tee_platform(&self) -> TeePlatform {
        self.settings.pods.tee_platform.resolve(self.hardware.as_ref().and_then(|chosen| chosen.tee_platform))
    }

    /// The fabric of the services that have GPU interconnect.
    pub(super) fn fabric(&self) -> Option<&Fabric> {
        match &self.hardware {
            Some(chosen) => chosen.fabric.as_ref(),
            None => self.settings.pods.fabrics.first(),
        }
    }

    /// This builder under other `settings`.
    pub(super) fn with_settings<'s>(&self, settings: &'s Settings) -> Builder<'s>
    where
        'a: 's,
    {
        Builder { settings, ..self.clone() }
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
