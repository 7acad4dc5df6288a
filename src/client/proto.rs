//! The messages and services of the operator API, generated from its protos.

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod location_wire {
    tonic::include_proto!("leasehold.location.v1");
}
