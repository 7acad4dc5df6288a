//! Describes the hostnames and the leased IPs that leases hold.

use serde::Deserialize;

use crate::{
    base::decode,
    builder::object::Kind,
    client::proto::wire,
    observed::{lease::Leases, metadata::labelled_lease},
};

/// The fields of a `ProviderHost`'s or a `ProviderLeasedIP`'s spec that a reply has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimSpec {
    service_name: String,
    port: u32,
    external_port: u32,
    protocol: String,
    sharing_key: String,
}

/// The claims of these `leases`: the hostnames by name, and the leased IPs by lease.
pub(super) fn reply(leases: &Leases) -> wire::ClaimsReply {
    let mut reply = wire::ClaimsReply::default();
    for (_, observed) in leases {
        for ((kind, name), live) in observed.of_kind(Kind::is_claim) {
            let claim = live.json();
            let ClaimSpec { service_name: service, port, external_port, protocol, sharing_key } =
                decode::spec(&claim).value;
            let lease = labelled_lease(&claim).map(String::from).unwrap_or_default();
            if *kind == Kind::ProviderHost {
                reply.hostnames.push(wire::HostnameClaim { hostname: name.clone(), lease, service, external_port });
            } else {
                reply.ips.push(wire::LeasedIpClaim { lease, service, port, external_port, protocol, sharing_key });
            }
        }
    }
    reply.hostnames.sort_by(|one, other| one.hostname.cmp(&other.hostname));
    reply.ips.sort_by(|one, other| one.lease.cmp(&other.lease));
    reply
}
