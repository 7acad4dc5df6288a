//! What the metadata service adds to a pod, and the objects that lead pods to it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::labels;
use crate::{
    base::json::compact,
    lease::dns::short_digest,
    settings::{
        Settings,
        metadata::{MetadataSettings, ServiceAddress},
    },
};

/// The audience of a pod's token for the metadata service. The API server refuses a token with this audience.
pub(crate) const AUDIENCE: &str = "leasehold.dev/metadata";
/// Where a pod's token is mounted.
pub(super) const TOKEN_DIRECTORY: &str = "/var/run/secrets/akash.network/metadata";
/// The name of the token's volume. It cannot collide, as a tenant's volumes all have a `-` in their names.
const VOLUME: &str = "akashmetadata";
/// How long a token is valid. The kubelet renews it daily, so it outlasts a day's outage of the API server. It is void
/// once its pod is gone.
const TOKEN_SECONDS: u32 = 48 * 3600;
/// The label, and its value, that marks an EndpointSlice as ours.
pub(crate) const SLICE_MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "leasehold.dev");
/// The label that ties an EndpointSlice to its Service.
pub(crate) const SLICE_SERVICE: &str = "kubernetes.io/service-name";
const PORT_NAME: &str = "metadata";

/// Whether the metadata service is turned on.
pub(crate) fn is_on(settings: &Settings) -> bool {
    !settings.pods.metadata_url.is_empty()
}

/// The env variables that tell a pod where the metadata service and its token are.
pub(super) fn variables(settings: &Settings) -> Vec<(&'static str, String)> {
    if !is_on(settings) {
        return Vec::new();
    }
    vec![
        ("AKASH_PROVIDER_METADATA_URL", settings.pods.metadata_url.trim_end_matches('/').into()),
        ("AKASH_PROVIDER_METADATA_TOKEN_FILE", format!("{TOKEN_DIRECTORY}/token")),
    ]
}

/// The projected volume that holds a pod's token.
pub(super) fn volume(settings: &Settings) -> Option<Value> {
    let token = json!({"audience": AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": "token"});
    is_on(settings).then(|| json!({"name": VOLUME, "projected": {"sources": [{"serviceAccountToken": token}]}}))
}

/// The container's mount of the token's [`volume`].
pub(super) fn mount(settings: &Settings) -> Option<Value> {
    is_on(settings).then(|| json!({"name": VOLUME, "mountPath": TOKEN_DIRECTORY, "readOnly": true}))
}

/// The metadata service's ClusterIP Service. For a daemon outside the cluster it has no selector, and each replica adds
/// an [`endpoint_slice`].
pub(crate) fn service(address: &ServiceAddress, settings: &MetadataSettings) -> Value {
    let is_inside = !settings.is_outside();
    let target_port = is_inside.then(|| settings.listen.port());
    compact(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": address.name,
            "namespace": address.namespace,
            "labels": {labels::MANAGED_BY: labels::LEASEHOLD},
        },
        "spec": {
            "type": "ClusterIP",
            "selector": is_inside.then_some(&settings.pod_selector.0),
            "ports": [{"name": PORT_NAME, "port": address.port, "protocol": "TCP", "targetPort": target_port}],
        },
    }))
}

/// The EndpointSlice that leads to one `replica` of a daemon outside the cluster.
pub(crate) fn endpoint_slice(address: &ServiceAddress, replica: &str, listen: SocketAddr, ready: bool) -> Value {
    let name = format!("{}-{}", address.name, short_digest(replica, 8));
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name,
            "namespace": address.namespace,
            "labels": {SLICE_SERVICE: address.name, SLICE_MANAGER.0: SLICE_MANAGER.1},
        },
        "addressType": if listen.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [listen.ip()], "conditions": {"ready": ready}}],
        "ports": [{"name": PORT_NAME, "port": listen.port(), "protocol": "TCP"}],
    })
}
