//! What a lease's namespace needs while any of its pods has the attestation sidecar.

use serde_json::json;

use crate::{
    base::json::put,
    builder::{context::Builder, kind::Kind, labels, object::Object, pod::attestation::PORT_NAME},
};

/// The name of the policy that lets the API server reach the sidecars.
pub(crate) const POLICY: &str = "leasehold-attestation";

/// Changes a lease's `objects` so that its namespace takes the sidecar, and the API server can ask that for a quote.
pub(crate) fn allow_sidecar(builder: &Builder<'_>, objects: &mut Vec<Object>) {
    let has_policies = builder.settings.network.policies;
    for namespace in objects.iter_mut().filter(|object| object.kind == Kind::Namespace) {
        // Pod Security has no level that allows one privileged container and nothing else.
        put(&mut namespace.body, &["metadata", "labels", labels::POD_SECURITY], "privileged");
        if has_policies {
            put(&mut namespace.body, &["metadata", "labels", labels::ISOLATED], labels::ATTESTED);
        }
    }
    if has_policies && !objects.iter().any(|object| object.kind == Kind::NetworkPolicy && object.name == POLICY) {
        // An overlay network gives the API server's calls an address of its own choosing, so no source can be named.
        // Other leases are kept out by their own egress rules. Only the sidecar has a port of this name.
        let ingress = json!([{"ports": [{"port": PORT_NAME, "protocol": "TCP"}]}]);
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": ingress});
        objects.push(builder.object(Kind::NetworkPolicy, POLICY, json!({"spec": spec})));
    }
}
