//! The cluster: one watch per kind feeds the index, and the executor writes what a plan says.
//!
//! ```text
//! API server ──watch──▶ index ──▶ readers
//!      ▲                  ▲ each write's answer, so that we never act on a state older than our own writes
//!      └──── executor, records
//! ```

pub(crate) mod client;
pub(crate) mod election;
pub(crate) mod ensure;
pub(crate) mod environment;
pub(crate) mod events;
pub(crate) mod executor;
pub(crate) mod fleet;
#[cfg(test)]
mod formats;
mod forward;
#[cfg(test)]
pub(crate) mod in_memory;
pub(crate) mod index;
pub(crate) mod install;
pub(crate) mod logs;
mod ownership;
mod pod_directory;
mod probes;
mod records;
pub(crate) mod relay;
pub(crate) mod source;
pub(crate) mod watch;

use std::sync::Arc;

use client::KubeClient;
use index::Index;

/// The client together with the index that its writes go through to.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: KubeClient,
    pub index: Arc<Index>,
    pub manifest_namespace: Arc<str>,
}
