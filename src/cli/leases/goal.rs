//! The end that a change to a lease is meant to reach.

/// What a command asks of a lease, and what `--wait` waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LeaseGoal {
    /// The change's revision is deployed.
    Deployed,
    /// The lease is resumed, and its pods are ready.
    Running,
    /// The lease is suspended, and its pods are gone.
    Stopped,
    Closed,
}
