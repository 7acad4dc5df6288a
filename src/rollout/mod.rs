//! Canary and blue-green updates: which services have one, its steps, and when it moves on.
//!
//! | Question | Module |
//! |---|---|
//! | Which services have a canary, and where does each stand? | [`canary`] |
//! | Which steps does an update have, and what weight does each give? | [`strategy`], or [`fleet_ramp`] at a fleet's pace |
//! | How are pods and traffic divided at this moment? | [`layout`], which [`objects`] turns into Kubernetes objects |
//! | When does a canary move on? | [`stages`], by its [`signals`] and the verdict of [`analysis`] on each [`measurement`] |
//! | How does an experiment run, and when is its candidate worse than its baseline? | [`experiment`], [`comparison`] |
//!
//! The stored status is [`crate::record::canary::CanaryStatus`]. The methods that decide with it are here.

pub(crate) mod analysis;
pub(crate) mod canary;
pub(crate) mod comparison;
mod experiment;
pub(crate) mod fleet_ramp;
pub(crate) mod layout;
pub(crate) mod measurement;
mod objects;
mod prometheus;
pub(crate) mod signals;
#[cfg(test)]
mod simulation;
pub(crate) mod stages;
pub(crate) mod strategy;
