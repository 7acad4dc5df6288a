//! Every type that Leasehold stores in the cluster.
//!
//! What one release has stored must load in every later one, so a stored field is never renamed or removed.
//! The doc comments of a type that derives `JsonSchema` are also its CRD's descriptions, which `kubectl explain` shows.

pub(crate) mod audit;
pub(crate) mod autopilot;
pub(crate) mod blocks;
pub(crate) mod canary;
pub(crate) mod cause;
pub(crate) mod checkpoint;
pub(crate) mod crds;
pub(crate) mod domain;
#[cfg(feature = "daemon")]
pub(crate) mod earnings;
pub(crate) mod error;
pub(crate) mod fingerprint;
pub(crate) mod fleet;
pub(crate) mod format;
pub(crate) mod handled_requests;
pub(crate) mod identity;
pub(crate) mod maintenance;
pub(crate) mod market;
pub(crate) mod membership;
pub(crate) mod position;
pub(crate) mod requests;
pub(crate) mod reservation;
mod resource;
pub(crate) mod revision;
mod schema;
pub(crate) mod status;
pub(crate) mod template;
pub(crate) mod tenancy;
pub(crate) mod tuning;
#[cfg(feature = "daemon")]
pub(crate) mod usage;
pub(crate) mod versioned;
