//! The operator API: a thin gRPC edge over the daemon.

pub(crate) mod client;
mod convert;
pub(crate) mod dial;
pub(crate) mod fleet;
mod inventory;
pub(crate) mod listen;
mod location;
mod market;
mod rollouts;
mod service;
pub(crate) mod socket;
mod tuner;

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod location_wire {
    tonic::include_proto!("leasehold.location.v1");
}
