//! The operator API: a thin gRPC edge over the daemon.

mod convert;
pub(crate) mod fleet;
mod inventory;
pub(crate) mod listen;
mod location;
mod market;
pub(crate) mod operator;
mod rollouts;
pub(crate) mod socket;
pub(crate) mod tuning;
