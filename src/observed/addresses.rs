//! Node ports and addresses: MetalLB's pools, and what Services outside of leases take.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ServiceSpec, ServiceStatus};
use serde::Deserialize;
use serde_json::Value;

use super::metadata::Metadata;
use crate::{base::decode, resources::amounts::bounded};

/// The node ports and load balancer addresses that one Service takes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ServiceUsage {
    pub node_ports: i64,
    pub addresses: Vec<IpAddr>,
}

impl ServiceUsage {
    /// Reads a Service. Gives `None` if it takes no node port and no address.
    pub fn read(service: &Value) -> Option<Self> {
        let spec: ServiceSpec = decode::spec(service).value;
        let status: ServiceStatus = decode::status(service).value;
        let ports = spec.ports.iter().flatten().filter_map(|port| port.node_port);
        let ports: BTreeSet<i32> = ports.chain(spec.health_check_node_port).filter(|port| *port > 0).collect();
        let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
        let addresses: Vec<IpAddr> = ingress.into_iter().filter_map(|ingress| ingress.ip?.parse().ok()).collect();
        if ports.is_empty() && addresses.is_empty() {
            return None;
        }
        Some(Self { node_ports: bounded(ports.len()), addresses })
    }
}

/// A MetalLB IPAddressPool.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AddressPool {
    pub name: String,
    /// Whether it serves Services that name no pool.
    pub is_automatic: bool,
    /// How many IPv4 addresses it can give out.
    pub size: i64,
    /// The first and the last address of each range.
    ranges: Vec<(IpAddr, IpAddr)>,
}

/// The `spec` of an IPAddressPool.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AddressPoolSpec {
    addresses: Vec<String>,
    auto_assign: Option<bool>,
    /// Whether addresses that end in `.0` or `.255` are skipped.
    #[serde(rename = "avoidBuggyIPs")]
    avoid_buggy_ips: bool,
}

impl AddressPool {
    pub fn read(pool: &Value) -> Self {
        let spec: AddressPoolSpec = decode::spec(pool).value;
        let ranges: Vec<_> = spec.addresses.iter().filter_map(|text| parse_range(text)).collect();
        let size = |range: &(IpAddr, IpAddr)| match *range {
            (IpAddr::V4(first), IpAddr::V4(last)) => usable_addresses(first, last, spec.avoid_buggy_ips),
            // Leased IPs are IPv4.
            _ => 0,
        };
        Self {
            name: Metadata::read(pool).name,
            is_automatic: spec.auto_assign.unwrap_or(true),
            size: ranges.iter().map(size).sum(),
            ranges,
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|(first, last)| (*first..=*last).contains(&address))
    }
}

/// Parses `FIRST-LAST` or a CIDR into its first and last address.
fn parse_range(text: &str) -> Option<(IpAddr, IpAddr)> {
    if let Some((first, last)) = text.split_once('-') {
        return Some((first.trim().parse().ok()?, last.trim().parse().ok()?));
    }
    let network: IpNet = text.trim().parse().ok()?;
    Some((network.network(), network.broadcast()))
}

/// Counts the addresses from `first` to `last` that MetalLB may give out.
fn usable_addresses(first: Ipv4Addr, last: Ipv4Addr, avoid_buggy_ips: bool) -> i64 {
    let usable_below = |address: i64| {
        if avoid_buggy_ips { address / 256 * 254 + (address % 256 - 1).clamp(0, 254) } else { address }
    };
    (usable_below(i64::from(last.to_bits()) + 1) - usable_below(first.to_bits().into())).max(0)
}
