//! CPU, memory, storage and GPUs, counted as the Kubernetes scheduler counts them.

pub(crate) mod amounts;
pub(crate) mod pod_usage;
pub(crate) mod shape;
