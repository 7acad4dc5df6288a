//! Finds a lease by any name that an operator may give it.

use std::sync::Arc;

use super::Reader;
use crate::{
    base::rejection::{Rejection, not_found},
    lease::{LeaseId, LeaseNamespace},
    observed::lease::Observed,
    status::{
        names::LeaseName,
        summary::{self, LeaseState},
    },
};

/// How many of the leases that share a name an error lists.
const MAX_LISTED: usize = 5;

/// A lease in the cluster, with its namespace.
type Found = (LeaseNamespace, Arc<Observed>);

impl Reader {
    /// The id of the lease that `name` stands for, for a command that changes it. A whole id need not be that of a known
    /// lease.
    pub async fn identify(&self, name: &str) -> Result<LeaseId, Rejection> {
        let parsed = match LeaseName::parse(name)? {
            LeaseName::Id(id) => return Ok(id),
            parsed => parsed,
        };
        self.wait_until_synced().await?;
        if let Some((_, observed)) = self.only_lease(&parsed, name)? {
            return observed.id().ok_or_else(|| Rejection::Conflict(summary::message(&observed)));
        }
        if let Some(id) = self.awaiting_manifest(name) {
            return Ok(id);
        }
        // A mistyped dseq must not close the lease that happens to have that node port.
        match self.lease_with_node_port(name) {
            Some(_) => Err(Rejection::NotFound(format!("there is no lease {name}; for that node port, write :{name}"))),
            None => Err(not_found(name)),
        }
    }

    /// The one lease in the cluster that `name` stands for. A number that is no dseq is taken for a node port.
    pub async fn find(&self, name: &str) -> Result<Found, Rejection> {
        let name = name.trim();
        let parsed = LeaseName::parse(name)?;
        self.wait_until_synced().await?;
        let found = match self.only_lease(&parsed, name)? {
            None if self.awaiting_manifest(name).is_none() => self.lease_with_node_port(name),
            found => found,
        };
        found.ok_or_else(|| not_found(name))
    }

    fn lease_with_node_port(&self, number: &str) -> Option<Found> {
        let name = LeaseName::Endpoint { host: String::new(), port: Some(number.parse().ok()?) };
        self.only_lease(&name, number).ok().flatten()
    }

    /// The lease that fits `name` best, which was written as `text`. It is an error if several fit as well.
    fn only_lease(&self, name: &LeaseName, text: &str) -> Result<Option<Found>, Rejection> {
        let namespace = match name {
            LeaseName::Id(id) => LeaseNamespace::of(id),
            LeaseName::Namespace(namespace) => namespace.clone(),
            LeaseName::Parts { .. } | LeaseName::Endpoint { .. } => return self.best_fit(name, text),
        };
        let observed = self.index().lease(&namespace);
        Ok(LeaseState::observed(&observed).map(|_| (namespace, observed)))
    }

    /// The one lease in the cluster that fits `name` best. One that awaits its manifest may share the name.
    fn best_fit(&self, name: &LeaseName, text: &str) -> Result<Option<Found>, Rejection> {
        let mut leases = self.index().leases();
        leases.retain(|(_, observed)| name.fit(observed).is_some() && LeaseState::observed(observed).is_some());
        let best = leases.iter().filter_map(|(_, observed)| name.fit(observed)).max();
        leases.retain(|(_, observed)| name.fit(observed) == best);
        let mut awaiting = self.awaiting_manifests();
        awaiting.retain(|id| name.fits_id(id));
        let count = leases.len() + awaiting.len();
        if count <= 1 {
            return Ok(leases.pop());
        }
        let ids = leases.iter().filter_map(|(_, observed)| observed.id()).chain(awaiting);
        let mut ids: Vec<String> = ids.map(|id| id.to_string()).collect();
        ids.sort();
        ids.truncate(MAX_LISTED);
        Err(Rejection::Invalid(format!("{count} leases are called {text}; give the whole id:\n{}", ids.join("\n"))))
    }

    /// The lease that awaits its manifest and that `name` stands for, if there is exactly one.
    pub fn awaiting_manifest(&self, name: &str) -> Option<LeaseId> {
        let name = LeaseName::parse(name).ok()?;
        let mut named = self.awaiting_manifests();
        named.retain(|id| name.fits_id(id));
        if named.len() == 1 { named.pop() } else { None }
    }

    /// The leases that are open on chain and of which the cluster has nothing.
    pub fn awaiting_manifests(&self) -> Vec<LeaseId> {
        let is_unknown = |id: &&LeaseId| LeaseState::observed(&self.index().lease(&LeaseNamespace::of(id))).is_none();
        self.chain_view().leases.keys().filter(is_unknown).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::in_memory::ApiServer,
        daemon::{
            in_memory::{Replica, deploy, lease},
            reader::chain_view::ChainView,
        },
        market::facts::{ChainLease, LeaseLife, ReclamationNotice},
    };

    #[tokio::test(start_paused = true)]
    async fn a_dseq_that_another_owners_lease_awaits_a_manifest_under_names_neither() {
        let replica = Replica::start(&ApiServer::default(), &[("admission", "false")]).await;
        replica.appoint();
        replica.daemon.writer.submit(deploy(101, 1)).await.unwrap();
        let reader = &replica.daemon.reader;
        assert_eq!(reader.identify("101").await.unwrap(), lease(101));

        let id: LeaseId = format!("{0}/101/1/1/{0}", lease(101).provider()).parse().unwrap();
        let awaiting = ChainLease {
            id: id.clone(),
            state: "active".into(),
            price: None,
            withdrawn: None,
            notice: ReclamationNotice::NotOwed,
            reclamation_reason: String::new(),
            life: LeaseLife::default(),
        };
        let view = ChainView { leases: [(id.clone(), awaiting)].into(), ..ChainView::default() };
        replica.daemon.chain_view.send_replace(Arc::new(view));
        assert!(reader.identify("101").await.unwrap_err().to_string().starts_with("2 leases are called 101"));
        assert_eq!(reader.identify(&format!("{}/101", id.owner())).await.unwrap(), id);
    }
}
