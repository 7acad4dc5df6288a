//! What the chain follower and the gateway ask of the chain. Each reply is checked to be about what was asked.

use std::collections::HashSet;

pub(crate) use super::replies::deployment::ChainDeployment;
use super::{
    error::{ChainError, NodeError},
    node::{ChainNode, NodeHealth, Parameter},
    nodes::Chain,
    replies::{cosmos, deployment, market, provider},
};
use crate::{
    lease::{Address, LeaseId, OrderId},
    market::facts::{ChainLease, OpenLeases},
    provider::certificate::ChainCertificate,
};

/// The states of a lease that has not ended. A lease that is being reclaimed still runs.
pub(super) const OPEN_STATES: [&str; 2] = ["active", "reclaiming"];

pub(super) const CERTIFICATES_PATH: &str = "/akash/cert/v1/certificates/list";

/// The query that names an order.
pub(super) fn order_query(order: &OrderId) -> Vec<Parameter> {
    let id = order.to_string();
    ["id.owner", "id.dseq", "id.gseq", "id.oseq"].into_iter().zip(id.split('/').map(String::from)).collect()
}

/// The query that names a lease, or the bid that has its id.
pub(super) fn lease_query(id: &LeaseId) -> Vec<Parameter> {
    let mut query = order_query(&id.order());
    query.push(("id.provider", id.provider().to_string()));
    query
}

/// The query that names a deployment.
pub(super) fn deployment_query(owner: &Address, dseq: u64) -> [Parameter; 2] {
    [("id.owner", owner.to_string()), ("id.dseq", dseq.to_string())]
}

/// The query for an owner's certificates, or for the one with this serial.
pub(super) fn certificates_query(owner: &Address, serial: Option<&str>) -> Vec<Parameter> {
    let narrowing = match serial {
        Some(serial) => ("filter.serial", serial.into()),
        // Serials are times, and a certificate that has expired stays valid on chain.
        None => ("pagination.reverse", "true".into()),
    };
    vec![("filter.owner", owner.to_string()), narrowing]
}

/// The path of an account.
pub(super) fn account_path(address: &Address) -> String {
    format!("/cosmos/auth/v1beta1/accounts/{address}")
}

impl Chain {
    /// The path of a route of the market module, in the configured version.
    pub(super) fn market_path(&self, route: &str) -> String {
        format!("/akash/market/{}/{route}", self.settings.market_version)
    }

    /// The path that answers a [`deployment_query`], in the configured version.
    pub(super) fn deployment_path(&self) -> String {
        format!("/akash/deployment/{}/deployments/info", self.settings.deployment_version)
    }

    /// This provider's leases that have not ended, and their siblings. A lease that is missing from the list may still be open.
    ///
    /// It lists every provider's, from the node's index of states. Given a provider, a node goes through all the leases
    /// that this provider has ever had.
    pub async fn open_leases(&self) -> Result<OpenLeases, ChainError> {
        self.ask_current(|node| self.open_leases_at(node, &[])).await
    }

    /// This provider's open leases of one deployment.
    pub async fn open_leases_of(&self, owner: &Address, dseq: u64) -> Result<Vec<LeaseId>, ChainError> {
        let filters = [
            ("filters.owner", owner.to_string()),
            ("filters.dseq", dseq.to_string()),
            ("filters.provider", self.provider.to_string()),
        ];
        let open = self.ask_any(|node| self.open_leases_at(node, &filters)).await?;
        Ok(open.ours.into_keys().filter(|id| id.owner() == owner && id.dseq() == dseq).collect())
    }

    /// Lists this provider's open leases and their siblings at one node. A damaged item is left out.
    async fn open_leases_at(&self, node: &ChainNode, filters: &[Parameter]) -> Result<OpenLeases, ChainError> {
        let mut open = OpenLeases::default();
        for state in OPEN_STATES {
            let mut query = vec![("filters.state", state.into())];
            query.extend_from_slice(filters);
            let listed = node.list(&self.market_path("leases/list"), &query, "leases").await?;
            open.height = open.height.into_iter().chain(listed.height).min();
            for lease in listed.items.iter().filter_map(market::lease).filter(|lease| !lease.has_ended()) {
                if *lease.id.provider() == self.provider {
                    open.ours.insert(lease.id.clone(), lease);
                } else {
                    open.siblings.push(lease);
                }
            }
        }
        let deployments: HashSet<_> = open.ours.keys().map(|id| id.order().deployment()).collect();
        open.siblings.retain(|lease| deployments.contains(&lease.id.order().deployment()));
        Ok(open)
    }

    /// Looks a lease up. `None` means that the node does not know it, which is not to say that it has ended.
    pub async fn lease(&self, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        self.ask_current(|node| self.confirmed_lease_at(node, id)).await
    }

    /// Looks a lease up at one node. An end costs a tenant its volumes, so the node is then checked again, and must
    /// say the same once more.
    async fn confirmed_lease_at(&self, node: &ChainNode, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        let lease = self.lease_at(node, id).await?;
        if !lease.as_ref().is_some_and(ChainLease::has_ended) {
            return Ok(lease);
        }
        match node.check(&self.settings).await {
            NodeHealth::Current(_) => self.lease_at(node, id).await,
            NodeHealth::Lagging(error) | NodeHealth::Failed(error) => Err(error),
        }
    }

    async fn lease_at(&self, node: &ChainNode, id: &LeaseId) -> Result<Option<ChainLease>, ChainError> {
        let Some(reply) = node.get(&self.market_path("leases/info"), &lease_query(id)).await? else { return Ok(None) };
        match market::lease(&reply) {
            Some(lease) if lease.id == *id => Ok(Some(lease)),
            _ => Err(node.error(NodeError::OtherLease)),
        }
    }

    /// Looks a deployment up. `None` means that the node does not know it.
    pub async fn deployment(&self, owner: &Address, dseq: u64) -> Result<Option<ChainDeployment>, ChainError> {
        self.ask_any(|node| self.deployment_at(node, owner, dseq)).await
    }

    async fn deployment_at(
        &self,
        node: &ChainNode,
        owner: &Address,
        dseq: u64,
    ) -> Result<Option<ChainDeployment>, ChainError> {
        let Some(reply) = node.get(&self.deployment_path(), &deployment_query(owner, dseq)).await? else {
            return Ok(None);
        };
        deployment::deployment(&reply, owner, dseq).map(Some).ok_or_else(|| node.error(NodeError::DamagedDeployment))
    }

    /// The account's secp256k1 key. A multisig has none, nor has an account that has never signed a transaction.
    pub async fn account_key(&self, address: &Address) -> Result<Option<Vec<u8>>, ChainError> {
        let path = account_path(address);
        let reply = self.ask_any(|node| node.get(&path, &[])).await?;
        Ok(reply.as_ref().and_then(cosmos::account_key))
    }

    /// The owner's certificates that are not revoked, in PEM: the newest hundred, or the one with this serial.
    pub async fn certificates(&self, owner: &Address, serial: Option<&str>) -> Result<Vec<Vec<u8>>, ChainError> {
        let mut query = certificates_query(owner, serial);
        query.push(("filter.state", "valid".into()));
        let listed = self.ask_any(|node| certificates_at(node, &query, serial)).await?;
        Ok(listed
            .into_iter()
            .filter(|certificate| !certificate.is_revoked)
            .map(|certificate| certificate.pem)
            .collect())
    }
}

/// Lists certificates at one node. An owner that has none gets an empty list, so "not found" is a damaged reply too.
async fn certificates_at(
    node: &ChainNode,
    query: &[Parameter],
    serial: Option<&str>,
) -> Result<Vec<ChainCertificate>, ChainError> {
    let reply = node.get(CERTIFICATES_PATH, query).await?;
    let listed = reply.and_then(|reply| provider::certificates(&reply, serial));
    listed.ok_or_else(|| node.error(NodeError::DamagedList { field: "certificates" }))
}
