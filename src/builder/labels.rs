//! Label keys. The `akash.network` ones are the Go provider's, and selectors must stay equal to its.

use serde_json::{Value, json};

use crate::{
    lease::{LeaseId, LeaseNamespace, dns},
    manifest::service::ServiceName,
};

/// Marks, with the value `true`, a lease's objects and the nodes that may run leases.
pub(crate) const MANAGED: &str = "akash.network";
/// Names the namespace of the lease that an object belongs to.
pub(crate) const NAMESPACE: &str = "akash.network/namespace";
/// Names the manifest's service that an object or a pod belongs to.
pub(crate) const SERVICE: &str = "akash.network/manifest-service";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The value of [`MANAGED_BY`] on our objects.
pub(crate) const LEASEHOLD: &str = "leasehold";
/// Marks a canary's pods, which have their service's labels too.
pub(crate) const CANARY: &str = "leasehold.dev/canary";
/// Names the side of an experiment on its pods, which have their service's labels too, and on its objects.
pub(crate) const EXPERIMENT: &str = "leasehold.dev/experiment";
/// Names the service on the objects of a canary and of its experiments, in place of [`SERVICE`].
pub(crate) const CANARY_OF: &str = "leasehold.dev/canary-of";
/// Names the Job on its pods.
pub(crate) const JOB: &str = "leasehold.dev/job";
/// Names the service on an image pre-pull's pod, in place of [`SERVICE`], so that no Service selects the pod.
pub(crate) const PREPULL: &str = "leasehold.dev/proof";
/// The label by which Kubernetes tells a Deployment's ReplicaSets and their pods apart.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
/// Marks a lease's namespace whose pods our policies guard, so that other leases may send to it.
pub(crate) const ISOLATED: &str = "leasehold.dev/isolated";
/// The value of [`ISOLATED`], in place of `true`, where other leases may send to all ports but the attestation sidecar's.
pub(crate) const ATTESTED: &str = "attested";
/// The topology key that makes each node a domain of its own. A local volume names its node by it.
pub(crate) const NODE_TOPOLOGY: &str = "kubernetes.io/hostname";
/// Names the interconnect group of a pod, which shares no node with the group's other pods.
pub(crate) const INTERCONNECT_GROUP: &str = "akash.network/interconnect-group";
pub(crate) const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
/// The labels of a namespace that are part of its isolation.
pub(crate) const GUARDS: [&str; 2] = [ISOLATED, POD_SECURITY];
/// Holds, on the Go provider's objects, the resource version of the `Manifest` that they were made from.
pub(crate) const MANIFEST_VERSION: &str = "akash.network/manifest.resource.version";
/// The labels that spell out a lease's id, in the order of its parts.
pub(crate) const LEASE_ID: [&str; 5] = [
    "akash.network/lease.id.owner",
    "akash.network/lease.id.dseq",
    "akash.network/lease.id.gseq",
    "akash.network/lease.id.oseq",
    "akash.network/lease.id.provider",
];

/// The [`LEASE_ID`] labels of `id`, with their values.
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
pub(crate) fn selector(namespace: &LeaseNamespace, service: &ServiceName) -> Value {
    json!({MANAGED: "true", NAMESPACE: namespace, SERVICE: service})
}

/// The lease that an object's `labels` name.
pub(crate) fn read_lease_id(labels: &Value) -> Option<LeaseId> {
    let parts: Option<Vec<&str>> = LEASE_ID.iter().map(|key| labels.get(key)?.as_str()).collect();
    parts?.join("/").parse().ok()
}

/// The key of the node label by which Akash advertises the capability `name`; `None` if that is no valid key.
pub(super) fn capability(name: &str) -> Option<String> {
    let name = format!("capabilities.{name}");
    dns::is_label_key_name(&name).then(|| format!("akash.network/{name}"))
}
