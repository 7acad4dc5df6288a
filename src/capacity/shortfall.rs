//! Why something does not fit. No text names a node, as tenants may read it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    allocation::Batch,
    room::{NodeRoom, Replica, Room},
};
use crate::{
    observed::node::{gpu, has_label},
    resources::amounts::{Resource, Unit},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shortfall {
    /// Empty for what the lease as a whole needs.
    pub service: String,
    /// As the inventory calls it, or `nodes`.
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
    pub(super) fn of_pool(resource: &str, needed: i64, free: i64) -> Self {
        let message =
            format!("{resource} are {} short: it needs {needed}, and {} are free", needed - free, free.max(0));
        Self { service: String::new(), resource: resource.into(), needed, free, message }
    }

    pub(super) fn displacing(replicas: i64) -> Self {
        let message = "its pods could take nodes whose room is promised to other leases or bids; \
                       try again once those are placed or have lapsed";
        Self { resource: "nodes".into(), needed: replicas, message: message.into(), ..Self::default() }
    }

    /// For one that arises only in some orders of scheduling.
    pub(super) fn if_unlucky(self) -> Self {
        Self { message: format!("{}, if the scheduler places the other waiting pods first", self.message), ..self }
    }

    fn absent(resource: &str, message: String) -> Self {
        Self { resource: resource.into(), needed: 1, message, ..Self::default() }
    }

    fn on_node(resource: String, unit: Unit, needed: i64, free: i64, which: &str) -> Self {
        let [short, wanted, there] = [needed - free, needed, free.max(0)].map(|amount| unit.show(amount));
        let message =
            format!("{resource} is {short} short: {which} needs {wanted}, and the best node has {there} free");
        Self { service: String::new(), resource, needed, free, message }
    }
}

/// Why the last `unplaced` replicas of `batch` found no node in `room`.
pub(super) fn explain<'a>(room: &Room<'a>, batch: &Batch, unplaced: i64) -> Vec<Shortfall> {
    let replica = room.replica(&batch.shape);
    let which = match i64::from(batch.count) {
        1 => "its replica".to_owned(),
        count => format!("replica {} of {count}", count - unplaced + 1),
    };
    let suitable = || room.nodes.iter().filter(|site| replica.suits(site.node));
    let distance =
        |site: &NodeRoom<'a>| site.lack(&replica.requests) + f64::from(u8::from(!room.has_volumes(site, &replica)));
    let found = match suitable().min_by(|a, b| distance(a).total_cmp(&distance(b))) {
        None => vec![no_node(room, &replica)],
        Some(site) => {
            let lacking = Resource::ALL.into_iter().map(|r| (r, replica.requests.get(r), site.free.get(r)));
            let lacking = lacking.filter(|(_, needed, free)| *needed > 0 && needed > free);
            let lacking = lacking
                .map(|(r, needed, free)| Shortfall::on_node(site.node.name_of(r), r.unit(), needed, free, &which));
            lacking.chain(volumes(room, site, &replica, &which)).collect()
        }
    };
    found.into_iter().map(|shortfall| Shortfall { service: batch.service.clone(), ..shortfall }).collect()
}

fn volumes<'a>(room: &Room<'a>, site: &NodeRoom<'a>, replica: &Replica<'a, '_>, which: &str) -> Vec<Shortfall> {
    let lacking = replica.claims.iter().filter_map(|(class, claims)| {
        let resource = format!("storage/{class}");
        let Some(store) = room.stores.get(class) else {
            return Some(Shortfall::absent(&resource, format!("the cluster has no storage class {class}")));
        };
        let shortfall =
            || Shortfall::on_node(resource, Unit::Bytes, claims.iter().sum(), store.largest_for(site.node), which);
        (!store.has_room(site.node, claims)).then(shortfall)
    });
    lacking.collect()
}

fn no_node(room: &Room<'_>, replica: &Replica<'_, '_>) -> Shortfall {
    if room.nodes.is_empty() {
        let fix = "`leasehold capacity` says why, and --admission=false suits a cluster that scales from zero";
        return Shortfall::absent(
            "nodes",
            format!("no node is ready, schedulable and labelled akash.network=true; {fix}"),
        );
    }
    let runtime = replica.runtime.iter().flat_map(|runtime| &runtime.labels);
    let labels: Vec<_> = replica.shape.needs.terms.first().into_iter().flatten().chain(runtime).collect();
    let absent = labels.iter().find(|label| !room.nodes.iter().any(|site| has_label(site.node, label)));
    let named = absent.map_or(labels.as_slice(), std::slice::from_ref).iter();
    let named: Vec<String> =
        named.map(|(key, value)| value.as_ref().map_or(key.clone(), |value| format!("{key}={value}"))).collect();
    let model = labels.iter().find_map(|(key, _)| gpu(key));
    let resource = model.map_or("nodes".into(), |gpu| format!("gpu/{}/{}", gpu.vendor.as_str(), gpu.model));
    Shortfall::absent(&resource, format!("no node offers what it needs: none is labelled {}", named.join(" and ")))
}
