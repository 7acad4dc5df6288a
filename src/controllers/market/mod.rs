//! The market's loop: the leader bids on orders, withdraws earnings and closes leases on chain.
//!
//! This module asks and acts. The decisions are the pure functions of [`crate::market`]; a bid is priced in
//! [`crate::market::price`], which [`orders`] calls.
//!
//! ```text
//! each round: open orders ─▶ pending transaction ─▶ our bids ─▶ leases ─▶ prices ─▶ at most one new transaction
//! (round)     (listing)      (pending)              (bids)      (leases)  (orders)  (gathering, sending)
//! ```
//!
//! Each step is a file of methods on the [`trader::Trader`]. A transaction is in the market record (the `Market`
//! object) before it is sent, and no other follows until it is in a block or can never be. All else is read from the
//! chain again, so the trader may die at any instruction. It reaches the outside only through a [`world::MarketWorld`]:
//! [`live`] has the real one, and the simulation runs this very code against another.

mod bids;
pub(crate) mod controller;
mod error;
mod gathering;
mod leases;
mod listing;
mod live;
mod orders;
mod outbox;
mod pending;
mod round;
mod script;
mod sending;
#[cfg(test)]
mod simulation;
mod state;
mod trader;
mod world;
