//! Moves leases off a node for its maintenance. There is no I/O here.
//!
//! A [`command`] stores the maintenance on the Node. From then on the ledger keeps room elsewhere for the node's replicas,
//! and their leases announce it. When it is due the node is cordoned, and the drain controller evicts the pods that the
//! [`survey`] finds free to go. Nothing else is stored, so another leader simply goes on.

pub(crate) mod command;
pub(crate) mod impact;
pub(crate) mod survey;
#[cfg(test)]
mod tests;
