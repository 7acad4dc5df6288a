//! The library's client of a running daemon.

use std::time::Duration;

use serde_json::Value;
use tonic::{Code, Response, Status};

use super::{
    dial::{Credentials, DaemonConnection},
    proto::wire,
};
use crate::{lease::LeaseId, manifest::GroupSpecs};

/// Why a call failed. Each text gives the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The daemon cannot be reached or cannot answer now. A change may or may not be stored, and is safe to send again.
    #[error("{0}")]
    Unavailable(String),
    /// The daemon does not know the lease.
    #[error("{0}")]
    NotFound(String),
    /// The cluster has no room for the request.
    #[error("{0}")]
    NoRoom(String),
    /// The request is refused for another reason, and nothing was stored.
    #[error("{0}")]
    Refused(String),
}

/// A client of `leasehold serve`, for use inside a Tokio runtime. Replies are the operator API's messages, as the
/// JSON that the commands print with `-o json`.
#[derive(Debug, Clone)]
pub struct Client(DaemonConnection);

/// Turns the result of a call into what [`Client`] returns.
fn reply(result: Result<Response<impl serde::Serialize>, Status>) -> Result<Value, ClientError> {
    match result {
        Ok(response) => Ok(serde_json::json!(response.into_inner())),
        Err(status) => Err(client_error(&status)),
    }
}

fn client_error(status: &Status) -> ClientError {
    let message = status.message().into();
    match status.code() {
        Code::NotFound => ClientError::NotFound(message),
        Code::ResourceExhausted => ClientError::NoRoom(message),
        Code::InvalidArgument
        | Code::FailedPrecondition
        | Code::Unauthenticated
        | Code::PermissionDenied
        | Code::OutOfRange => ClientError::Refused(message),
        _ => ClientError::Unavailable(message),
    }
}

impl Client {
    /// Connects to a daemon. `server` is `unix:PATH`, `kube:NAMESPACE` or `HOST:PORT`, or empty for the default socket.
    pub async fn connect(server: &str, credentials: &Credentials) -> Result<Self, ClientError> {
        let connection = DaemonConnection::open(server, credentials, "give its address").await;
        connection.map(Self).map_err(|error| ClientError::Unavailable(error.to_string()))
    }

    /// Keeps room for `lease`'s order, whose group is number `lease.gseq()` of the deployment's `groups`.
    pub async fn reserve(
        &self,
        lease: &LeaseId,
        groups: &GroupSpecs,
        lifetime: Duration,
    ) -> Result<Value, ClientError> {
        let spec = groups.0.iter().zip(1..).find(|(_, gseq)| *gseq == lease.gseq()).map(|(spec, _)| spec.clone());
        let spec = spec.ok_or_else(|| ClientError::Refused(format!("the deployment has no group {}", lease.gseq())))?;
        let seconds = lifetime.as_secs().max(1).try_into().unwrap_or(u32::MAX);
        let request = wire::ReserveRequest {
            order: lease.order().to_string(),
            group_spec: GroupSpecs(vec![spec]).to_json(),
            seconds,
        };
        reply(self.0.inventory().reserve(request).await)
    }

    /// Gives up the room that is kept for `lease`'s order.
    pub async fn release(&self, lease: &LeaseId) -> Result<Value, ClientError> {
        reply(self.0.inventory().release(wire::ReleaseRequest { order: lease.order().to_string() }).await)
    }

    /// Creates or updates `lease` from an SDL or manifest JSON, and returns once that is stored.
    pub async fn deploy(&self, lease: &LeaseId, document: &str, group: Option<&str>) -> Result<Value, ClientError> {
        let request = wire::DeployRequest {
            lease: lease.to_string(),
            document: document.into(),
            group: group.unwrap_or_default().into(),
            ..wire::DeployRequest::default()
        };
        reply(self.0.operator().deploy(request).await)
    }

    /// Returns the lease's state, services and addresses.
    pub async fn status(&self, lease: &LeaseId) -> Result<Value, ClientError> {
        reply(self.0.operator().status(wire::LeaseRequest::of(lease.to_string())).await)
    }

    /// Removes the lease and its volumes for good. A daemon that follows the chain refuses while the lease is open
    /// there.
    pub async fn close(&self, lease: &LeaseId, reason: &str) -> Result<Value, ClientError> {
        let request = wire::StopRequest { lease: lease.to_string(), reason: reason.into(), force: false };
        reply(self.0.operator().close(request).await)
    }
}
