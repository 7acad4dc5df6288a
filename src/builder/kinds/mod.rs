//! A file for each kind of object that a lease is made of.

pub(crate) mod akash;
pub(crate) mod attestation;
pub(crate) mod budget;
pub(crate) mod canary;
pub(crate) mod certificates;
pub(crate) mod crds;
pub(crate) mod dns_entry;
mod gateway_policies;
mod http_options;
pub(crate) mod job;
pub(super) mod namespace;
pub(crate) mod network_policy;
pub(super) mod rbac;
pub(crate) mod route;
pub(crate) mod secret;
pub(crate) mod service;
pub(super) mod workload;
