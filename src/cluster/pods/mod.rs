//! What the API server passes on to a pod's kubelet: commands, logs and connections.

pub(crate) mod exec;
mod forward;
pub(crate) mod logs;
mod relay;

pub(crate) use relay::DAEMON_LABEL;
