//! What both ends of a peer connection must agree on.

use std::time::Duration;

#[allow(clippy::pedantic, reason = "generated")]
pub(super) mod wire {
    tonic::include_proto!("leasehold.peer.v1");
}

/// The name in every replica's certificate.
pub(super) const SERVER_NAME: &str = "leasehold-peer";
pub(super) const TOKEN_HEADER: &str = "leasehold-peer-token";
pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
