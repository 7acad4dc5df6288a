//! The provider's status as REST gives it.

use serde_json::{Value, json};

use super::overview::{ProviderOverview, ResourceSum};
use crate::{
    base::json::{compact, non_empty},
    lease::Address,
    settings::Settings,
};

/// The whole status. Empty lists and absent values are left out.
pub(super) fn status(overview: &ProviderOverview, settings: &Settings) -> Value {
    let nodes = overview.nodes.iter().map(|(name, node)| {
        json!({"name": name, "allocatable": resources(&node.allocatable), "available": resources(&node.free)})
    });
    let storage =
        overview.storage_classes.iter().map(|(class, supply)| json!({"class": class, "size": supply.free.max(0)}));
    let inventory = json!({
        "active": overview.active.iter().map(resources).collect::<Vec<_>>(),
        "pending": overview.pending.iter().map(resources).collect::<Vec<_>>(),
        "available": {"nodes": nodes.collect::<Vec<_>>(), "storage": storage.collect::<Vec<_>>()},
    });
    compact(json!({
        "address": settings.chain.provider.as_ref().map(Address::as_str),
        "cluster_public_hostname": non_empty(&settings.pods.public_hostname),
        "bidengine": {"orders": overview.pending.len()},
        "manifest": {"deployments": overview.deployments},
        "cluster": {"leases": overview.active.len(), "inventory": inventory},
    }))
}

fn resources(sum: &ResourceSum) -> Value {
    let storage = if sum.storage.is_empty() { None } else { Some(&sum.storage) };
    compact(json!({
        "cpu": sum.cpu,
        "gpu": sum.gpu,
        "memory": sum.memory,
        "storage_ephemeral": sum.ephemeral_storage,
        "storage": storage,
    }))
}
