//! What the chain follower last saw, for the status and the metrics.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    lease::LeaseId,
    market::facts::{ChainLease, OpenLeases},
};

/// This provider's leases as the chain had them at the latest poll.
#[derive(Debug, Clone, Default)]
pub(crate) struct ChainView {
    /// The leases that are open on chain.
    pub leases: BTreeMap<LeaseId, ChainLease>,
    /// The latest listing that has succeeded, as it came. Unlike `leases`, no look-up changes it.
    pub listing: Arc<OpenLeases>,
    /// Whether a listing has ever succeeded, or else the chain has answered for each lease in the cluster.
    pub is_complete: bool,
    /// Why the latest listing failed.
    pub problem: Option<String>,
    /// The leases that have ended on chain and still run, each with the reason. Only the leader knows them.
    pub kept: BTreeMap<LeaseId, String>,
}

impl ChainView {
    /// The height up to which `leases` are known to have been open, when the chain is at `latest`.
    pub fn open_at(&self, latest: u64) -> u64 {
        let is_current = self.is_complete && self.problem.is_none();
        self.listing.height.unwrap_or(if is_current { latest } else { 0 }).min(latest)
    }
}
