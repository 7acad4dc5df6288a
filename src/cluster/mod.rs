//! The cluster: one watch per kind feeds the index, and the executor writes what a plan says.
//!
//! ```text
//! API server ──watch──▶ index ──▶ readers
//!      ▲                  ▲ each write's answer, so that we never act on a state older than our own writes
//!      └──── executor, records
//! ```

pub(crate) mod backup;
pub(crate) mod client;
mod dynamic;
pub(crate) mod earnings;
pub(crate) mod election;
pub(crate) mod ensure;
pub(crate) mod environment;
mod error;
pub(crate) mod events;
pub(crate) mod executor;
mod feed;
pub(crate) mod fence;
pub(crate) mod fleet;
#[cfg(test)]
mod formats;
pub(crate) mod go_installation;
mod handle;
#[cfg(test)]
pub(crate) mod in_memory;
pub(crate) mod index;
pub(crate) mod install;
mod nodes;
mod ownership;
pub(crate) mod pods;
pub(crate) mod probes;
mod records;
mod reply;
mod resource_type;
pub(crate) mod source;
pub(crate) mod sync_state;
pub(crate) mod text_secret;
mod transport;
pub(crate) mod watch;

pub(crate) use handle::Cluster;
