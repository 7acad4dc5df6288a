//! What the market controller asks of the chain, and sends to it. Only a node that is up to date is used.

use std::future::ready;

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{
    error::{ChainError, NodeError},
    node::{ChainNode, Parameter},
    nodes::Chain,
    queries::{OPEN_STATES, account_path, deployment_query, lease_query, order_query},
    replies::{cosmos, deployment, market, provider, values},
};
use crate::{
    lease::{LeaseId, OrderId},
    manifest::money::{Coins, Decimal},
    market::{
        facts::{Account, Bid, Block, ChainLease, Escrow, Order, ProviderProfile, Receipt},
        refusal::ChainVerdict,
    },
};

const TRANSACTIONS_PATH: &str = "/cosmos/tx/v1beta1";

impl Chain {
    /// Gets one thing, or `None` if the node says that there is no such thing.
    ///
    /// `read` gives `None` for a reply that is damaged or about something else. The next node is then asked.
    async fn get<T>(
        &self,
        path: &str,
        query: &[Parameter],
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, ChainError> {
        let read = &read;
        self.ask_current(|node| async move {
            let Some(reply) = node.get(path, query).await? else { return Ok(None) };
            read(&reply).map(Some).ok_or_else(|| node.error(NodeError::DamagedReply { path: path.into() }))
        })
        .await
    }

    /// Gets a whole list from one node, and leaves out each item that `read` finds damaged.
    async fn list<T>(
        &self,
        path: &str,
        filters: &[Parameter],
        field: &'static str,
        read: fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, ChainError> {
        let items = self.ask_current(|node| node.list(path, filters, field)).await?;
        Ok(items.iter().filter_map(read).collect())
    }

    /// The latest block.
    pub async fn block(&self) -> Result<Block, ChainError> {
        self.ask_current(|node| node.block(&self.settings)).await
    }

    /// The provider's record and audits, and the market's parameters.
    pub async fn profile(&self) -> Result<ProviderProfile, ChainError> {
        let record_path = format!("/akash/provider/v1beta4/providers/{}", self.provider);
        let audits_path = format!("/akash/audit/v1/audit/attributes/{}/list", self.provider);
        let (host, attributes) = self.get(&record_path, &[], provider::host_and_attributes).await?.unzip();
        let audited = self.get(&audits_path, &[], provider::audits).await?;
        let parameters = self.get(&self.market_path("params"), &[], market::parameters).await?;
        Ok(ProviderProfile {
            host,
            attributes: attributes.unwrap_or_default(),
            audited: audited.unwrap_or_default(),
            parameters: parameters.unwrap_or_default(),
        })
    }

    /// What the provider's account can spend.
    pub async fn balances(&self) -> Result<Coins, ChainError> {
        let path = format!("/cosmos/bank/v1beta1/spendable_balances/{}", self.provider);
        Ok(self.list(&path, &[], "balances", values::coin).await?.into_iter().collect())
    }

    /// The provider's account, or `None` if it has never had funds.
    pub async fn account(&self) -> Result<Option<Account>, ChainError> {
        self.get(&account_path(&self.provider), &[], cosmos::account).await
    }

    /// Every tenant's open orders.
    pub async fn open_orders(&self) -> Result<Vec<Order>, ChainError> {
        let filters = [("filters.state", "open".into())];
        self.list(&self.market_path("orders/list"), &filters, "orders", market::order).await
    }

    /// Looks an order up. `None` means that the node does not know it.
    pub async fn order(&self, id: &OrderId) -> Result<Option<Order>, ChainError> {
        let read = |reply: &Value| market::order_info(reply).filter(|order| order.id == *id);
        self.get(&self.market_path("orders/info"), &order_query(id), read).await
    }

    /// Our bids in this state. The node goes through all our past bids for this, so it is asked seldom.
    pub async fn bids(&self, state: &str) -> Result<Vec<Bid>, ChainError> {
        let filters = [("filters.provider", self.provider.to_string()), ("filters.state", state.into())];
        let listed = self.list(&self.market_path("bids/list"), &filters, "bids", market::bid).await?;
        Ok(listed.into_iter().filter(|(id, _)| *id.provider() == self.provider).map(|(_, bid)| bid).collect())
    }

    /// Our bid on an order, if the node knows of one.
    pub async fn bid(&self, order: &OrderId) -> Result<Option<Bid>, ChainError> {
        let our_id = order.with_provider(self.provider.clone());
        let read = |reply: &Value| market::bid(reply).filter(|(id, _)| *id == our_id).map(|(_, bid)| bid);
        self.get(&self.market_path("bids/info"), &lease_query(&our_id), read).await
    }

    /// Every provider's open leases of the deployment that `order` belongs to.
    async fn deployment_leases(&self, order: &OrderId) -> Result<Vec<ChainLease>, ChainError> {
        let mut leases = Vec::new();
        for state in OPEN_STATES {
            let filters = [
                ("filters.owner", order.owner().to_string()),
                ("filters.dseq", order.dseq().to_string()),
                ("filters.state", state.into()),
            ];
            leases.extend(self.list(&self.market_path("leases/list"), &filters, "leases", market::lease).await?);
        }
        leases.retain(|lease| lease.id.order().deployment() == order.deployment() && !lease.has_ended());
        Ok(leases)
    }

    /// Whether our bid can no longer win. "Not open" is not enough, as the order may have gone to us.
    pub async fn is_lost(&self, order: &OrderId) -> Result<bool, ChainError> {
        let leases = self.deployment_leases(order).await?;
        match leases.iter().find(|lease| lease.id.order() == *order) {
            Some(lease) => Ok(*lease.id.provider() != self.provider),
            None => Ok(self.order(order).await?.is_some_and(|order| order.is_closed)),
        }
    }

    /// The escrow account that pays for `lease`, whose own price per block is `rate`.
    pub async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Result<Option<Escrow>, ChainError> {
        let query = deployment_query(lease.owner(), lease.dseq());
        let read = |reply: &Value| deployment::escrow_account(reply, lease.owner(), lease.dseq());
        let Some(account) = self.get(&self.deployment_path(), &query, read).await? else { return Ok(None) };
        let mut total_rate = rate;
        if account.group_count > 1 {
            let leases = self.deployment_leases(&lease.order()).await?;
            let other_prices = leases.into_iter().filter(|other| other.id != *lease).filter_map(|other| other.price);
            total_rate = other_prices.fold(rate, |sum, price| sum.plus(price.amount));
        }
        Ok(Some(Escrow { settled_at: account.settled_at, funds: account.funds, rate: total_rate }))
    }

    /// Simulates a transaction, and gives the gas that it uses.
    pub async fn simulate(&self, bytes: &[u8]) -> Result<ChainVerdict<u64>, ChainError> {
        let body = json!({"tx_bytes": BASE64.encode(bytes)});
        self.ask_current(|node| simulate_at(node, &body)).await
    }

    /// Sends a transaction to one node only: after an attempt that got no answer, a refusal would prove nothing.
    pub async fn broadcast(&self, bytes: &[u8]) -> Result<ChainVerdict<()>, ChainError> {
        let node = self.ask_current(|node| ready(Ok(node))).await?;
        let body = json!({"tx_bytes": BASE64.encode(bytes), "mode": "BROADCAST_MODE_SYNC"});
        match node.post(&format!("{TRANSACTIONS_PATH}/txs"), &body).await? {
            Ok(reply) => cosmos::broadcast_verdict(&reply).ok_or_else(|| node.error(NodeError::DamagedBroadcast)),
            Err(refusal) => Err(node.error(NodeError::BroadcastFailed(refusal))),
        }
    }

    /// A transaction's receipt. There is none until it is in a block, and never on a node that keeps no index.
    pub async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, ChainError> {
        self.get(&format!("{TRANSACTIONS_PATH}/txs/{hash}"), &[], |reply| cosmos::receipt(reply, hash)).await
    }
}

async fn simulate_at(node: &ChainNode, body: &Value) -> Result<ChainVerdict<u64>, ChainError> {
    match node.post(&format!("{TRANSACTIONS_PATH}/simulate"), body).await? {
        Ok(reply) => cosmos::gas_used(&reply).map(Ok).ok_or_else(|| node.error(NodeError::DamagedSimulation)),
        Err(refusal) => Ok(Err(refusal)),
    }
}
