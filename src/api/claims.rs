//! Describes the hostnames and the leased IPs that leases hold.

use crate::{
    builder::object::Kind,
    client::proto::wire,
    observed::{claims::ClaimSpec, lease::Leases, metadata::labelled_lease},
};

/// The claims of these `leases`: the hostnames by name, and the leased IPs by lease.
pub(super) fn reply(leases: &Leases) -> wire::ClaimsReply {
    let mut reply = wire::ClaimsReply::default();
    for (_, observed) in leases {
        for ((kind, name), live) in observed.of_kind(Kind::is_claim) {
            let claim = live.json();
            let ClaimSpec { service_name, port, external_port, protocol, sharing_key } = ClaimSpec::of(&claim);
            let service = service_name.unwrap_or_default().to_string();
            let lease = labelled_lease(&claim).map(String::from).unwrap_or_default();
            if *kind == Kind::ProviderHost {
                reply.hostnames.push(wire::HostnameClaim { hostname: name.clone(), lease, service, external_port });
            } else {
                let sharing_key = sharing_key.unwrap_or_default();
                reply.ips.push(wire::LeasedIpClaim { lease, service, port, external_port, protocol, sharing_key });
            }
        }
    }
    reply.hostnames.sort_by(|one, other| one.hostname.cmp(&other.hostname));
    reply.ips.sort_by(|one, other| one.lease.cmp(&other.lease));
    reply
}
