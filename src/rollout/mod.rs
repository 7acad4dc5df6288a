//! Canary and blue-green updates: which services have one, its steps, and when it moves on.

pub(crate) mod analysis;
pub(crate) mod canary;
pub(crate) mod fleet_ramp;
pub(crate) mod layout;
pub(crate) mod measurement;
mod objects;
#[cfg(test)]
mod simulation;
pub(crate) mod stages;
pub(crate) mod strategy;
