//! What the cluster has to sell, and whether a lease fits. Pure.
//!
//! ```text
//! nodes, others' pods, volumes ─▶ supply ─┐
//! each lease ─────────────────▶ holding ─┼▶ ledger ─▶ room ─▶ fit, inventory
//! each bid ───────────────▶ reservation ─┘
//! ```
//!
//! The ledger keeps running sums, so a question costs time in the nodes and not in the leases.

pub(crate) mod allocation;
mod contention;
pub(crate) mod demand;
pub(crate) mod fit;
pub(crate) mod inventory;
pub(crate) mod lease_allocation;
pub(crate) mod ledger;
pub(crate) mod node_labels;
pub(crate) mod reservation;
mod room;
#[cfg(test)]
mod scheduler_model;
pub(crate) mod shortfall;
pub(crate) mod snapshot;
pub(crate) mod storage;
pub(crate) mod supply;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod usage;
