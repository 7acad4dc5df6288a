//! What is reported about a lease: the status that is stored in its `Tenancy`, and the views that clients get.

pub(crate) mod conditions;
pub(crate) mod execution;
pub(crate) mod failure_details;
pub(crate) mod filter;
pub(crate) mod fleet;
pub(crate) mod health;
#[cfg(test)]
mod health_tests;
pub(crate) mod names;
pub(crate) mod nodes;
pub(crate) mod notices;
pub(crate) mod replicas;
pub(crate) mod rollout;
pub(crate) mod summary;
pub(crate) mod top;
pub(crate) mod warnings;
