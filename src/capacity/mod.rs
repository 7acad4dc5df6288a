//! What the cluster has to sell, and whether a lease fits. Pure.
//!
//! ```text
//! nodes, others' pods, volumes ─▶ supply ─┐
//! each lease ─────────────────▶ holding ─┼▶ ledger ─▶ room ─▶ fit, inventory
//! each bid ───────────────▶ reservation ─┘
//! ```
//!
//! The ledger keeps running sums, so a question costs time in the nodes and not in the leases.

pub(crate) mod amounts;
pub(crate) mod ask;
mod contention;
pub(crate) mod fit;
pub(crate) mod holding;
pub(crate) mod inventory;
pub(crate) mod ledger;
pub(crate) mod node;
pub(crate) mod node_labels;
pub(crate) mod pod_use;
pub(crate) mod reservation;
mod room;
#[cfg(test)]
mod scheduler_model;
pub(crate) mod shape;
mod shortfall;
pub(crate) mod snapshot;
pub(crate) mod storage;
pub(crate) mod supply;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod usage;
