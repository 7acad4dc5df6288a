//! What is asked about a deployment in order to tell its pods. Only a node that is up to date is used.

use super::{
    error::{ChainError, NodeError},
    nodes::Chain,
    queries::deployment_query,
    replies::{deployment, market},
};
use crate::{
    lease::DeploymentId,
    market::facts::{ChainLease, DeploymentReading, Listing},
};

impl Chain {
    /// A deployment's states and its escrow account. `None` means that the node does not know it.
    pub async fn read_deployment(&self, (owner, dseq): &DeploymentId) -> Result<Option<DeploymentReading>, ChainError> {
        let path = &self.deployment_path();
        let query = &deployment_query(owner, *dseq);
        self.ask_current(|node| async move {
            let Some(answer) = node.answer(path, query).await? else { return Ok(None) };
            let states = deployment::states(&answer.body, owner, *dseq);
            let account = deployment::escrow_account(&answer.body, owner, *dseq);
            Ok(Some(DeploymentReading {
                deployment: states.ok_or_else(|| node.error(NodeError::DamagedDeployment))?,
                escrow: account.map(|account| (account.settled_at, account.funds)),
                height: answer.height,
            }))
        })
        .await
    }

    /// A deployment's leases in every state and on every provider.
    pub async fn all_leases_of(&self, id: &DeploymentId) -> Result<Listing<ChainLease>, ChainError> {
        let (owner, dseq) = id;
        let filters = [("filters.owner", owner.to_string()), ("filters.dseq", dseq.to_string())];
        let mut listed = self.list(&self.market_path("leases/list"), &filters, "leases", market::lease).await?;
        listed.items.retain(|lease| lease.id.order().deployment() == *id);
        Ok(listed)
    }
}
