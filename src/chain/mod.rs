//! The client of the Akash chain, over its nodes' REST API. It holds no policy.
//!
//! - [`Chain`], in `nodes`, picks a node that is on the right chain and up to date. `node` talks to one node.
//! - `queries` has what the chain follower and the gateway ask.
//! - `trading` has what the market controller asks and sends.
//! - `replies` reads the nodes' JSON. `transaction` encodes a transaction, and `wallet` signs it.
//!
//! A reply that is missing, partial or unclear is never taken to mean that a lease has ended.

mod error;
mod node;
mod nodes;
pub(crate) mod queries;
mod replies;
mod rest;
mod trading;
pub(crate) mod transaction;
pub(crate) mod wallet;
#[allow(clippy::pedantic, clippy::enum_variant_names, dead_code, reason = "generated")]
pub(crate) mod wire;

pub(crate) use error::ChainError;
pub(crate) use nodes::Chain;
