//! What the metadata service adds to a pod, and the objects that lead pods to it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::labels;
use crate::{
    base::json::compact,
    settings::{
        Settings,
        metadata::{MetadataSettings, ServiceAddress},
    },
};

/// The API server refuses a token with this audience.
pub(crate) const AUDIENCE: &str = "leasehold.dev/metadata";
pub(super) const TOKEN_DIRECTORY: &str = "/var/run/secrets/akash.network/metadata";
/// A tenant's volumes all have a `-` in their names.
const VOLUME: &str = "akashmetadata";
/// The kubelet renews it daily, so it outlasts a day's outage of the API server. It is void once its pod is gone.
const TOKEN_SECONDS: u32 = 48 * 3600;
pub(crate) const SLICE_MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "leasehold.dev");
pub(crate) const SLICE_SERVICE: &str = "kubernetes.io/service-name";
const PORT_NAME: &str = "metadata";

pub(crate) fn is_on(settings: &Settings) -> bool {
    !settings.pods.metadata_url.is_empty()
}

pub(super) fn variables(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    let url = ("AKASH_PROVIDER_METADATA_URL", settings.pods.metadata_url.trim_end_matches('/').into());
    [url, ("AKASH_PROVIDER_METADATA_TOKEN_FILE", format!("{TOKEN_DIRECTORY}/token"))]
        .into_iter()
        .filter(|_| is_on(settings))
}

pub(super) fn volume(settings: &Settings) -> Option<Value> {
    let token = json!({"audience": AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": "token"});
    is_on(settings).then(|| json!({"name": VOLUME, "projected": {"sources": [{"serviceAccountToken": token}]}}))
}

pub(super) fn mount(settings: &Settings) -> Option<Value> {
    is_on(settings).then(|| json!({"name": VOLUME, "mountPath": TOKEN_DIRECTORY, "readOnly": true}))
}

/// The ClusterIP Service. Outside the cluster it has no selector, and each replica adds an [`endpoint_slice`].
pub(crate) fn service(address: &ServiceAddress, settings: &MetadataSettings) -> Value {
    let inside = !settings.is_outside();
    compact(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": address.name, "namespace": address.namespace, "labels": {labels::MANAGED_BY: labels::LEASEHOLD}},
        "spec": {
            "type": "ClusterIP",
            "selector": inside.then_some(&settings.pod_selector.0),
            "ports": [{"name": PORT_NAME, "port": address.port, "protocol": "TCP", "targetPort": inside.then(|| settings.listen.port())}],
        },
    }))
}

pub(crate) fn endpoint_slice(address: &ServiceAddress, replica: &str, listen: SocketAddr, ready: bool) -> Value {
    let name = format!("{}-{}", address.name, crate::lease::dns::short_digest(replica, 8));
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": address.namespace, "labels": {SLICE_SERVICE: address.name, SLICE_MANAGER.0: SLICE_MANAGER.1}},
        "addressType": if listen.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [listen.ip()], "conditions": {"ready": ready}}],
        "ports": [{"name": PORT_NAME, "port": listen.port(), "protocol": "TCP"}],
    })
}
