//! The tenants' gateway: Akash's REST, websocket and gRPC protocols, over the daemon's intake and index.
//!
//! ```text
//! server (tls) ─▶ rest or grpc ─▶ caller (token or certificate, grants) ─▶ intake, status, streams, shell
//! ```
//!
//! The owner always comes from the credentials, and the provider is this daemon.

mod cache;
mod caller;
mod certificate;
mod grants;
mod grpc;
mod grpc_manifest;
mod intake;
mod lease_status;
pub(crate) mod own_certificate;
mod provider_status;
mod rest;
mod rollout;
pub(crate) mod server;
mod shell;
mod signature;
mod streams;
mod tls;
mod token;
mod websocket;

use std::{net::IpAddr, sync::Arc};

use cache::Cache;

use crate::{
    base::rejection::Rejection,
    chain::{Chain, wire},
    cluster::client::KubeClient,
    daemon::{reader::Reader, writer::Writer},
    lease::Address,
    net::limits::{CallerTable, CallerUsage},
    settings::gateway::GatewaySettings,
};

struct Gateway {
    reader: Reader,
    writer: Writer,
    /// Runs tenants' shells.
    kube: KubeClient,
    chain: Arc<Chain>,
    settings: GatewaySettings,
    keys: Cache<Address, Option<Vec<u8>>>,
    /// By owner and serial, in PEM.
    certificates: Cache<(Address, String), Option<Vec<u8>>>,
    status: Cache<(), Arc<provider_status::Snapshot>>,
    kube_version: Cache<(), serde_json::Value>,
    tenants: CallerTable<Address, Allowance>,
    /// For what a caller does before it has shown who it is. Behind NAT one stands for many tenants.
    sources: CallerTable<IpAddr, Allowance>,
    /// The streams of all tenants together.
    all_streams: CallerUsage,
    /// Those that need no credentials, which must not crowd the tenants' out.
    public_streams: CallerUsage,
}

#[derive(Default)]
struct Allowance {
    usage: CallerUsage,
    /// Of the requests that cost the chain's node one.
    look_ups: CallerUsage,
}

/// Why a call gets no answer. The texts that Akash's clients look for are the Go provider's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    BadCredentials(&'static str),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("unauthorized access")]
    Unauthorized,
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unprocessable(String),
    /// The lease's state, another lease or a lack of room stands in the way.
    #[error("{0}")]
    Conflict(String),
    #[error("the body is larger than the limit of 1 MiB")]
    TooLarge,
    #[error("over the limit of {0}; slow down")]
    OverLimit(&'static str),
    #[error("not implemented")]
    NotImplemented,
    /// Its cause is the operator's business, and is in the log.
    #[error("{0} cannot be reached now; try again")]
    Unavailable(&'static str),
}

impl Refusal {
    fn no_lease() -> Self {
        Self::NotFound("kube: lease not found".into())
    }

    fn no_service() -> Self {
        Self::NotFound("kube: no service for that lease".into())
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(text) => Self::Unprocessable(text),
            Rejection::NotFound(_) => Self::no_lease(),
            Rejection::Conflict(text) | Rejection::NoRoom(text) | Rejection::OverLimit(text) => Self::Conflict(text),
            Rejection::Unavailable(cause) => {
                tracing::debug!(cause, "a tenant's call failed");
                Self::Unavailable("the provider's cluster")
            }
        }
    }
}

impl From<crate::cluster::client::KubeError> for Refusal {
    fn from(error: crate::cluster::client::KubeError) -> Self {
        Rejection::Unavailable(error.to_string()).into()
    }
}

impl From<crate::chain::ChainError> for Refusal {
    fn from(error: crate::chain::ChainError) -> Self {
        tracing::debug!(%error, "a tenant's call failed");
        Self::Unavailable("the chain")
    }
}

/// Runs every check of a token, against a key that has signed nothing.
#[cfg(any(fuzzing, test))]
pub(crate) fn admits_unsigned(text: &str) -> bool {
    let Ok(claims) = token::Claims::read(text) else { return false };
    let lease = crate::lease::LeaseId::example();
    let checks = [
        claims.check_time(jiff::Timestamp::UNIX_EPOCH).is_ok(),
        claims.grants.for_lease(grants::Scope::Status, &lease).is_ok(),
        claims.grants.for_deployment(grants::Scope::SendManifest, lease.provider(), 1).is_ok(),
        signature::is_signed(text, claims.owner.as_str(), &[2; 33]),
    ];
    !checks.contains(&false)
}
