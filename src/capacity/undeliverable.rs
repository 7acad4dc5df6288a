//! What a cluster is not known to be able to give, however much room its nodes have.
//!
//! None of it is bid for or reserved, even with admission off. A lease that is sold already gets it if it can.

use std::collections::BTreeSet;

use super::{
    allocation::Allocation,
    cluster_snapshot::ClusterSnapshot,
    group_hardware::HardwareLack,
    ledger::Ledger,
    pools::{CountedResource, LEASED_IPS},
    shortfall::Shortfall,
    storage,
    supply::Supply,
};
use crate::settings::Settings;

/// A shortfall for each storage class, runtime class, fabric or leased IP that `wanted` needs and that cannot be counted on.
pub(crate) fn shortfalls(ledger: &Ledger, settings: &Settings, wanted: &Allocation) -> Vec<Shortfall> {
    let mut found = Vec::new();
    if !wanted.ips.is_empty() && CountedResource::leased_ips(ledger, settings).size.unwrap_or(0) == 0 {
        found.push(Shortfall::absent(LEASED_IPS, "the provider is not known to have any IP to lease".into()));
    }
    for batch in &wanted.pending {
        if let Some(needs) = &batch.shape.needs.interconnect
            && !ledger.unknown.contains(&Supply::Nodes)
            && !ledger.nodes().any(|node| node.rdma_resources.contains(&needs.resource))
        {
            let lack = HardwareLack::NoFabricNode { resources: needs.resource.clone() };
            found.push(Shortfall { service: batch.service.to_string(), ..lack.into() });
        }
    }
    let mut needs = wanted.pending.iter().map(|batch| &batch.shape.needs);
    if needs.all(|needs| needs.claims.is_empty() && needs.runtime_class.is_none()) {
        return found;
    }
    let snapshot = ClusterSnapshot::new(ledger, settings, |_| false);
    for batch in &wanted.pending {
        let pod = snapshot.pod_info(&batch.shape);
        let of_service = |shortfall| Shortfall { service: batch.service.to_string(), ..shortfall };
        if pod.lacks_runtime_class {
            found.push(of_service(Shortfall::no_runtime_class(&batch.shape)));
        }
        for class in pod.claims.keys() {
            if !snapshot.storage.get(class).is_some_and(storage::ClassCapacity::is_size_known) {
                let message = format!("the provider does not know how much room the storage class {class} has");
                found.push(of_service(Shortfall::absent(&format!("storage/{class}"), message)));
            }
        }
    }
    found
}

/// The storage classes that tenants can ask for, and whose size nothing tells.
pub(crate) fn unsized_classes<'a>(ledger: &'a Ledger, settings: &Settings) -> BTreeSet<&'a str> {
    let capacities = storage::by_class(ledger, settings);
    let offered = ledger.storage_classes().filter(|class| class.is_offered || class.is_default);
    let names = offered.map(|class| class.name.as_str());
    names.filter(|name| !capacities.get(name).is_some_and(storage::ClassCapacity::is_size_known)).collect()
}

/// How many IPs there are to lease, taken or not; `None` if that is not known.
pub(crate) fn leased_ip_count(ledger: &Ledger, settings: &Settings) -> Option<i64> {
    CountedResource::leased_ips(ledger, settings).size
}
