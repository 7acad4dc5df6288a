//! The Akash chain, over its nodes' REST API.
//!
//! `nodes` picks a node that is on the right chain and up to date, `queries` and `trading` ask it, and `follower` removes
//! the leases that it shows closed.
//! A reply that is missing, partial or unclear is never taken to mean that a lease has ended.

mod http;
mod nodes;
pub(crate) mod queries;
mod replies;
pub(crate) mod trading;
pub(crate) mod transaction;
pub(crate) mod wallet;

#[allow(clippy::pedantic, clippy::enum_variant_names, dead_code, reason = "generated")]
pub(crate) mod wire {
    include!(concat!(env!("OUT_DIR"), "/akash.rs"));
}

pub(crate) use nodes::Chain;

/// No text has more of a node's URL than its host, as the rest may hold a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the chain cannot be read at {host}: {cause}")]
pub(crate) struct ChainError {
    host: String,
    cause: String,
}
