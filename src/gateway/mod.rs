//! The tenants' gateway: Akash's REST, websocket and gRPC protocols, over the daemon's reader and writer.
//!
//! ```text
//! server (connections, tls) ─▶ rest or grpc ─▶ caller (token or certificate) ─▶ access (grants) ─▶ intake, status, streams, shell
//! ```
//!
//! A lease's owner always comes from the credentials, and its provider is this daemon.

mod access;
mod acme_challenge;
mod attestation;
mod body;
mod cache;
mod caller;
mod certificate;
mod client_certificates;
mod connections;
mod error;
mod events;
mod grants;
mod grpc;
mod intake;
mod lease_status;
mod limits;
mod manifest_hold;
mod provider_status;
mod rest;
mod rollout;
pub(crate) mod server;
mod shell;
mod signature;
mod state;
mod stored_certificates;
mod streams;
mod tls;
mod token;
mod usage;
mod version;
mod websocket;

/// Whether `text` passes every check of a token, against a key that has signed nothing.
#[cfg(any(fuzzing, test))]
pub(crate) fn admits_unsigned(text: &str) -> bool {
    use grants::Scope;
    use jiff::Timestamp;

    use crate::lease::LeaseId;

    let Ok(claims) = token::TenantClaims::read(text) else { return false };
    let lease = LeaseId::example();
    // Every check runs, even after one has failed, so that the fuzzer reaches them all.
    let checks = [
        claims.check_time(Timestamp::UNIX_EPOCH).is_ok(),
        claims.grants.for_lease(Scope::Status, &lease).is_ok(),
        claims.grants.for_deployment(Scope::SendManifest, lease.provider(), 1).is_ok(),
        signature::is_signed(text, claims.owner.as_str(), &[2; 33]),
        signature::possible_keys(text, claims.owner.as_str()).contains(&vec![2; 33]),
    ];
    !checks.contains(&false)
}
