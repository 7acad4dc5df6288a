//! What the API server passes on to a pod or its kubelet: commands, logs, connections and requests for a quote.

pub(crate) mod attestation;
pub(crate) mod exec;
mod forward;
pub(crate) mod logs;
mod relay;

pub(crate) use relay::DAEMON_LABEL;
