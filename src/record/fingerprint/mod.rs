//! Tells whether two versions of a service ask for the same pods.
//!
//! A service keeps its pod template, and so its pods, for as long as its fingerprint stays the same. The fingerprint is
//! made from the manifest alone, so neither a setting nor a new default in the builder can change it.
//!
//! | Version | Form | A digest of |
//! |---|---|---|
//! | 1 | 16 characters | The template that the first release rendered at its default settings |
//! | 2 | `v2.` and 16 characters | The service's [`PodFields`] |
//!
//! Fingerprints are stored in revisions and on workloads, so each version must give the same result for good.

mod pod_fields;
#[cfg(test)]
mod tests;
mod version_one;

use pod_fields::PodFields;
use serde_json::Value;

use crate::{
    base::{json::text_at, text_type::text_type},
    lease::{LeaseId, dns::short_digest},
    manifest::service::Service,
};

const VERSION_TWO: &str = "v2.";
const DIGEST_CHARS: usize = 16;
/// The annotation on a workload that holds its service's [`Fingerprint`].
pub(crate) const FINGERPRINT_ANNOTATION: &str = "leasehold.dev/fingerprint";

text_type! {
    /// A digest of the manifest's fields that shape a service's pods, in any version.
    pub(crate) struct Fingerprint;
}

impl Fingerprint {
    /// The fingerprint of a service, in the latest version.
    pub fn of(lease: &LeaseId, service: &Service) -> Self {
        // The lease's id keeps two tenants from seeing that their services, and so their env values, are the same.
        let fields = serde_json::to_vec(&(lease, PodFields::of(service))).unwrap_or_default();
        Self(format!("{VERSION_TWO}{}", short_digest(fields, DIGEST_CHARS)))
    }

    /// Reads the fingerprint that a live workload carries.
    pub fn read(workload: &Value) -> Option<Self> {
        text_at(workload, &["metadata", "annotations", FINGERPRINT_ANNOTATION]).map(|text| Self(text.into()))
    }

    /// Whether it is that of `service`, whichever version it has.
    pub fn matches(&self, lease: &LeaseId, service: &Service) -> bool {
        if self.starts_with(VERSION_TWO) {
            return *self == Self::of(lease, service);
        }
        let fields = PodFields::of(service);
        // The first release knew neither, so none of its pods has them.
        fields.grace_seconds.is_none()
            && fields.files.is_none()
            && self.0 == short_digest(version_one::template(lease, &fields).to_string(), DIGEST_CHARS)
    }
}

/// Whether two versions of a service ask for the same pods.
pub(crate) fn has_same_pods(old: &Service, new: &Service) -> bool {
    old == new || PodFields::of(old) == PodFields::of(new)
}
