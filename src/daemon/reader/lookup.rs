//! Finds a lease by any name that an operator may give it: its id, its namespace or its dseq.

use std::sync::Arc;

use super::Reader;
use crate::{
    base::rejection::{Rejection, not_found},
    lease::{LeaseId, LeaseNamespace},
    observed::lease::Observed,
    status::summary::{self, LeaseState},
};

impl Reader {
    /// The id of the lease that `name` stands for. A whole id need not be that of a known lease.
    pub async fn identify(&self, name: &str) -> Result<LeaseId, Rejection> {
        if name.contains('/') {
            return parse_id(name);
        }
        match self.find(name).await {
            Ok((_, observed)) => observed.id().ok_or_else(|| Rejection::Conflict(summary::message(&observed))),
            Err(rejection) => self.awaiting_manifest(name).ok_or(rejection),
        }
    }

    /// The namespace and the observed state of the one lease in the cluster that `name` stands for.
    pub async fn find(&self, name: &str) -> Result<(LeaseNamespace, Arc<Observed>), Rejection> {
        self.wait_until_synced().await?;
        let name = name.trim();
        let mut found = if let Ok(dseq) = name.parse::<u64>() {
            let mut leases = self.index().leases();
            leases.retain(|(_, observed)| observed.id().is_some_and(|id| id.dseq() == dseq));
            leases
        } else {
            let namespace = match LeaseNamespace::parse(name) {
                Some(namespace) => namespace,
                None => LeaseNamespace::of(&parse_id(name)?),
            };
            let observed = self.index().lease(&namespace);
            vec![(namespace, observed)]
        };
        found.retain(|(_, observed)| LeaseState::observed(observed).is_some());
        if found.len() > 1 {
            return Err(Rejection::Invalid(format!("{} leases have the dseq {name}; give the whole id", found.len())));
        }
        found.pop().ok_or_else(|| not_found(name))
    }

    /// The lease that awaits its manifest and that `name` stands for, if there is exactly one.
    pub fn awaiting_manifest(&self, name: &str) -> Option<LeaseId> {
        let name = name.trim();
        let mut named = self.awaiting_manifests();
        named.retain(|id| id.to_string() == name || id.dseq().to_string() == name || id.namespace() == name);
        if named.len() == 1 { named.pop() } else { None }
    }

    /// The leases that are open on chain and of which the cluster has nothing.
    pub fn awaiting_manifests(&self) -> Vec<LeaseId> {
        let is_unknown = |id: &&LeaseId| LeaseState::observed(&self.index().lease(&LeaseNamespace::of(id))).is_none();
        self.chain_view().leases.keys().filter(is_unknown).cloned().collect()
    }
}

fn parse_id(text: &str) -> Result<LeaseId, Rejection> {
    text.parse().map_err(|error| Rejection::Invalid(format!("{error}")))
}
