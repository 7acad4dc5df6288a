//! Plays a lease's whole life in memory, to find what goes wrong when features meet.
//!
//! ```text
//! seed ─▶ generate ─▶ events ─▶ world ─┬▶ daemon: the production intake, planner, status and index
//!                        ▲             ├▶ model: API server, controllers, kubelet
//!                     shrink ◀─ broken ┴─ invariants
//! ```
//!
//! `search` plays random sequences, and `stories` and `node_stories` play chosen ones. `instant` is a simpler world, for unit tests.
//!
//! To add an event, give it a variant and a sentence in `event`, a weight in `generate`, and its effect in `world`.

mod daemon;
mod domain_stories;
mod event;
mod experiment_stories;
mod generate;
mod go_provider_stories;
#[cfg(test)]
pub(crate) mod instant;
mod invariants;
mod model;
mod node_stories;
mod search;
mod shrink;
mod stories;
mod tenant_file;
mod world;
