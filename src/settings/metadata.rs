//! The metadata service's settings.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use super::{value::ShowValue, value_error::ValueError};
use crate::lease::dns;

/// How the metadata service listens, and what it allows each lease.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MetadataSettings {
    pub listen: SocketAddr,
    /// The labels of the daemon's own pods, when it runs in the cluster.
    pub pod_selector: Selector,
    /// The suffix of pods' DNS names.
    pub cluster_domain: String,
    pub tls_cert: String,
    pub tls_key: String,
    /// Whether a pod with no token is identified by its address.
    pub source_identity: bool,
    /// Requests a second for one lease or source; 0 for no limit.
    pub rate_limit: usize,
    /// Held requests and watches for one lease or source; 0 for no limit.
    pub max_waiters: usize,
    /// Connections for one lease or source; 0 for no limit.
    pub max_connections: usize,
    /// The image of the containers that write a policy's `files`. It is empty if the provider offers none.
    pub sidecar_image: String,
    /// Whether the daemon runs as a pod. It is discovered, and is not a setting.
    pub in_cluster: bool,
    /// Where other replicas outside the cluster listen. It is discovered, and is not a setting.
    pub replicas: Vec<SocketAddr>,
}

impl Default for MetadataSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, 8445).into(),
            pod_selector: Selector([("app.kubernetes.io/name".into(), "leasehold".into())].into()),
            cluster_domain: "cluster.local".into(),
            tls_cert: String::new(),
            tls_key: String::new(),
            source_identity: false,
            rate_limit: 100,
            max_waiters: 128,
            max_connections: 256,
            sidecar_image: String::new(),
            in_cluster: false,
            replicas: Vec::new(),
        }
    }
}

impl MetadataSettings {
    /// Whether pods reach the daemon by its address, and not as one of the selected pods.
    pub fn is_outside(&self) -> bool {
        !self.in_cluster && !self.listen.ip().is_unspecified()
    }
}

/// The Service that a metadata URL names.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ServiceAddress {
    pub name: String,
    pub namespace: String,
    pub port: u16,
}

impl ServiceAddress {
    /// Finds the Service in a URL whose host is `NAME.NAMESPACE.svc`, with or without the cluster's domain.
    pub fn of(url: &str) -> Option<Self> {
        let url: http::Uri = url.parse().ok()?;
        let labels: Vec<&str> = url.host()?.split('.').collect();
        let [name, namespace, "svc", ..] = labels[..] else { return None };
        if !dns::is_label(name) || !dns::is_label(namespace) {
            return None;
        }
        let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
        Some(Self { name: name.into(), namespace: namespace.into(), port: url.port_u16().unwrap_or(default_port) })
    }
}

/// Labels that must all match. Never empty, as that would select every pod.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Selector(pub BTreeMap<String, String>);

impl Selector {
    /// Parses comma-separated `KEY=VALUE` pairs.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        text.split(',').map(parse_label).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_label(pair: &str) -> Result<(String, String), ValueError> {
    let (key, value) = pair.trim().split_once('=').ok_or(ValueError::Selector)?;
    let is_valid_key = match key.split_once('/') {
        Some((prefix, name)) => dns::is_subdomain(prefix) && dns::is_label_key_name(name),
        None => dns::is_label_key_name(key),
    };
    if is_valid_key && dns::is_label_key_name(value) {
        Ok((key.into(), value.into()))
    } else {
        Err(ValueError::Selector)
    }
}

impl ShowValue for Selector {
    fn show(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }
}
