//! A release across a fleet: an application's versions, or the commit levels, moved through the locations in waves.
//!
//! `command` turns what the operator asks into the next `record`. From that and from what is seen of each location,
//! `orders` says what to tell them, and `progress` moves the step machine along the `schedule`.

pub(crate) mod command;
pub(crate) mod orders;
pub(crate) mod progress;
pub(crate) mod record;
pub(crate) mod schedule;
pub(crate) mod sight;
#[cfg(test)]
mod simulation;
