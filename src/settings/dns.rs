//! The settings of DNS entries, and of the look-ups of tenants' own domains.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use super::{
    value::{self, ShowValue, list},
    value_error::ValueError,
};

const DNS_PORT: u16 = 53;

/// What the provider publishes in DNS, and what it looks up there.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DnsSettings {
    /// Whether generated names are published through external-dns.
    pub publishes_entries: bool,
    pub target: Option<DnsTarget>,
    /// The one server that is asked about tenants' domains. With none, they are not looked up.
    pub resolver: Option<SocketAddr>,
    /// How often a domain that is not in order is looked up.
    pub recheck: Duration,
    /// Whether a TXT record decides between tenants who want the same host.
    pub accepts_proof: bool,
}

impl Default for DnsSettings {
    fn default() -> Self {
        Self {
            publishes_entries: false,
            target: None,
            resolver: None,
            recheck: Duration::from_mins(1),
            accepts_proof: false,
        }
    }
}

/// Where the public reaches the router.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum DnsTarget {
    Name(String),
    /// There is at least one.
    Addresses(Vec<IpAddr>),
}

impl DnsTarget {
    /// Parses one DNS name, or a list of IP addresses. Empty text gives none.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, ValueError> {
        match list(value::ip_address)(text) {
            Ok(addresses) if addresses.is_empty() => Ok(None),
            Ok(addresses) => Ok(Some(Self::Addresses(addresses))),
            // A mistyped address would pass for a name.
            Err(_) if !text.contains(char::is_alphabetic) => Err(ValueError::DnsTarget),
            Err(_) => value::hostname(text).map(|name| Some(Self::Name(name))).map_err(|_| ValueError::DnsTarget),
        }
    }

    /// The type and the value of each record that leads a name here.
    pub fn records(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::Name(name) => vec![("CNAME", name.clone())],
            Self::Addresses(addresses) => addresses
                .iter()
                .map(|address| (if address.is_ipv4() { "A" } else { "AAAA" }, address.to_string()))
                .collect(),
        }
    }
}

impl ShowValue for DnsTarget {
    fn show(&self) -> String {
        self.records().into_iter().map(|(_, value)| value).collect::<Vec<_>>().join(",")
    }
}

/// Parses a server's IP address, with or without a port. Empty text gives none.
pub(super) fn resolver(text: &str) -> Result<Option<SocketAddr>, ValueError> {
    if text.is_empty() {
        return Ok(None);
    }
    let without_port = || text.parse().map(|address| SocketAddr::new(address, DNS_PORT));
    text.parse().or_else(|_| without_port()).map(Some).map_err(|_| ValueError::Resolver)
}
