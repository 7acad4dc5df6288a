//! Decides a request about a lease. The result is a change to the lease's record or a refusal, and nothing is stored here.

pub(crate) mod admission;
pub(crate) mod adopted_template;
pub(crate) mod change;
pub(crate) mod commands;
pub(crate) mod context;
pub(crate) mod decide;
pub(crate) mod fleet_directive;
pub(crate) mod hostnames;
pub(crate) mod migration;
pub(crate) mod preview;
pub(crate) mod request;
pub(crate) mod reservation;
pub(crate) mod rollout_control;
pub(crate) mod surge;
pub(crate) mod volumes;
