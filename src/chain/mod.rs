//! The client of the Akash chain, over its nodes' REST API. It holds no policy.
//!
//! - [`Chain`], in `nodes`, picks a node that is on the right chain and up to date. `node` talks to one node, and
//!   `throttle` leaves it alone when it asks for that.
//! - `queries` has what the chain follower and the gateway ask.
//! - `deployments` has what is asked in order to tell pods of their deployments.
//! - `trading` has what the market controller asks and sends, and `standing` what is asked about the provider itself.
//! - `subscription` hears new blocks and events from a node's RPC.
//! - `replies` reads the nodes' JSON. `messages` and `transaction` encode a transaction, and `wallet` signs it.
//!
//! A reply that is missing, partial or unclear is never taken to mean that a lease has ended.

mod deployments;
mod error;
mod messages;
mod node;
mod nodes;
pub(crate) mod queries;
mod replies;
mod rest;
pub(crate) mod standing;
pub(crate) mod subscription;
mod throttle;
mod trading;
pub(crate) mod transaction;
pub(crate) mod wallet;
#[allow(clippy::pedantic, clippy::enum_variant_names, dead_code, reason = "generated")]
pub(crate) mod wire;

pub(crate) use error::ChainError;
pub(crate) use nodes::Chain;
