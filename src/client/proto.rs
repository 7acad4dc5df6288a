//! The messages and services of the operator API, generated from its protos.

/// The services that an operator calls.
#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod wire {
    tonic::include_proto!("leasehold.operator.v1");
}

/// The service that a fleet's driving daemon calls at each location.
#[allow(clippy::pedantic, reason = "generated")]
pub(crate) mod location_wire {
    tonic::include_proto!("leasehold.location.v1");
}
