//! Why the chain cannot be read.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;

use crate::{base::diagnostic::quote, market::refusal::TransactionRefusal, net::http_client::HttpError};

/// A node gave no answer that can be used. The text has only the host of its URL, as the rest may hold a key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the chain cannot be read at {host}: {cause}")]
pub(crate) struct ChainError {
    pub(super) host: String,
    #[source]
    pub(super) cause: NodeError,
}

impl ChainError {
    /// Whether the node has no such route, as after an upgrade of the chain that has replaced a module.
    pub(super) fn is_unknown_api(&self) -> bool {
        matches!(self.cause, NodeError::UnknownApi)
    }
}

/// What is wrong with a node or its reply.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum NodeError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("it does not serve this API; `leasehold doctor` shows the versions that it has")]
    UnknownApi,
    #[error("its reply is not JSON; the address must be that of a node's REST API, not its RPC")]
    NotJson,
    /// It answered with a status that means nothing here. `message` is the node's own, and may be empty.
    #[error("it answered {}", format!("{status} {message}").trim_end())]
    Status { status: StatusCode, message: String },
    #[error("it answered {status}, and is left alone for a while; use a node of your own, or add one to chain-rest")]
    Overloaded { status: StatusCode, retry_after: Option<Duration> },
    #[error("it has no latest block")]
    NoLatestBlock,
    #[error("it serves the chain {}, and chain-id is {}", quote(.served), quote(.configured))]
    OtherChain { served: String, configured: String },
    #[error("it lags: its latest block is from {block_time:.0}")]
    Lagging { block_time: Timestamp },
    #[error("its list of {field} is damaged")]
    DamagedList { field: &'static str },
    #[error("its list of {field} does not end")]
    EndlessList { field: &'static str },
    #[error("its reply to {path} is damaged")]
    DamagedReply { path: String },
    #[error("it answered with another lease, or none")]
    OtherLease,
    #[error("its deployment is damaged")]
    DamagedDeployment,
    #[error("its simulation is damaged")]
    DamagedSimulation,
    #[error("its answer to a transaction is damaged")]
    DamagedBroadcast,
    /// It answered a broadcast with an HTTP error, where a verdict on the transaction has the status 200.
    #[error(transparent)]
    BroadcastFailed(TransactionRefusal),
    #[error("chain-rest is empty")]
    NoNodes,
}
