//! Keeps what the chain says of each lease's deployment in the index, for its pods and for its notices.
//!
//! The requests depend on the number of deployments alone: no pod can cause one.

mod cache;
pub(super) mod controller;
#[cfg(test)]
mod tests;
