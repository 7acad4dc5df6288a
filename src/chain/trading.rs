//! What the bidder asks of the chain, and sends to it. Only a node that is up to date is used.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{
    Chain, ChainError,
    nodes::ChainNode,
    queries::{OPEN_STATES, id_query},
    replies,
};
use crate::{
    base::json::{at, items_at, number_at, text_at},
    lease::{LeaseId, OrderId},
    manifest::money::{Coins, Decimal},
    market::facts::{Account, Bid, Block, Escrow, Order, Profile, Receipt},
};

const TRANSACTIONS: &str = "/cosmos/tx/v1beta1";
/// In the codespace `sdk`.
const ALREADY_QUEUED: u32 = 19;

/// The chain's own words for why it refuses a transaction.
pub(crate) type Verdict<T> = Result<T, String>;

fn failure(response: &Value) -> Option<String> {
    let log = crate::chain::http::one_line(text_at(response, &["raw_log"]).unwrap_or_default());
    (*at(response, &["code"]) != 0).then(|| format!("{log} (code {})", at(response, &["code"])))
}

impl Chain {
    /// `read` gives `None` for a reply that is damaged, or about something else.
    async fn read<T>(
        &self,
        path: &str,
        query: &[(&str, String)],
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, ChainError> {
        let read = &read;
        self.ask_current(|node| async move {
            let reply = node.get(path, query).await?;
            reply
                .map(|reply| read(&reply).ok_or_else(|| node.error(format!("its reply to {path} is damaged"))))
                .transpose()
        })
        .await
    }

    async fn list(&self, path: &str, filters: &[(&str, String)], field: &str) -> Result<Vec<Value>, ChainError> {
        self.ask_current(|node| node.list(path, filters, field)).await
    }

    pub async fn block(&self) -> Result<Block, ChainError> {
        self.ask_current(|node| node.block(&self.settings)).await
    }

    pub async fn profile(&self) -> Result<Profile, ChainError> {
        let (own, audits) = (
            format!("/akash/provider/v1beta4/providers/{}", self.provider),
            format!("/akash/audit/v1/audit/attributes/{}/list", self.provider),
        );
        let record = |reply: &Value| {
            Some((text_at(reply, &["provider", "host_uri"])?.to_owned(), replies::attributes(at(reply, &["provider"]))))
        };
        let (host, attributes) = self.read(&own, &[], record).await?.unzip();
        let audit = |item: &Value| Some((text_at(item, &["auditor"])?.into(), replies::attributes(item)));
        let audited =
            self.read(&audits, &[], |reply| items_at(reply, &["providers"]).iter().map(audit).collect()).await?;
        let parameters =
            self.read(&self.market("params"), &[], |reply| reply.get("params").cloned()).await?.unwrap_or_default();
        let window = |name| replies::duration(at(&parameters, &[name])).unwrap_or_default();
        Ok(Profile {
            host,
            attributes: attributes.unwrap_or_default(),
            audited: audited.unwrap_or_default(),
            least_deposits: replies::coins(items_at(&parameters, &["bid_min_deposits"])),
            windows: (window("min_reclamation_window"), window("max_reclamation_window")),
        })
    }

    pub async fn balances(&self) -> Result<Coins, ChainError> {
        let path = format!("/cosmos/bank/v1beta1/spendable_balances/{}", self.provider);
        Ok(replies::coins(&self.list(&path, &[], "balances").await?))
    }

    /// `None` if it has never had funds.
    pub async fn account(&self) -> Result<Option<Account>, ChainError> {
        let read = |reply: &Value| {
            let [number, sequence] = ["account_number", "sequence"]
                .map(|field| replies::count(at(crate::chain::queries::base_account(reply), &[field])));
            Some(Account { number: number?, sequence: sequence? })
        };
        self.read(&format!("/cosmos/auth/v1beta1/accounts/{}", self.provider), &[], read).await
    }

    pub async fn open_orders(&self) -> Result<Vec<Order>, ChainError> {
        let listed = self.list(&self.market("orders/list"), &[("filters.state", "open".into())], "orders").await?;
        Ok(listed.iter().filter_map(replies::order).collect())
    }

    pub async fn order(&self, id: &OrderId) -> Result<Option<Order>, ChainError> {
        let read = |reply: &Value| replies::order(at(reply, &["order"])).filter(|order| order.id == *id);
        self.read(&self.market("orders/info"), &id_query(id, None), read).await
    }

    /// The node goes through all our past bids for this, so it is asked seldom.
    pub async fn bids(&self, state: &str) -> Result<Vec<Bid>, ChainError> {
        let filters = [("filters.provider", self.provider.to_string()), ("filters.state", state.into())];
        let listed = self.list(&self.market("bids/list"), &filters, "bids").await?;
        Ok(listed
            .iter()
            .filter_map(replies::bid)
            .filter(|(id, _)| *id.provider() == self.provider)
            .map(|(_, bid)| bid)
            .collect())
    }

    pub async fn bid(&self, order: &OrderId) -> Result<Option<Bid>, ChainError> {
        let own = order.with(self.provider.clone());
        let read = |reply: &Value| replies::bid(reply).filter(|(id, _)| *id == own).map(|(_, bid)| bid);
        self.read(&self.market("bids/info"), &id_query(order, Some(&self.provider)), read).await
    }

    /// Of any provider.
    async fn open_leases_on(&self, order: &OrderId) -> Result<Vec<crate::market::facts::ChainLease>, ChainError> {
        let mut all = Vec::new();
        for state in OPEN_STATES {
            let filters = [
                ("filters.owner", order.owner().to_string()),
                ("filters.dseq", order.dseq().to_string()),
                ("filters.state", state.into()),
            ];
            all.extend(
                self.list(&self.market("leases/list"), &filters, "leases").await?.iter().filter_map(replies::lease),
            );
        }
        all.retain(|lease| lease.id.order().deployment() == order.deployment() && !lease.has_ended());
        Ok(all)
    }

    /// Whether our bid can no longer win. "Not open" is not enough, as the order may have gone to us.
    pub async fn is_lost(&self, order: &OrderId) -> Result<bool, ChainError> {
        let leases = self.open_leases_on(order).await?;
        match leases.iter().find(|lease| lease.id.order() == *order) {
            Some(lease) => Ok(*lease.id.provider() != self.provider),
            None => Ok(self.order(order).await?.is_some_and(|order| order.is_closed)),
        }
    }

    /// `rate` is that of `lease`.
    pub async fn escrow(&self, lease: &LeaseId, rate: Decimal) -> Result<Option<Escrow>, ChainError> {
        let (path, query) = self.deployment_request(lease.owner(), lease.dseq());
        let read = |reply: &Value| {
            let account = at(reply, &["escrow_account"]);
            let state = Some(at(account, &["state"]))
                .filter(|_| *at(account, &["id", "xid"]) == format!("{}/{}", lease.owner(), lease.dseq()))?;
            let escrow = Escrow {
                settled: replies::count(at(state, &["settled_at"]))?,
                funds: replies::coins(items_at(state, &["funds"])),
                rate,
            };
            Some((escrow, items_at(reply, &["groups"]).len()))
        };
        let Some((mut escrow, groups)) = self.read(&path, &query, read).await? else { return Ok(None) };
        if groups > 1 {
            let others = self.open_leases_on(&lease.order()).await?.into_iter().filter(|other| other.id != *lease);
            escrow.rate = others.filter_map(|other| other.price).fold(rate, |sum, price| sum.plus(price.amount));
        }
        Ok(Some(escrow))
    }

    /// The gas that it uses.
    pub async fn simulate(&self, bytes: &[u8]) -> Result<Verdict<u64>, ChainError> {
        let (path, body) = (&format!("{TRANSACTIONS}/simulate"), &json!({"tx_bytes": BASE64.encode(bytes)}));
        self.ask_current(|node| async move {
            Ok(match node.post(path, body).await? {
                Ok(reply) => Ok(replies::count(at(&reply, &["gas_info", "gas_used"]))
                    .ok_or_else(|| node.error("its simulation is damaged"))?),
                Err(words) => Err(words),
            })
        })
        .await
    }

    /// To one node only: after an attempt that got no answer, a refusal would prove nothing.
    pub async fn broadcast(&self, bytes: &[u8]) -> Result<Verdict<()>, ChainError> {
        let node: &ChainNode = self.ask_current(|node| std::future::ready(Ok(node))).await?;
        let body = json!({"tx_bytes": BASE64.encode(bytes), "mode": "BROADCAST_MODE_SYNC"});
        let reply = node.post(&format!("{TRANSACTIONS}/txs"), &body).await?.map_err(|words| node.error(words))?;
        let response = reply.get("tx_response").filter(|response| at(response, &["code"]).is_u64());
        let response = response.ok_or_else(|| node.error("its answer to a transaction is damaged"))?;
        let is_queued =
            number_at(response, &["code"]) == ALREADY_QUEUED && text_at(response, &["codespace"]) == Some("sdk");
        Ok(failure(response).filter(|_| !is_queued).map_or(Ok(()), Err))
    }

    /// `None` until it is in a block, and for ever on a node that keeps no index.
    pub async fn receipt(&self, hash: &str) -> Result<Option<Receipt>, ChainError> {
        let read = |reply: &Value| {
            let response = reply.get("tx_response").filter(|response| text_at(response, &["txhash"]) == Some(hash))?;
            Some(Receipt { height: replies::count(at(response, &["height"]))?, failure: failure(response) })
        };
        self.read(&format!("{TRANSACTIONS}/txs/{hash}"), &[], read).await
    }
}
