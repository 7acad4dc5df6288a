//! The resources that belong to the whole cluster and to no node: node ports and leased IPs.

use std::{collections::BTreeSet, net::IpAddr};

use super::ledger::Ledger;
use crate::{
    builder::service::{address_pool, has_no_load_balancer},
    observed::addresses::AddressPool,
    resources::amounts::bounded,
    settings::Settings,
};

/// What the inventory and shortfalls call node ports.
pub(super) const NODE_PORTS: &str = "node-ports";
/// What the inventory and shortfalls call leased IPs.
pub(crate) const LEASED_IPS: &str = "leased-ips";

/// How many there are of one cluster-wide resource, and who has them.
#[derive(Debug, Clone, Copy)]
pub(super) struct CountedResource {
    /// How many there are in all; `None` if that is not known.
    pub size: Option<i64>,
    /// How many are taken by Services that are no lease's.
    pub others: i64,
    /// How many leases have.
    pub leased: i64,
    /// How many are kept for reservations.
    pub reserved: i64,
}

impl CountedResource {
    /// The node ports, with none leased or reserved yet.
    pub fn node_ports(ledger: &Ledger, settings: &Settings) -> Self {
        let range = settings.network.node_ports;
        let size = i64::from(range.last) - i64::from(range.first) + 1;
        let others = ledger.other_services().map(|service| service.node_ports).sum();
        Self { size: Some(size), others, leased: 0, reserved: 0 }
    }

    /// The addresses that MetalLB can give to leases, with none leased or reserved yet.
    pub fn leased_ips(ledger: &Ledger, settings: &Settings) -> Self {
        let configured_pool = address_pool(settings);
        let serves_leases = |pool: &&AddressPool| configured_pool.map_or(pool.is_automatic, |name| pool.name == name);
        let pools: Vec<&AddressPool> = ledger.address_pools().filter(serves_leases).collect();

        let has_any_pool = ledger.address_pools().next().is_some();
        let observed_size = has_any_pool.then(|| pools.iter().map(|pool| pool.size).sum());
        let counted = settings.capacity.leased_ips.map(bounded).or(observed_size);
        let size = if has_no_load_balancer(settings) { None } else { counted };

        let addresses = ledger.other_services().flat_map(|service| &service.addresses);
        let taken: BTreeSet<&IpAddr> = addresses.filter(|ip| pools.iter().any(|pool| pool.contains(**ip))).collect();
        Self { size, others: bounded(taken.len()), leased: 0, reserved: 0 }
    }

    /// How many are left, if the size is known.
    pub fn free(&self) -> Option<i64> {
        self.size.map(|size| size - self.others - self.leased - self.reserved)
    }
}
