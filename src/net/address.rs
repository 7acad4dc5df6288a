//! Tells the addresses that the internet cannot reach.

use std::net::IpAddr;

/// Whether `address` is of a private, shared (100.64.0.0/10), link-local or loopback network.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_shared = matches!(address.octets(), [100, 64..=127, _, _]);
            address.is_private() || is_shared || address.is_link_local() || address.is_loopback()
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local() || address.is_loopback(),
    }
}
