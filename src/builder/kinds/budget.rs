//! The PodDisruptionBudget of a service with several replicas.
//!
//! It is not among the objects of [`Builder::build`]. Only the daemon makes it, because a budget that nothing widens lets
//! a tenant with one broken replica block a node's drain for ever.

use serde_json::json;

use crate::{
    builder::{context::Builder, kind::Kind, labels, object::Object},
    manifest::service::Service,
};

/// Builds the budget that lets `max_unavailable` of the service's replicas be down at once.
pub(crate) fn build(builder: &Builder<'_>, service: &Service, max_unavailable: u32) -> Object {
    let spec = json!({
        "maxUnavailable": max_unavailable,
        "selector": {"matchLabels": labels::selector(&builder.namespace, &service.name)},
        // A pod that serves nobody is no loss.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    builder.service_object(service, Kind::PodDisruptionBudget, service.name.as_str(), json!({"spec": spec}))
}
