//! Decides whether a host's records lead to this provider.

use std::net::IpAddr;

use crate::{record::domain::Pointing, settings::dns::DnsTarget};

/// What a name resolves to.
#[derive(Debug, Clone, Default)]
pub(crate) struct Resolution {
    /// The names that its CNAME records lead through, in lower case and with no final dot.
    pub aliases: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

/// Where `host` points. `router_addresses` are those of `target`, or none if they could not be learned.
pub(crate) fn judge(host: &Resolution, target: &DnsTarget, router_addresses: &[IpAddr]) -> Pointing {
    // A load balancer's name may give other addresses each time that it is asked.
    let is_alias_of_target = matches!(target, DnsTarget::Name(name) if host.aliases.contains(name));
    if host.addresses.is_empty() {
        Pointing::Missing
    } else if is_alias_of_target {
        Pointing::Here
    } else if router_addresses.is_empty() {
        Pointing::Unknown
    } else if host.addresses.iter().all(|address| router_addresses.contains(address)) {
        Pointing::Here
    } else {
        // A certificate authority may try any of the addresses, so one stale AAAA record is enough to fail.
        Pointing::Elsewhere
    }
}
