//! The operator API: a thin gRPC edge over the daemon.

mod rollouts;
pub(crate) mod client;
mod convert;
pub(crate) mod dial;
mod inventory;
pub(crate) mod listen;
mod market;
mod service;
pub(crate) mod socket;
mod tuner;

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}
