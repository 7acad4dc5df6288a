//! Why something does not fit. No text names a node, as tenants may read it.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{
    allocation::Batch,
    cluster_snapshot::{ClusterSnapshot, NodeInfo, PodInfo},
    supply::Supply,
};
use crate::{
    observed::node::{UNLABELLED, gpu_of_label, has_label},
    resources::{
        amounts::{Resource, Unit},
        shape::{Label, Shape},
    },
};

/// One resource that a lease lacks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shortfall {
    /// The service that lacks it; empty for what the lease as a whole needs.
    pub service: String,
    /// The resource's name in the inventory, or `nodes`.
    pub resource: String,
    pub needed: i64,
    pub free: i64,
    pub message: String,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.service.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "service {}: {}", self.service, self.message)
        }
    }
}

impl Shortfall {
    /// A shortfall of node ports or of leased IPs.
    pub(super) fn of_pool(resource: &str, needed: i64, free: i64) -> Self {
        let message =
            format!("{resource} are {} short: it needs {needed}, and {} are free", needed - free, free.max(0));
        Self { service: String::new(), resource: resource.into(), needed, free, message }
    }

    /// The shortfall of a lease that could leave this many pending `replicas` of others with no node.
    pub(super) fn displacing(replicas: i64) -> Self {
        let message = "its pods could take nodes whose room is kept for other leases or bids; \
                       try again once those are placed or have lapsed";
        Self { resource: "nodes".into(), needed: replicas, message: message.into(), ..Self::default() }
    }

    /// The shortfall of a supply that cannot be counted.
    pub fn unknown(supply: Supply) -> Self {
        let name = supply.as_str();
        Self::absent(
            name,
            format!("the provider cannot count its {name} now; `leasehold status` tells its operator why"),
        )
    }

    /// Marks a shortfall that arises only if the scheduler takes the pods in an unlucky sequence.
    pub(super) fn if_unlucky(self) -> Self {
        Self { message: format!("{}, if the scheduler places the other waiting pods first", self.message), ..self }
    }

    /// Marks a shortfall that arises only under a scheduler that prefers the fullest nodes.
    pub(super) fn if_packed(self) -> Self {
        Self { message: format!("{} (where the scheduler packs nodes)", self.message), ..self }
    }

    /// The shortfall of a `shape` whose runtime class does not exist.
    pub(super) fn no_runtime_class(shape: &Shape) -> Self {
        let class = shape.needs.runtime_class.as_deref().unwrap_or_default();
        Self::absent("nodes", format!("the cluster has no RuntimeClass {class}, which its pods need"))
    }

    /// A shortfall of something that the cluster does not have at all.
    pub(super) fn absent(resource: &str, message: String) -> Self {
        Self { resource: resource.into(), needed: 1, message, ..Self::default() }
    }

    /// A shortfall on the best node for the replica that `which` names.
    fn on_node(resource: String, unit: Unit, needed: i64, free: i64, which: &str) -> Self {
        let short = unit.show(needed - free);
        let wanted = unit.show(needed);
        let there = unit.show(free.max(0));
        let message =
            format!("{resource} is {short} short: {which} requests {wanted}, and the best node has {there} free");
        Self { service: String::new(), resource, needed, free, message }
    }
}

/// Explains why the last `unschedulable` replicas of `batch` found no node in `snapshot`, by what the nearest node
/// lacks.
pub(super) fn explain<'a>(snapshot: &ClusterSnapshot<'a>, batch: &Batch, unschedulable: i64) -> Vec<Shortfall> {
    let pod = snapshot.pod_info(&batch.shape);
    let which = match i64::from(batch.count) {
        1 => "its replica".to_owned(),
        count => format!("replica {} of {count}", count - unschedulable + 1),
    };
    let distance = |info: &NodeInfo<'a>| {
        let for_volumes = if snapshot.can_bind_volumes(info, &pod) { 0.0 } else { 1.0 };
        info.missing_fraction(&pod.requests) + for_volumes
    };
    let matching = snapshot.nodes.iter().filter(|info| snapshot.accepts(info.node, &pod));
    let found = match matching.min_by(|a, b| distance(a).total_cmp(&distance(b))) {
        Some(nearest) => {
            let mut found = missing_resources(nearest, &pod, &which);
            found.extend(missing_storage(snapshot, nearest, &pod, &which));
            found
        }
        None if snapshot.nodes.iter().any(|info| pod.matches_labels(info.node)) => {
            let message = format!(
                "{which} needs a node of its own on its fabric, and each that suits it has another pod of its interconnect group"
            );
            vec![Shortfall::absent(Resource::RdmaDevice.as_str(), message)]
        }
        None => vec![no_matching_node(snapshot, &pod)],
    };
    found.into_iter().map(|shortfall| Shortfall { service: batch.service.to_string(), ..shortfall }).collect()
}

/// A shortfall for each resource of which the node has less free than `pod` requests.
fn missing_resources(info: &NodeInfo<'_>, pod: &PodInfo<'_, '_>, which: &str) -> Vec<Shortfall> {
    let mut found = Vec::new();
    for resource in Resource::ALL {
        let needed = pod.requests.get(resource);
        let free = info.free.get(resource);
        if needed > 0 && needed > free {
            let mut shortfall = Shortfall::on_node(info.node.name_of(resource), resource.unit(), needed, free, which);
            let leased = pod.shape.limits.get(resource);
            // With the attestation sidecar, a pod requests less than it leases at every level.
            if leased > needed && pod.shape.needs.sidecar.is_none() {
                let leased = resource.unit().show(leased);
                shortfall.message =
                    format!("{}; it leases {leased}, which the commit level divides", shortfall.message);
            }
            found.push(shortfall);
        }
    }
    found
}

/// A shortfall for each storage class in which the claims of `pod` cannot be bound on the node.
fn missing_storage<'a>(
    snapshot: &ClusterSnapshot<'a>,
    info: &NodeInfo<'a>,
    pod: &PodInfo<'a, '_>,
    which: &str,
) -> Vec<Shortfall> {
    let mut found = Vec::new();
    for (class, claims) in &pod.claims {
        let resource = format!("storage/{class}");
        let Some(capacity) = snapshot.storage.get(class) else {
            found.push(Shortfall::absent(&resource, format!("the cluster has no storage class {class}")));
            continue;
        };
        if !capacity.can_bind(info.node, claims) {
            let free = capacity.largest_claim(info.node);
            found.push(Shortfall::on_node(resource, Unit::Bytes, claims.iter().sum(), free, which));
        }
    }
    found
}

/// The shortfall of a pod whose labels no node has. It names one label that no node has, or else all of them.
fn no_matching_node(snapshot: &ClusterSnapshot<'_>, pod: &PodInfo<'_, '_>) -> Shortfall {
    if pod.lacks_runtime_class {
        return Shortfall::no_runtime_class(pod.shape);
    }
    // A node that is only busy is ready, schedulable and labelled, so it gets the message further down.
    if snapshot.nodes.is_empty() && snapshot.ledger.nodes().all(|node| node.obstacle_to_sale().is_some()) {
        let fix = "`leasehold capacity` says why, and --admission=false suits a cluster that scales from zero";
        return Shortfall::absent(
            "nodes",
            format!("no node is ready, schedulable and labelled akash.network=true; {fix}"),
        );
    }
    let mut labels: Vec<&Label> = Vec::new();
    if let Some(first_term) = pod.shape.needs.terms.first() {
        labels.extend(first_term);
    }
    if let Some(class) = pod.runtime_class {
        labels.extend(&class.labels);
    }
    let is_on_no_node = |label: &Label| !snapshot.nodes.iter().any(|info| has_label(info.node, label));
    let named: Vec<String> = match labels.iter().find(|label| is_on_no_node(label)) {
        Some(absent) => vec![show_label(absent)],
        None => labels.iter().map(|label| show_label(label)).collect(),
    };
    let resource = match labels.iter().find_map(|(key, _)| gpu_of_label(key)) {
        Some(gpu) => format!("gpu/{}/{}", gpu.vendor.as_str(), gpu.model),
        None => "nodes".into(),
    };
    // The node that is being evacuated has no obstacle.
    let left_out = snapshot.ledger.nodes().filter(|node| node.obstacle != Some(UNLABELLED) && pod.matches_labels(node));
    let states: BTreeSet<&str> =
        left_out.map(|node| snapshot.ledger.obstacle_to_sale(node).unwrap_or("to be drained")).collect();
    if !states.is_empty() {
        let states = Vec::from_iter(states).join(" or ");
        return Shortfall::absent(&resource, format!("each node that offers what it needs is {states}"));
    }
    if let Some(needs) = &pod.shape.needs.interconnect {
        let message = format!(
            "no node offers what it needs: none that advertises {} is labelled {}",
            needs.resource,
            named.join(" and ")
        );
        return Shortfall::absent(Resource::RdmaDevice.as_str(), message);
    }
    Shortfall::absent(&resource, format!("no node offers what it needs: none is labelled {}", named.join(" and ")))
}

fn show_label((key, value): &Label) -> String {
    match value {
        Some(value) => format!("{key}={value}"),
        None => key.clone(),
    }
}
