//! The answer to `/version`, by which Akash Console decides whether and how to list a provider.

use serde_json::{Value, json};

/// The Go provider's latest release whose tenant-facing features Leasehold has all of.
const GO_PROVIDER_RELEASE: &str = "0.16.2";
/// The Cosmos SDK of that release. Console hides the bids and the capacity of a provider that names none.
const COSMOS_SDK_RELEASE: &str = "0.53.6";

/// Our version in the shape of a Cosmos program's build information, beside the API server's `kube` version.
pub(super) fn document(kube: &Value) -> Value {
    // Console keeps the part after a dash, and would drop one after a plus.
    let version = format!("v{GO_PROVIDER_RELEASE}-leasehold.{}", env!("CARGO_PKG_VERSION"));
    let akash = json!({
        "name": "leasehold", "server_name": "leasehold", "version": version, "commit": "", "build_tags": "", "go": "",
        "build_deps": [], "cosmos_sdk_version": format!("v{COSMOS_SDK_RELEASE}"),
    });
    json!({"akash": akash, "kube": kube})
}
