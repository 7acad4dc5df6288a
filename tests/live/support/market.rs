//! The stand-in node's market: the model's rules behind the REST routes, with real signatures checked.

use std::collections::HashMap;

use data_encoding::{BASE64, HEXUPPER};
use http::StatusCode;
use k256::ecdsa::{Signature, VerifyingKey, signature::Verifier};
use prost::Message as _;
use prost_types::Any;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    PROVIDER,
    query::{Query, page_of, parameter},
};
use crate::model::{self, Message, Model, ONE, Transaction};

const ACCOUNT_NUMBER: u64 = 11;

/// Declares protobuf messages with only the fields that the stand-in reads.
macro_rules! messages {
    ($($name:ident { $($field:ident: $kind:ty = ($($option:tt)*)),* })*) => {
        $(#[derive(prost::Message)] struct $name { $(#[prost($($option)*)] $field: $kind),* })*
    };
}
messages! {
    Raw { body: Vec<u8> = (bytes, tag = "1"), auth: Vec<u8> = (bytes, tag = "2"), signature: Vec<u8> = (bytes, tag = "3") }
    SignDoc { body: Vec<u8> = (bytes, tag = "1"), auth: Vec<u8> = (bytes, tag = "2"), chain: String = (string, tag = "3"), account: u64 = (uint64, tag = "4") }
    Body { messages: Vec<Any> = (message, repeated, tag = "1"), timeout_height: u64 = (uint64, tag = "3") }
    AuthInfo { signer: Signer = (message, required, tag = "1"), fee: Fee = (message, required, tag = "2") }
    Signer { sequence: u64 = (uint64, tag = "3") }
    Fee { coin: Coin = (message, required, tag = "1"), gas: u64 = (uint64, tag = "2") }
    Coin { amount: String = (string, tag = "2") }
    Id { owner: String = (string, tag = "1"), dseq: u64 = (uint64, tag = "2"), gseq: u32 = (uint32, tag = "3"), oseq: u32 = (uint32, tag = "4") }
    Ending { id: Id = (message, required, tag = "1"), reason: i32 = (int32, tag = "2") }
    Bid {
        id: Id = (message, required, tag = "1"), price: Coin = (message, required, tag = "2"), deposit: Fee = (message, required, tag = "3"),
        window: prost_types::Duration = (message, required, tag = "5")
    }
}

/// The stand-in chain's orders, bids, leases and escrow, as one provider sees them.
#[derive(Default)]
pub struct Market {
    pub model: Model,
    /// The address of the provider under test.
    pub provider: String,
    /// The provider's public key, against which its transactions are checked.
    pub key: Vec<u8>,
    /// The provider's attributes on chain.
    pub attributes: Value,
    /// Every message that was broadcast.
    pub sent: Vec<Any>,
    /// How many of the next broadcasts take effect and get no answer.
    pub lost_replies: usize,
}

fn amount(coin: &Coin) -> u128 {
    if coin.amount.is_empty() { 0 } else { coin.amount.parse().unwrap() }
}

/// Decodes a transaction's message, and gives it with the id of its order.
fn message(any: &Any) -> (String, Message) {
    let ending = || Ending::decode(&*any.value).unwrap();
    let (id, message) = match any.type_url.strip_prefix("/akash.market.v1beta5.").unwrap() {
        "MsgCloseBid" => (ending().id, Message::Close(ending().reason)),
        "MsgLeaseStartReclaim" => (ending().id, Message::Reclaim(ending().reason)),
        "MsgWithdrawLease" => (ending().id, Message::Withdraw),
        "MsgCreateBid" => {
            let Bid { id, price, deposit, window } = Bid::decode(&*any.value).unwrap();
            (
                id,
                Message::Bid {
                    price: amount(&price),
                    deposit: amount(&deposit.coin) * ONE,
                    window: window.seconds.cast_unsigned(),
                },
            )
        }
        other => panic!("no such message: {other}"),
    };
    (format!("{}/{}/{}/{}", id.owner, id.dseq, id.gseq, id.oseq), message)
}

/// A coin with 18 decimal places, as the chain writes prices.
fn decimal(amount: u128, denom: &str) -> Value {
    json!({"denom": denom, "amount": format!("{}.{:018}", amount / ONE, amount % ONE)})
}

/// A coin rounded down to whole units, as the chain writes balances.
fn whole(amount: u128, denom: &str) -> Value {
    json!({"denom": denom, "amount": (amount / ONE).to_string()})
}

impl Market {
    /// The id of the provider's bid or lease for an order.
    fn id(&self, order: &str) -> Value {
        let parts: Vec<&str> = order.split('/').collect();
        json!({"owner": parts[0], "dseq": parts[1], "gseq": parts[2].parse::<u32>().unwrap(), "oseq": parts[3].parse::<u32>().unwrap(), "provider": self.provider})
    }

    fn order(&self, id: &str) -> Option<Value> {
        let order = self.model.orders.get(id)?;
        let spec: Value = serde_json::from_str(&order.spec).unwrap();
        Some(
            json!({"id": self.id(id), "state": order.state, "spec": spec, "created_at": order.height.to_string(), "reclamation": null}),
        )
    }

    fn bid(&self, id: &str) -> Option<Value> {
        let bid = self.model.bids.get(id)?;
        Some(json!({
            "bid": {"id": self.id(id), "state": bid.state, "price": decimal(bid.price, "uact"), "created_at": bid.height.to_string()},
            "escrow_account": {"state": {"funds": [decimal(bid.deposit, "uakt")]}},
        }))
    }

    fn lease(&self, id: &str) -> Option<Value> {
        let lease = self.model.leases.get(id)?;
        let reclamation = (lease.window > 0)
            .then(|| json!({"window": format!("{}s", lease.window), "deadline": lease.deadline.to_string()}));
        Some(json!({
            "lease": {"id": self.id(id), "state": lease.state, "price": decimal(lease.rate, "uact"), "reclamation": reclamation},
            "escrow_payment": {"state": {"withdrawn": whole(lease.withdrawn, "uact")}},
        }))
    }

    /// The lease of an order that another provider has won.
    fn rivals_lease(&self, id: &str) -> Value {
        let mut id = self.id(id);
        id["provider"] = PROVIDER.into();
        json!({"lease": {"id": id, "state": "active", "price": decimal(ONE, "uact")}})
    }

    /// Answers a GET request. The outer `None` leaves it to the rest of the stand-in; the inner one is "not found".
    #[expect(clippy::option_option, reason = "each `None` has its own meaning")]
    pub fn get(&self, route: &str, query: &Query, deployments: &HashMap<String, Value>) -> Option<Option<Value>> {
        let id = ["owner", "dseq", "gseq", "oseq"].map(|part| parameter(query, &format!("id.{part}"))).join("/");
        let chain = &self.model;
        let listed = |field: &str, mut items: Vec<Value>| {
            items.retain(|item| {
                let item = item.get(field.trim_end_matches('s')).unwrap_or(item);
                let holds = |name: &str, fact: &Value| {
                    query.get(&format!("filters.{name}")).is_none_or(|wanted| fact == wanted)
                };
                holds("state", &item["state"])
                    && ["owner", "dseq", "provider"].iter().all(|part| holds(part, &item["id"][part]))
            });
            Some(page_of(field, &items, query))
        };
        Some(match route.split_once('/').unwrap() {
            ("blocks", _) => {
                let time = jiff::Timestamp::from_second(chain.time.cast_signed()).unwrap();
                Some(json!({"sdk_block": {"header": {"chain_id": "akashnet-2", "height": chain.height.to_string(), "time": time}}}))
            }
            ("orders", "list") => listed("orders", chain.orders.keys().filter_map(|id| self.order(id)).collect()),
            ("orders", _) => self.order(&id).map(|order| json!({"order": order})),
            ("bids", "list") => listed("bids", chain.bids.keys().filter_map(|id| self.bid(id)).collect()),
            ("bids", _) => self.bid(&id),
            ("leases", "list") => {
                let rivals = chain.rivals.iter().map(|id| self.rivals_lease(id));
                listed("leases", chain.leases.keys().filter_map(|id| self.lease(id)).chain(rivals).collect())
            }
            ("leases", _) => self.lease(&id),
            ("deployments", _) => {
                let key = model::deployment_of(&id);
                deployments.get(&key).cloned().zip(chain.escrows.get(&key)).map(|(mut reply, escrow)| {
                    let state = json!({"settled_at": escrow.settled.to_string(), "funds": [decimal(escrow.funds, "uact")]});
                    reply["escrow_account"] = json!({"id": {"scope": "deployment", "xid": key}, "state": state});
                    reply
                })
            }
            (_, "params") => {
                let min_deposits = [whole(model::LEAST_DEPOSIT, "uakt")];
                Some(json!({"params": {"bid_min_deposits": min_deposits, "min_reclamation_window": "1s", "max_reclamation_window": "2592000s"}}))
            }
            ("providers", _) => Some(json!({"provider": {"host_uri": "https://provider.test:8443", "attributes": self.attributes}})),
            ("spendable_balances", _) => Some(json!({"balances": [whole(chain.act, "uact"), whole(chain.akt, "uakt")]})),
            ("accounts", own) if own == self.provider => {
                Some(json!({"account": {"account_number": ACCOUNT_NUMBER.to_string(), "sequence": chain.sequence.to_string()}}))
            }
            ("txs", hash) => chain.receipts.get(hash).map(|(height, failure)| {
                json!({"tx_response": {"txhash": hash, "height": height.to_string(), "code": u8::from(failure.is_some()), "raw_log": failure}})
            }),
            _ => return None,
        })
    }

    /// Simulates or broadcasts a transaction.
    pub fn post(&mut self, path: &str, request: &Value) -> (StatusCode, Value) {
        let bytes = BASE64.decode(request["tx_bytes"].as_str().unwrap().as_bytes()).unwrap();
        let raw = Raw::decode(&*bytes).unwrap();
        let Body { messages, timeout_height } = Body::decode(&*raw.body).unwrap();
        let AuthInfo { signer, fee } = AuthInfo::decode(&*raw.auth).unwrap();
        let transaction = Transaction {
            hash: HEXUPPER.encode(&Sha256::digest(&bytes)),
            sequence: signer.sequence,
            timeout_height,
            gas: fee.gas,
            fee: amount(&fee.coin) * ONE,
            messages: messages.iter().map(message).collect(),
        };
        if path.ends_with("/simulate") {
            return match self.model.simulate(&transaction) {
                Ok(gas) => (StatusCode::OK, json!({"gas_info": {"gas_used": gas.to_string()}})),
                Err(words) => (StatusCode::INTERNAL_SERVER_ERROR, json!({"code": 2, "message": words})),
            };
        }
        let document = SignDoc { body: raw.body, auth: raw.auth, chain: "akashnet-2".into(), account: ACCOUNT_NUMBER }
            .encode_to_vec();
        let checked = VerifyingKey::from_sec1_bytes(&self.key)
            .unwrap()
            .verify(&document, &Signature::from_slice(&raw.signature).unwrap());
        let outcome = checked
            .map_err(|_| (4, "signature verification failed".into()))
            .and_then(|()| self.model.broadcast(transaction));
        self.sent.extend(messages);
        if let Some(left) = self.lost_replies.checked_sub(1) {
            self.lost_replies = left;
            return (StatusCode::GATEWAY_TIMEOUT, json!("upstream timed out"));
        }
        let (code, log) = outcome.err().unwrap_or_default();
        (StatusCode::OK, json!({"tx_response": {"codespace": "sdk", "code": code, "raw_log": log}}))
    }
}
