//! Leasehold's own limits on a manifest's size, which keep one tenant's input from stalling the others.

/// The most services in one manifest, over all its groups.
pub(crate) const MAX_SERVICES: usize = 256;
/// The most replicas of one service.
pub(crate) const MAX_REPLICAS: u32 = 1000;
/// The most exposed ports of one service; also the most hosts, and ports on leased IPs, of one manifest.
pub(crate) const MAX_EXPOSES: usize = 1000;
/// The most GPU alternatives of one manifest. Each becomes a term of a node affinity.
pub(crate) const MAX_GPU_ALTERNATIVES: usize = 1000;
/// The most that a lease's manifest and pod templates take together, which is the size of the largest revision. A Secret
/// holds 1 MiB, and the margin keeps the objects made from a revision within etcd's limit.
pub(crate) const MAX_LEASE_BYTES: usize = 900 << 10;
