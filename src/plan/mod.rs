//! Every decision about a lease, as pure functions of what is observed, the settings and a given time.
//!
//! `intake` turns a request into a change of the record. [`plan`] turns the record into operations, and
//! `status` turns their outcome into the next status. A preview runs the same code on a change that is not stored.

pub(crate) mod adopted;
mod apply;
pub(crate) mod canary_steps;
pub(crate) mod close;
pub(crate) mod context;
mod converge;
pub(crate) mod deadlines;
pub(crate) mod desired;
pub(crate) mod drift;
pub(crate) mod fault;
mod foundation;
pub(crate) mod jobs;
pub(crate) mod node_ports;
pub(crate) mod operation;
pub(crate) mod planner;
pub(crate) mod prepull;
pub(crate) mod projection;
pub(crate) mod prune;
pub(crate) mod ranks;
pub(crate) mod resize;
pub(crate) mod result;
pub(crate) mod stateless;
mod suspension;
#[cfg(test)]
mod tests;
