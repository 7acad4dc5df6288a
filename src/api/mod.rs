//! The operator API: a thin gRPC edge over the daemon.

mod convert;
pub(crate) mod listen;
mod logs;
mod service;
pub(crate) mod socket;

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}
