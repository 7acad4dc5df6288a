//! The CustomResourceDefinitions that the daemon needs.

use kube::CustomResourceExt;
use serde_json::Value;

use super::{reservation::Reservation, tenancy::Tenancy, tuning::Tuning};
use crate::base::json::put;

/// On our CRDs. It rises whenever a schema gains a field, which an older schema would silently drop.
pub(crate) const SCHEMA_ANNOTATION: &str = "leasehold.dev/schema";

pub(crate) const SCHEMA: u32 = 8;

/// Every CustomResourceDefinition that the daemon needs.
pub(crate) fn crds() -> Vec<Value> {
    let own = [Tenancy::crd(), Reservation::crd(), Tuning::crd(), crate::record::market::Market::crd()].map(|crd| {
        let mut crd = serde_json::to_value(crd).unwrap_or_default();
        put(&mut crd, &["metadata", "annotations", SCHEMA_ANNOTATION], SCHEMA.to_string());
        put(&mut crd, &["metadata", "annotations", "helm.sh/resource-policy"], "keep");
        crd
    });
    own.into_iter().chain(crate::builder::crds::akash()).collect()
}
