//! Changes commit levels on a live cluster, a few leases at a time. There is no I/O and no clock here.
//!
//! A commit level divides what a tenant leases to give its pods' requests: at level 2, a pod that leases 8 CPUs
//! requests 4. `leasehold tune apply` takes new levels to the running leases like this:
//!
//! 1. [`command`] turns the operator's command into the next `Tuning` record, which holds the levels and how far the
//!    change has come. New leases get the levels as soon as it is stored.
//! 2. On the leader, `controllers/tuning.rs` keeps asking [`driver`] what to do next. The driver takes the running
//!    leases in [`waves`] of 1, 3, 9 and so on.
//! 3. For each lease of a wave, [`effect`] works out whether its pods can be resized in place or must be replaced, and
//!    [`lease_move`] writes that into the lease's own record. The lease's reconcile then changes the pods.
//! 4. The wave soaks, while [`health`] judges how its pods took the move. A failure halts the change, and an abort
//!    moves every lease back at once.
//!
//! [`forecast`] answers `leasehold tune plan`: it adds up the same effects, and stores nothing. The [`autopilot`] starts
//! changes by itself, by the advice of [`crate::usage`].

pub(crate) mod autopilot;
pub(crate) mod autopilot_policy;
#[cfg(test)]
mod autopilot_tests;
#[cfg(test)]
mod benchmark;
mod change;
pub(crate) mod command;
pub(crate) mod driver;
pub(crate) mod effect;
pub(crate) mod forecast;
mod health;
mod journal;
pub(crate) mod lease_move;
mod leases;
pub(crate) mod room;
pub(crate) mod sources;
#[cfg(test)]
mod tests;
mod waves;

pub(crate) use leases::Leases;
