//! Where a replica gets real use from: the latest sample, and the history in Secrets or in a Prometheus.

pub(crate) mod archive;
pub(crate) mod prometheus;
pub(crate) mod secrets;
pub(crate) mod state;
