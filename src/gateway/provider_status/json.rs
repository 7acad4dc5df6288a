//! The provider's status as REST gives it.

use serde_json::{Value, json};

use super::overview::{ProviderOverview, ResourceSum};
use crate::{
    base::json::{compact, non_empty},
    lease::Address,
    resources::amounts::bounded,
    settings::Settings,
};

/// The whole status. Empty lists and absent values are left out.
pub(super) fn status(overview: &ProviderOverview, settings: &Settings) -> Value {
    let nodes = overview.nodes.iter().map(|(name, node)| {
        json!({
            "name": name,
            "allocatable": resources(&node.allocatable),
            "available": resources(&node.free),
            "gpus": node.gpus,
            "storage_classes": node.storage_classes,
        })
    });
    let storage = overview.storage_classes.iter().map(|(class, supply)| json!({"class": class, "size": supply.free}));
    let inventory = json!({
        "active": overview.active.iter().map(resources).collect::<Vec<_>>(),
        "pending": overview.pending.iter().map(resources).collect::<Vec<_>>(),
        "available": {"nodes": nodes.collect::<Vec<_>>(), "storage": storage.collect::<Vec<_>>()},
    });
    let ips = overview.leased_ips;
    let window = settings.market.reclamation_window;
    compact(json!({
        "address": settings.chain.provider.as_ref().map(Address::as_str),
        "cluster_public_hostname": non_empty(&settings.pods.public_hostname),
        "bidengine": {"orders": overview.pending.len()},
        "manifest": {"deployments": overview.deployments},
        "cluster": {"leases": overview.active.len(), "inventory": inventory},
        "leased_ip": {
            "allocatable": ips.allocatable.to_string(),
            "allocated": ips.allocated().to_string(),
            "capacity": ips.allocatable.to_string(),
        },
        // Go writes a duration in nanoseconds.
        "reclamation_window": if window.is_zero() { None } else { Some(bounded(window.as_nanos())) },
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
