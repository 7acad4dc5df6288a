//! The settings of the chain follower and of the tenants' gateway.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use jiff::{fmt::strtime, tz::Offset};

use super::value::ShowValue;
use super::{value, value_error::ValueError};
use crate::lease::Address;

/// Which chain the daemon follows, and how far it trusts what it reads there.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainSettings {
    pub provider: Option<Address>,
    /// The URLs of nodes' REST APIs, in the order to try them.
    pub rest: Vec<String>,
    /// The URL of a node's RPC, whose events are subscribed to. It is empty if there is none.
    pub rpc: String,
    /// The chain's id. A node that serves another chain is not used.
    pub id: String,
    pub market_version: String,
    pub deployment_version: String,
    /// How often the provider's leases are listed.
    pub poll: Duration,
    /// Where a day of the earnings report begins.
    pub report_offset: UtcOffset,
    /// How old a node's latest block may be for its answer to remove a lease.
    pub max_lag: Duration,
    /// How many leases the chain may close in a minute.
    pub max_removals: usize,
    /// Whether to remove no lease, whatever the chain shows.
    pub maintenance: bool,
    /// How long before a deployment's funds run out there is a notice of it. With zero there is none.
    pub low_funds_notice: Duration,
    /// How long a lease may be unready before it is reported as unhealthy.
    pub unhealthy_after: Duration,
}

impl Default for ChainSettings {
    fn default() -> Self {
        Self {
            provider: None,
            rest: Vec::new(),
            rpc: String::new(),
            id: "akashnet-2".into(),
            market_version: "v1beta5".into(),
            deployment_version: "v1beta4".into(),
            poll: Duration::from_secs(30),
            report_offset: UtcOffset(Offset::UTC),
            max_lag: Duration::from_mins(2),
            max_removals: 50,
            maintenance: false,
            low_funds_notice: Duration::from_hours(1),
            unhealthy_after: Duration::from_mins(15),
        }
    }
}

impl ChainSettings {
    /// Whether the daemon follows the chain. The gateway is on exactly when it does.
    pub fn is_on(&self) -> bool {
        self.provider.is_some() && !self.rest.is_empty()
    }
}

/// Where the tenants' gateway listens, its certificates, and what it allows each tenant.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GatewaySettings {
    pub listen: SocketAddr,
    pub grpc_listen: SocketAddr,
    /// The path of a certificate chain from a public authority.
    pub tls_cert: String,
    pub tls_key: String,
    /// The path of the self-signed certificate that is on chain.
    pub chain_cert: String,
    pub chain_key: String,
    /// Requests a second for one tenant or source; 0 for no limit.
    pub rate_limit: usize,
    /// Shells, event streams and followed pods for one tenant or source; 0 for no limit.
    pub max_streams: usize,
    /// The proxies that start each connection with a PROXY protocol header.
    pub trusted_proxies: Vec<IpNet>,
    /// How long a manifest is held while the chain's node lacks its lease or its hash.
    pub manifest_wait: Duration,
    /// How long after the chain last showed a tenant's certificate as valid it is accepted while no node answers.
    pub certificate_grace: Duration,
    pub acme: AcmeSettings,
}

/// How the daemon gets a certificate for the public hostname from an ACME authority.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AcmeSettings {
    pub is_on: bool,
    /// The URL of the authority's directory.
    pub directory: String,
    /// The address that the authority may write to. It is empty if there is none.
    pub email: String,
    /// The port on which each replica answers HTTP-01 challenges, at the gateway's address.
    pub challenge_port: u16,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, 8443).into(),
            grpc_listen: (Ipv4Addr::UNSPECIFIED, 8444).into(),
            tls_cert: String::new(),
            tls_key: String::new(),
            chain_cert: String::new(),
            chain_key: String::new(),
            rate_limit: 100,
            max_streams: 256,
            trusted_proxies: Vec::new(),
            manifest_wait: Duration::from_secs(10),
            certificate_grace: Duration::from_hours(24),
            acme: AcmeSettings {
                is_on: false,
                directory: "https://acme-v02.api.letsencrypt.org/directory".into(),
                email: String::new(),
                challenge_port: 5002,
            },
        }
    }
}

/// Parses an Akash account address. Empty text means none.
pub(super) fn optional_account(text: &str) -> Result<Option<Address>, ValueError> {
    if text.is_empty() { Ok(None) } else { text.parse().map(Some).map_err(|_| ValueError::Account) }
}

/// Parses the base URL of a node's REST API.
pub(crate) fn node_url(text: &str) -> Result<String, ValueError> {
    match value::url(text) {
        Ok(url) if !url.contains(['?', '#', '@']) => Ok(url),
        _ => Err(ValueError::NodeUrl),
    }
}

/// Parses the URL of a node's RPC, which the Cosmos SDK's clients also write with `tcp://`.
pub(crate) fn rpc_url(text: &str) -> Result<String, ValueError> {
    match text.split_once("://") {
        Some(("http" | "https" | "tcp" | "ws" | "wss", rest)) if value::url(&format!("http://{rest}")).is_ok() => {
            Ok(text.into())
        }
        _ => Err(ValueError::RpcUrl),
    }
}

pub(super) fn api_version(text: &str) -> Result<String, ValueError> {
    let is_valid = text.starts_with('v') && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_valid { Ok(text.into()) } else { Err(ValueError::ApiVersion) }
}

/// How far a local time is ahead of UTC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct UtcOffset(pub Offset);

impl UtcOffset {
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        let parsed = strtime::parse("%:z", text).ok().and_then(|parsed| parsed.offset());
        parsed.map(Self).ok_or(ValueError::UtcOffset)
    }
}

impl ShowValue for UtcOffset {
    fn show(&self) -> String {
        let mut parts = strtime::BrokenDownTime::default();
        parts.set_offset(Some(self.0));
        parts.to_string("%:z").unwrap_or_default()
    }
}
