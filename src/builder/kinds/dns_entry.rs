//! The DNSEndpoint by which external-dns publishes one generated name.
//!
//! No name that a tenant has written is ever published, even inside the operator's zone. It could be one of the
//! operator's own, or that of the TXT record in which external-dns notes who owns another lease's name.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    builder::{context::Builder, kind::Kind, labels, object::Object},
    lease::LeaseId,
    manifest::service::Service,
    settings::{Settings, dns::DnsTarget},
};

/// How long resolvers may keep a record. A leased IP can go to another tenant as soon as its lease is closed.
const TTL_SECONDS: u32 = 60;

/// Builds the entry that leads `host` to the router, if entries are published. `host` must be one that was generated.
pub(crate) fn for_host(builder: &Builder<'_>, host: &str) -> Option<Object> {
    entry(builder, host, builder.settings.dns.target.as_ref()?)
}

/// Builds the entry that names the leased IP of `endpoint`, which has been given these `addresses`.
pub(crate) fn for_leased_ip(
    builder: &Builder<'_>,
    service: &Service,
    endpoint: &str,
    addresses: &[String],
) -> Option<Object> {
    let addresses: Vec<_> = addresses.iter().filter_map(|address| address.parse().ok()).collect();
    if addresses.is_empty() {
        return None;
    }
    let name = leased_ip_name(builder.id, endpoint, builder.settings);
    Some(
        entry(builder, &name, &DnsTarget::Addresses(addresses))?
            .labelled([(labels::SERVICE, service.name.to_string())]),
    )
}

/// The name of a lease's IP. It has the form of a generated host, which no tenant may accept.
pub(crate) fn leased_ip_name(lease: &LeaseId, endpoint: &str, settings: &Settings) -> String {
    lease.generated_host(&format!("{endpoint}/ip"), &settings.routing.domain)
}

fn entry(builder: &Builder<'_>, name: &str, target: &DnsTarget) -> Option<Object> {
    if !builder.settings.dns.publishes_entries {
        return None;
    }
    let mut values_by_type: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (record_type, value) in target.records() {
        values_by_type.entry(record_type).or_default().push(value);
    }
    let endpoints: Vec<_> = values_by_type
        .into_iter()
        .map(|(record_type, values)| json!({"dnsName": name, "recordType": record_type, "recordTTL": TTL_SECONDS, "targets": values}))
        .collect();
    Some(builder.object(Kind::DnsEndpoint, name, json!({"spec": {"endpoints": endpoints}})))
}
