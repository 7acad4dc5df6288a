//! The Akash chain, over its nodes' REST API.
//!
//! `nodes` picks a node that is on the right chain and up to date, `queries` asks it, and `follower` removes the leases
//! that it shows closed. A reply that is missing, partial or unclear is never taken to mean that a lease has ended.

pub(crate) mod follower;
mod http;
mod nodes;
pub(crate) mod queries;
mod watchlist;

pub(crate) use nodes::Chain;

/// No text has more of a node's URL than its host, as the rest may hold a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the chain cannot be read at {host}: {cause}")]
pub(crate) struct Error {
    host: String,
    cause: String,
}
