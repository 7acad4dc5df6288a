//! The operator API: a thin gRPC edge over the daemon.
//!
//! Each service of the protos has a file here. A method decodes its request, calls the daemon's `Reader` or `Writer`,
//! and encodes the answer. [`listen`] puts the services together and serves them, behind [`access`].

mod access;
mod advice;
mod autopilot;
mod blocks;
mod claims;
mod deploy;
mod earnings;
mod exec;
pub(crate) mod fleet;
mod inventory;
mod lease_messages;
mod lease_watches;
pub(crate) mod listen;
mod location;
mod market;
mod nodes;
mod operator;
mod refusal;
mod reply;
mod rollouts;
mod socket;
mod top;
mod tuning;
