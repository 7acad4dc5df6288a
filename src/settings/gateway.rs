//! The settings of the chain follower and of the tenants' gateway.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use super::value::Show;
use crate::lease::Address;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainSettings {
    pub provider: Option<Address>,
    /// In the order to try them.
    pub rest: Vec<String>,
    pub id: String,
    pub market_version: String,
    pub deployment_version: String,
    pub poll: Duration,
    pub max_lag: Duration,
    pub max_removals: usize,
    pub maintenance: bool,
    pub unhealthy_after: Duration,
}

impl Default for ChainSettings {
    fn default() -> Self {
        Self {
            provider: None,
            rest: Vec::new(),
            id: "akashnet-2".into(),
            market_version: "v1beta5".into(),
            deployment_version: "v1beta4".into(),
            poll: Duration::from_secs(10),
            max_lag: Duration::from_mins(2),
            max_removals: 50,
            maintenance: false,
            unhealthy_after: Duration::from_mins(15),
        }
    }
}

impl ChainSettings {
    /// The gateway is on exactly when this is.
    pub fn is_on(&self) -> bool {
        self.provider.is_some() && !self.rest.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GatewaySettings {
    pub listen: SocketAddr,
    pub grpc_listen: SocketAddr,
    pub tls_cert: String,
    pub tls_key: String,
    pub chain_cert: String,
    pub chain_key: String,
    /// Each of the two is for one tenant or source, and 0 lifts it.
    pub rate_limit: usize,
    pub max_streams: usize,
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
        }
    }
}

impl Show for Address {
    fn show(&self) -> String {
        self.to_string()
    }
}

pub(super) fn address(text: &str) -> Result<Option<Address>, String> {
    (!text.is_empty()).then(|| text.parse()).transpose().map_err(|_| "write an account address, akash1…".into())
}

pub(super) fn node_url(text: &str) -> Result<String, String> {
    super::value::url(text).ok().filter(|url| !url.contains(['?', '#', '@'])).ok_or_else(|| {
        "write the URL of a node's REST API, with no query or login, such as https://node.example.com:1317".into()
    })
}

pub(super) fn api_version(text: &str) -> Result<String, String> {
    let is_valid = text.starts_with('v') && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_valid.then(|| text.into()).ok_or_else(|| "write a version such as v1beta5".into())
}
