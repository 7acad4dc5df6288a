//! The loops that keep the cluster and the chain as they should be.

pub(crate) mod chain_follower;
pub(crate) mod fleet;
pub(crate) mod market;
