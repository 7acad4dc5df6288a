//! Releases across a fleet of clusters, a few locations at a time. There is no I/O and no clock here.
//!
//! A location is a cluster with a daemon of its own. A release takes a version of an application, or new commit
//! levels, to the locations. One of the daemons stores it and drives it, like this:
//!
//! 1. [`command`] turns the operator's command into the next `Release` record. For a new version, [`targets`] picks the
//!    locations that get it, and [`submission`] starts it from the first wave.
//! 2. [`schedule`] divides the locations into waves, and each wave into timed stages with a growing share of traffic.
//! 3. On the leader, `controllers/fleet.rs` keeps asking each location that the waves have reached for its
//!    [`location_status`], and tells it whatever [`instructions`] says that it lacks.
//! 4. [`health`] judges each location, and [`progress`] acts on the worst: it lets the stage's clock run, stops that
//!    clock, or halts the release. An abort takes every location that was reached back at once.
//!
//! The record calls a location *touched* from the start of its wave. Two numbers order the
//! instructions: `epoch` rises with each submission, retry, abort and kill, and an abort undoes every epoch from
//! `since` on. For commit levels, each location makes a change of its own (see [`crate::tuning`]), which [`change_id`]
//! names.

mod change_id;
pub(crate) mod command;
mod health;
pub(crate) mod instructions;
pub(crate) mod location_status;
pub(crate) mod progress;
pub(crate) mod schedule;
#[cfg(test)]
mod simulation;
mod submission;
mod targets;
