//! The CustomResourceDefinitions that the daemon needs.

use kube::CustomResourceExt;
use serde_json::Value;

use super::{blocks::Blocklist, market::Market, reservation::Reservation, tenancy::Tenancy, tuning::Tuning};
use crate::{base::json::put, builder};

/// The annotation on Leasehold's CRDs that holds [`SCHEMA`].
pub(crate) const SCHEMA_ANNOTATION: &str = "leasehold.dev/schema";

/// The number of the CRDs' schemas. It rises whenever one gains a field, which an older schema would silently drop.
pub(crate) const SCHEMA: u32 = 16;

/// Every CustomResourceDefinition that the daemon needs.
pub(crate) fn crds() -> Vec<Value> {
    let own = [Tenancy::crd(), Reservation::crd(), Tuning::crd(), Market::crd(), Blocklist::crd()].map(|crd| {
        let mut crd = serde_json::to_value(crd).unwrap_or_default();
        put(&mut crd, &["metadata", "annotations", SCHEMA_ANNOTATION], SCHEMA.to_string());
        put(&mut crd, &["metadata", "annotations", "helm.sh/resource-policy"], "keep");
        crd
    });
    own.into_iter().chain(builder::crds::akash()).collect()
}
