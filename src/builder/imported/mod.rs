//! Reads a `Manifest` resource back into the group that it was written from.

mod schema;

use std::collections::BTreeMap;

use schema::GoManifest;
use serde_json::Value;

use super::{gpu::GpuChoice, hardware::GroupHardware, kinds::akash};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, quote},
        lenient,
    },
    lease::{IdError, LeaseId, dns},
    manifest::{Group, Manifest, resources::Endpoint, service::ServiceName},
};

/// What a `Manifest` resource says of its lease.
pub(crate) struct Imported {
    pub lease: LeaseId,
    /// A manifest whose only group is the lease's, as its tenant wrote that.
    pub manifest: Manifest,
    /// The group as it runs, with every service in its TEE.
    pub group: Group,
    pub hardware: GroupHardware,
    /// The GPU that was chosen for each service, by the service's name.
    pub gpus: BTreeMap<ServiceName, GpuChoice>,
}

/// What is wrong with a `Manifest` resource. No message quotes an env value or a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    #[error("its lease_id is not valid: {0}")]
    InvalidLeaseId(#[source] IdError),
    #[error("its group is not valid: {}", first_error(.0))]
    InvalidGroup(#[source] Refusal),
    #[error("it has no service")]
    NoService,
    #[error("its service {} is there twice, or has no valid name", quote(.name))]
    InvalidServiceName { name: String },
}

fn first_error(refusal: &Refusal) -> &str {
    refusal.diagnostics().iter().find(|diagnostic| diagnostic.is_error()).map_or("", Diagnostic::message)
}

impl Imported {
    /// Reads a `Manifest` resource, whether the Go provider or Leasehold wrote it.
    pub fn read(manifest: &Value) -> Result<Self, ImportError> {
        let resource: GoManifest = lenient::read(manifest);
        let lease = resource.lease_id().map_err(ImportError::InvalidLeaseId)?;
        let mut decoded =
            Manifest::from_stored(&resource.to_manifest_json().to_string()).map_err(ImportError::InvalidGroup)?;
        let mut group =
            decoded.groups.pop().filter(|group| !group.services.is_empty()).ok_or(ImportError::NoService)?;

        group.services.sort_by(|a, b| a.name.cmp(&b.name));
        // The resource stores no endpoints, but they follow from the exposes.
        for service in &mut group.services {
            service.resources.endpoints = Endpoint::all_of(service.exposes()).collect();
        }
        for name in group.service_names() {
            let is_repeated = group.service_names().filter(|other| *other == name).count() > 1;
            if is_repeated || !dns::is_label(name) {
                return Err(ImportError::InvalidServiceName { name: name.into() });
            }
        }
        Ok(Self {
            lease,
            group: group.with_shared_tee(resource.tee_type()).into_owned(),
            manifest: Manifest { groups: vec![group] },
            hardware: resource.hardware(),
            gpus: resource.gpus().collect(),
        })
    }

    /// Whether a `Manifest` resource written from `group` would say the same of its services.
    pub fn is_of(&self, group: &Group) -> bool {
        let group = group.with_shared_tee(self.group.tee_type());
        let imported = self.group.services.iter().map(akash::digest);
        imported.eq(group.services.iter().map(akash::digest))
    }
}
