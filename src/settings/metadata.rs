//! The metadata service's settings.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use super::value::Show;
use crate::lease::dns;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MetadataSettings {
    pub listen: SocketAddr,
    pub pod_selector: Selector,
    pub cluster_domain: String,
    pub tls_cert: String,
    pub tls_key: String,
    pub source_identity: bool,
    /// Each of the three is for one lease or source, and 0 lifts it.
    pub rate_limit: usize,
    pub max_waiters: usize,
    pub max_connections: usize,
    /// Not a setting: the daemon runs as a pod.
    pub in_cluster: bool,
    /// Not a setting: where other replicas outside the cluster listen.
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
    /// `None` unless the host is `NAME.NAMESPACE.svc`, with or without the cluster's domain.
    pub fn of(url: &str) -> Option<Self> {
        let url: http::Uri = url.parse().ok()?;
        let [name, namespace, "svc", ..] = url.host()?.split('.').collect::<Vec<_>>()[..] else { return None };
        let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
        (dns::is_label(name) && dns::is_label(namespace)).then(|| Self {
            name: name.into(),
            namespace: namespace.into(),
            port,
        })
    }
}

/// Labels that must all match. Never empty, as that would select every pod.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Selector(pub BTreeMap<String, String>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        let label = |pair: &str| {
            let (key, value) = pair.trim().split_once('=')?;
            let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
            (dns::is_subdomain(prefix) && dns::is_label_key_name(name) && dns::is_label_key_name(value))
                .then(|| (key.into(), value.into()))
        };
        text.split(',').map(label).collect::<Option<_>>().map(Self).ok_or_else(|| "write labels as KEY=VALUE".into())
    }
}

impl Show for Selector {
    fn show(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }
}
