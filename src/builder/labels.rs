//! Label keys. The `akash.network` ones are the Go provider's, and selectors must stay equal to its.

use serde_json::{Value, json};

use crate::lease::LeaseId;

pub(crate) const MANAGED: &str = "akash.network";
pub(crate) const NAMESPACE: &str = "akash.network/namespace";
pub(crate) const SERVICE: &str = "akash.network/manifest-service";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(crate) const LEASEHOLD: &str = "leasehold";
/// On a canary's pods, beside their service's labels.
pub(crate) const CANARY: &str = "leasehold.dev/canary";
/// On a canary's objects, in place of [`SERVICE`].
pub(crate) const CANARY_OF: &str = "leasehold.dev/canary-of";
/// On a Job's pods: its name.
pub(crate) const JOB: &str = "leasehold.dev/job";
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
/// On a lease's namespace: our policies guard its pods, so other leases may send to it.
pub(crate) const ISOLATED: &str = "leasehold.dev/isolated";
pub(crate) const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
/// Those of a namespace that are part of its isolation.
pub(crate) const GUARDS: [&str; 2] = [ISOLATED, POD_SECURITY];
/// On the Go provider's objects: the resource version of the `Manifest` that they were made from.
pub(crate) const MANIFEST_VERSION: &str = "akash.network/manifest.resource.version";
pub(crate) const LEASE_ID: [&str; 5] = [
    "akash.network/lease.id.owner",
    "akash.network/lease.id.dseq",
    "akash.network/lease.id.gseq",
    "akash.network/lease.id.oseq",
    "akash.network/lease.id.provider",
];

pub(crate) fn lease_id(id: &LeaseId) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let values = [
        id.owner().to_string(),
        id.dseq().to_string(),
        id.gseq().to_string(),
        id.oseq().to_string(),
        id.provider().to_string(),
    ];
    LEASE_ID.into_iter().zip(values)
}

/// Selects a service's pods.
pub(crate) fn selector(namespace: &str, service: &str) -> Value {
    json!({MANAGED: "true", NAMESPACE: namespace, SERVICE: service})
}

/// The lease that an object's `labels` name.
pub(crate) fn read_lease_id(labels: &Value) -> Option<LeaseId> {
    let parts: Option<Vec<&str>> = LEASE_ID.iter().map(|key| labels.get(key)?.as_str()).collect();
    parts?.join("/").parse().ok()
}

/// On a proof's pod, in place of the service label, so that no Service selects it.
pub(crate) const PREPULL: &str = "leasehold.dev/proof";
