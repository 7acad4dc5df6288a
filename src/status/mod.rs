//! What is reported about a lease: the status that is stored in its `Tenancy`, and the views that clients get.

pub(crate) mod conditions;
pub(crate) mod execution;
pub(crate) mod failure_details;
pub(crate) mod fleet;
pub(crate) mod nodes;
pub(crate) mod notices;
pub(crate) mod rollout;
pub(crate) mod summary;
pub(crate) mod warnings;
