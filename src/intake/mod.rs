//! Decides a request about a lease. The result is a change to the lease's record or a refusal, and nothing is stored here.
//!
//! [`decide`] is the entry point, and [`admission`] then finds room for a change that has a new revision.

pub(crate) mod admission;
pub(crate) mod adopted_template;
pub(crate) mod audit;
pub(crate) mod change;
mod commands;
pub(crate) mod context;
pub(crate) mod decide;
pub(crate) mod examine;
pub(crate) mod fleet_directive;
mod hardware;
pub(crate) mod hostnames;
pub(crate) mod migration;
pub(crate) mod order;
pub(crate) mod preview;
pub(crate) mod request;
pub(crate) mod reservation;
mod revise;
pub(crate) mod rollout_control;
mod surge;
mod volumes;
