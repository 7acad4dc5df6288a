//! Why the gateway refuses a call. The texts that Akash's clients look for are the Go provider's.

use std::fmt::Display;

use crate::{base::rejection::Rejection, chain::ChainError, cluster::client::KubeError};

/// Why a tenant's call is refused. REST and gRPC each choose their status by the variant.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum GatewayError {
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    /// The call has no credentials, or they do not grant what it asks for.
    #[error("unauthorized access")]
    Unauthorized,
    #[error("{0}")]
    BadRequest(String),
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// The request is well formed, and its content cannot be accepted.
    #[error("{0}")]
    Unprocessable(String),
    /// The lease's state, another lease or a lack of room stands in the way.
    #[error("{0}")]
    Conflict(String),
    #[error("the body is larger than the limit of {}", show_size(*.max_bytes))]
    TooLarge { max_bytes: usize },
    /// A pod's attestation sidecar failed, or did not answer.
    #[error("attestation quote failed: {0}")]
    NoQuote(String),
    #[error("over the limit of {0}; slow down")]
    OverLimit(#[source] CallerLimit),
    #[error("method not allowed")]
    MethodNotAllowed,
    /// The API server or the leader did not answer. The cause is the operator's business, and is in the log.
    #[error("the provider's cluster cannot be reached now; try again")]
    ClusterUnavailable,
    /// No node of the chain answered. The cause is in the log.
    #[error("the chain cannot be reached now; try again")]
    ChainUnavailable,
}

/// What is wrong with a caller's token or client certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum CredentialsError {
    #[error("invalid authorization header")]
    InvalidHeader,
    #[error("auth: ambiguous authentication. may not use mTLS and JWT at the same time")]
    Ambiguous,
    /// A claim is missing or breaks a rule, or the token is not valid yet.
    #[error("JWT has invalid claims")]
    InvalidClaims,
    /// The token cannot be decoded, or its issuer has not signed it.
    #[error("JWT is invalid")]
    InvalidToken,
    #[error("JWT is expired")]
    ExpiredToken,
    #[error("present exactly one client certificate")]
    SeveralCertificates,
    #[error("the client certificate is expired, revoked, or not on chain")]
    UnknownCertificate,
}

/// The thing that a call names and that does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum NotFound {
    #[error("404 page not found")]
    Route,
    #[error("kube: lease not found")]
    Lease,
    #[error("kube: no service for that lease")]
    Service,
    #[error("no running pod with attestation sidecar")]
    AttestedPod,
    /// The chain has no such deployment.
    #[error("Deployment not found")]
    Deployment,
    /// The deployment has no open lease with this provider.
    #[error("no lease for deployment")]
    LeaseOfDeployment,
}

/// A limit that a caller can exceed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum CallerLimit {
    #[error("requests a second")]
    Requests,
    #[error("requests without valid credentials")]
    AnonymousRequests,
    #[error("look-ups on chain")]
    LookUps,
    #[error("open connections")]
    Connections,
    #[error("open streams")]
    Streams,
}

fn show_size(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

impl GatewayError {
    pub fn bad_request(cause: impl Display) -> Self {
        Self::BadRequest(cause.to_string())
    }

    pub fn unprocessable(cause: impl Display) -> Self {
        Self::Unprocessable(cause.to_string())
    }
}

impl From<Rejection> for GatewayError {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(text) => Self::Unprocessable(text),
            Rejection::FaultyFile(faults) => Self::Unprocessable(faults.to_string()),
            Rejection::NotFound(_) => NotFound::Lease.into(),
            Rejection::Conflict(text)
            | Rejection::Blocked(text)
            | Rejection::NoRoom(text)
            | Rejection::OverLimit(text) => Self::Conflict(text),
            Rejection::Unavailable(cause) => {
                tracing::warn!(cause, "a tenant's call failed");
                Self::ClusterUnavailable
            }
        }
    }
}

impl From<KubeError> for GatewayError {
    fn from(error: KubeError) -> Self {
        Rejection::Unavailable(error.to_string()).into()
    }
}

impl From<ChainError> for GatewayError {
    fn from(error: ChainError) -> Self {
        tracing::warn!(%error, "a tenant's call failed");
        Self::ChainUnavailable
    }
}
