//! What the chain follower last saw, for the status and the metrics.

use std::{collections::BTreeMap, sync::Arc};

use super::Daemon;
use crate::{lease::LeaseId, market::facts::ChainLease, status::summary::LeaseState};

#[derive(Debug, Clone, Default)]
pub(crate) struct ChainView {
    /// This provider's open leases.
    pub leases: BTreeMap<LeaseId, ChainLease>,
    /// They have been listed at least once.
    pub is_listed: bool,
    /// Why the latest listing failed.
    pub problem: Option<String>,
    /// The leases that have ended and still run, with the reason. Only the leader knows them.
    pub kept: BTreeMap<LeaseId, String>,
}

impl Daemon {
    pub fn chain_view(&self) -> Arc<ChainView> {
        self.chain_view.borrow().clone()
    }

    pub fn set_chain_view(&self, view: ChainView) {
        self.chain_view.send_replace(Arc::new(view));
    }

    /// The only lease that awaits its manifest and has this id, dseq or namespace.
    pub fn awaiting_manifest(&self, name: &str) -> Option<LeaseId> {
        let mut named = self.awaiting_manifests();
        named.retain(|id| [id.to_string(), id.dseq().to_string(), id.namespace()].iter().any(|it| it == name.trim()));
        named.pop().filter(|_| named.is_empty())
    }

    /// The leases that are open on chain and of which the cluster has nothing.
    pub fn awaiting_manifests(&self) -> Vec<LeaseId> {
        let is_unknown = |id: &&LeaseId| LeaseState::observed(&self.cluster.index.lease(&id.namespace())).is_none();
        self.chain_view().leases.keys().filter(is_unknown).cloned().collect()
    }
}
