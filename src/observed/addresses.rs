//! Node ports and addresses: MetalLB's pools, and what Services outside of leases take.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use serde_json::Value;

use crate::{
    base::json::{at, items_at, number_at, text_at},
    resources::amounts::bounded,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ServiceUsage {
    pub node_ports: i64,
    pub addresses: Vec<IpAddr>,
}

impl ServiceUsage {
    /// `None` if it takes neither.
    pub fn read(service: &Value) -> Option<Self> {
        let ports = items_at(service, &["spec", "ports"]).iter().map(|port| number_at(port, &["nodePort"]));
        let ports: BTreeSet<u32> =
            ports.chain([number_at(service, &["spec", "healthCheckNodePort"])]).filter(|port| *port > 0).collect();
        let given = items_at(service, &["status", "loadBalancer", "ingress"]).iter();
        let addresses: Vec<IpAddr> = given.filter_map(|given| text_at(given, &["ip"])?.parse().ok()).collect();
        (!ports.is_empty() || !addresses.is_empty()).then(|| Self { node_ports: bounded(ports.len()), addresses })
    }
}

/// A MetalLB IPAddressPool.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AddressPool {
    pub name: String,
    /// It serves Services that name no pool.
    pub is_automatic: bool,
    pub size: i64,
    ranges: Vec<(IpAddr, IpAddr)>,
}

impl AddressPool {
    pub fn read(pool: &Value) -> Self {
        let range = |text: &str| match text.split_once('-') {
            Some((first, last)) => first.trim().parse().ok().zip(last.trim().parse().ok()),
            None => text.trim().parse::<IpNet>().ok().map(|range| (range.network(), range.broadcast())),
        };
        let ranges: Vec<_> =
            items_at(pool, &["spec", "addresses"]).iter().filter_map(|text| range(text.as_str()?)).collect();
        let avoids_ends = *at(pool, &["spec", "avoidBuggyIPs"]) == true;
        let size = |range: &(IpAddr, IpAddr)| match *range {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                // How many addresses below this one may be given out.
                let usable_below = |n: i64| if avoids_ends { n / 256 * 254 + (n % 256 - 1).clamp(0, 254) } else { n };
                (usable_below(i64::from(last.to_bits()) + 1) - usable_below(first.to_bits().into())).max(0)
            }
            // Leased IPs are IPv4.
            _ => 0,
        };
        Self {
            name: text_at(pool, &["metadata", "name"]).unwrap_or_default().into(),
            is_automatic: *at(pool, &["spec", "autoAssign"]) != false,
            size: ranges.iter().map(size).sum(),
            ranges,
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|(first, last)| (*first..=*last).contains(&address))
    }
}
