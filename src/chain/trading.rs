//! What the market controller asks of the chain, and sends to it. Only a node that is up to date is used.

use std::{future::ready, time::Duration};

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{
    error::{ChainError, NodeError},
    node::{BLOCKS_PATH, ChainNode, Parameter},
    nodes::Chain,
    queries::{OPEN_STATES, account_path, deployment_query, lease_query, order_query},
    replies::{cosmos, deployment, market, values},
};
use crate::{
    lease::{LeaseId, OrderId},
    manifest::money::{Coins, Decimal},
    market::{
        facts::{Account, Bid, Block, ChainLease, Escrow, Listing, Order, Receipt},
        refusal::ChainVerdict,
    },
};

const TRANSACTIONS_PATH: &str = "/cosmos/tx/v1beta1";
/// Over how many blocks the time between two is measured. Even a node that prunes keeps as many.
const MEASURED_BLOCKS: u64 = 100;

impl Chain {
    /// Gets one thing, or `None` if the node says that there is no such thing.
    ///
    /// `read` gives `None` for a reply that is damaged or about something else. The next node is then asked.
    pub(super) async fn get<T>(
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
    pub(super) async fn list<T>(
        &self,
        path: &str,
        filters: &[Parameter],
        field: &'static str,
        read: fn(&Value) -> Option<T>,
    ) -> Result<Listing<T>, ChainError> {
        let Listing { items, height } = self.ask_current(|node| node.list(path, filters, field)).await?;
        Ok(Listing { items: items.iter().filter_map(read).collect(), height })
    }

    /// The mean time between the blocks before `latest`. There is none on a chain that has just begun.
    pub async fn block_time(&self, latest: Block) -> Result<Option<Duration>, ChainError> {
        // The first block has the time of the genesis file.
        let height = latest.height.saturating_sub(MEASURED_BLOCKS).max(2);
        if height >= latest.height {
            return Ok(None);
        }
        let earlier = self.get(&format!("{BLOCKS_PATH}/{height}"), &[], cosmos::latest_block).await?;
        Ok(earlier.and_then(|(_, earlier)| latest.mean_time_since(earlier)))
    }

    /// What the provider's account can spend.
    pub async fn balances(&self) -> Result<Coins, ChainError> {
        let path = format!("/cosmos/bank/v1beta1/spendable_balances/{}", self.provider);
        Ok(self.list(&path, &[], "balances", values::coin).await?.items.into_iter().collect())
    }

    /// The provider's account, or `None` if it has never had funds.
    pub async fn account(&self) -> Result<Option<Account>, ChainError> {
        let path = &account_path(&self.provider);
        self.ask_current(|node| async move {
            let Some(answer) = node.answer(path, &[]).await? else { return Ok(None) };
            let account = cosmos::account(&answer.body)
                .ok_or_else(|| node.error(NodeError::DamagedReply { path: path.clone() }))?;
            Ok(Some(Account { height: answer.height, ..account }))
        })
        .await
    }

    /// Every tenant's open orders.
    pub async fn open_orders(&self) -> Result<Listing<Order>, ChainError> {
        let filters = [("filters.state", "open".into())];
        self.list(&self.market_path("orders/list"), &filters, "orders", market::order).await
    }

    /// Looks an order up. `None` means that the node does not know it.
    pub async fn order(&self, id: &OrderId) -> Result<Option<Order>, ChainError> {
        let read = |reply: &Value| market::order_info(reply).filter(|order| order.id == *id);
        self.get(&self.market_path("orders/info"), &order_query(id), read).await
    }

    /// Our bids in this state. As with leases, every provider's are listed, which spares the node our past ones.
    pub async fn bids(&self, state: &str) -> Result<Vec<Bid>, ChainError> {
        let filters = [("filters.state", state.into())];
        let listed = self.list(&self.market_path("bids/list"), &filters, "bids", market::bid).await?;
        Ok(listed.items.into_iter().filter(|(id, _)| *id.provider() == self.provider).map(|(_, bid)| bid).collect())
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
            leases.extend(
                self.list(&self.market_path("leases/list"), &filters, "leases", market::lease_of_any_bid).await?.items,
            );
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
        let mut rates = vec![rate];
        if account.group_count > 1 {
            let others = self.deployment_leases(&lease.order()).await?.into_iter().filter(|other| other.id != *lease);
            rates.extend(others.filter_map(|other| Some(other.price?.amount)));
        }
        Ok(Some(Escrow { settled_at: account.settled_at, funds: account.funds, rates }))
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
