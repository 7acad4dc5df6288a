//! What the cluster holds now, as plain data that the watches keep up to date.
//!
//! Each object is decoded once (see [`crate::base::decode`]), and only a compact value is kept of it.

pub(crate) mod add_ons;
pub(crate) mod addresses;
pub(crate) mod budget;
pub(crate) mod ceph;
pub(crate) mod chain;
pub(crate) mod claims;
mod deletion;
pub(crate) mod event;
pub(crate) mod go_provider;
pub(crate) mod hostnames;
pub(crate) mod job;
pub(crate) mod lease;
pub(crate) mod limit_range;
pub(crate) mod metadata;
pub(crate) mod node;
pub(crate) mod object;
pub(crate) mod pod;
pub(crate) mod pod_setup;
pub(crate) mod priority;
pub(crate) mod redaction;
pub(crate) mod running;
pub(crate) mod runtime_class;
pub(crate) mod secrets;
pub(crate) mod storage;
#[cfg(test)]
mod tests;
pub(crate) mod unsynced;
pub(crate) mod workload;
