//! Forwards writes from a follower to the leader.
//!
//! The leader is known by the certificate that it publishes in the election's Lease. A follower is known by a
//! token in a Secret of the manifests namespace, which the first follower to need it creates.

pub(super) mod client;
mod protocol;
pub(crate) mod server;
#[cfg(test)]
mod tests;
mod token;
