//! A release across a fleet: an application's versions, or the commit levels, moved through the locations in waves.
//!
//! `command` turns what the operator asks into the next `record`. From that and from what is seen of each location,
//! `orders` says what to tell them, and `progress` moves the step machine along the `schedule`.

pub(crate) mod command;
pub(crate) mod instructions;
pub(crate) mod location_status;
pub(crate) mod progress;
pub(crate) mod schedule;
#[cfg(test)]
mod simulation;
