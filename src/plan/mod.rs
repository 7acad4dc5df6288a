//! Decides what to do to a lease's objects, as a pure function of what is observed, the settings and a given time.
//!
//! `intake` turns a request into a change of the record. [`planner::plan`] turns the record into operations, and
//! `status` turns their outcome into the next status. A preview runs the same code on a change that is not stored.
//!
//! Start with [`planner`], which picks the kind of plan, and then read [`converge`], the plan of a lease that runs.

pub(crate) mod adopted;
mod apply;
mod by_state;
mod close;
pub(crate) mod context;
mod converge;
pub(crate) mod deadlines;
mod desired;
pub(crate) mod drift;
pub(crate) mod fault;
mod foundation;
pub(crate) mod in_place;
pub(crate) mod jobs;
pub(crate) mod node_ports;
pub(crate) mod operation;
mod phase;
pub(crate) mod planner;
mod prepull;
pub(crate) mod projection;
pub(crate) mod prune;
pub(crate) mod ranks;
mod recreate;
pub(crate) mod resize;
pub(crate) mod restored;
pub(crate) mod result;
pub(crate) mod stateless;
#[cfg(test)]
mod surroundings_tests;
mod suspension;
#[cfg(test)]
mod tests;
mod unsynced;
