//! Bids, withdrawals and closes: the leader's loop over what `bidding` decides.
//!
//! ```text
//! each round: pending transaction ─▶ our bids ─▶ new orders ─▶ leases ─▶ at most one new transaction
//! ```
//!
//! A transaction is in the `Market` record before it is sent, and no other follows until it is in a block or can
//! never be. All else is read from the chain again, so the trader may die at any instruction. It reaches the outside
//! only through a [`world::World`], which lets the simulation run this very code.

mod bids;
mod leases;
pub(crate) mod live;
mod orders;
mod script;
mod sending;
#[cfg(test)]
mod simulation;
mod trader;
mod world;
