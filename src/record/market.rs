//! The `Market`: what the chain cannot tell the next leader.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    lease::{LeaseId, OrderId},
    manifest::money::{Coin, Coins, Decimal},
};

/// The name of the only `Market`, which is in the manifests namespace.
pub(crate) const MARKET_NAME: &str = "market";

/// The provider's bids, and its transaction in flight.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Market",
    category = "leasehold",
    namespaced,
    doc = "Leasehold's bids and payments. Change it with `leasehold market`.",
    printcolumn = r#"{"name":"Paused","type":"boolean","jsonPath":".spec.paused"}"#,
    printcolumn = r#"{"name":"Wins","type":"integer","jsonPath":".spec.wins"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct MarketSpec {
    /// The format of this record.
    pub format: u32,
    /// Whether new bids are held back.
    pub paused: bool,
    /// Our bids by order, each from before it is sent until it has ended or its manifest has come.
    #[schemars(with = "BTreeMap<String, PlacedBid>")]
    pub bids: BTreeMap<OrderId, PlacedBid>,
    /// The leases that the operator has closed, until the chain shows them closed.
    #[schemars(with = "Vec<String>")]
    pub closing: BTreeSet<LeaseId>,
    /// The transaction in flight. It is stored before it is sent, and there is never a second one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<PendingTransaction>,
    /// The fees of the last hour, by the minute.
    pub fees: Vec<FeesSpent>,
    /// When the latest round of withdrawals began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub withdrawn_at: Option<Time>,
    /// The current round of withdrawals, until it has been through all leases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<WithdrawalRound>,
    /// How many bids have been taken.
    pub wins: u32,
    /// What was earned from the leases that were seen to end.
    pub earned: Coins,
    /// The ACT that the daemon has burnt for fees in the last day, each from before it is sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub burns: Vec<Burn>,
    /// The fees that were paid, until they are in the books of `leasehold market report`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unbooked_fees: Vec<PaidFee>,
}

/// The fee of a transaction that is in a block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PaidFee {
    pub hash: String,
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    pub fee: Coin,
    /// How many of its messages were about each owner's orders and leases.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub messages: BTreeMap<String, u32>,
}

/// One burn of ACT.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Burn {
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    /// The amount in uact.
    pub amount: Decimal,
}

/// One of our bids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PlacedBid {
    pub price: Coin,
    pub deposit: Coin,
    #[schemars(with = "super::schema::Time")]
    pub since: Time,
    /// The height by which the bid is on chain, or never will be.
    pub by_height: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub won_at: Option<Time>,
}

/// A transaction that has been signed, and is not yet known to be in a block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PendingTransaction {
    pub hash: String,
    pub sequence: i64,
    pub timeout_height: i64,
    pub acts: Vec<MessageSummary>,
    pub fee: Decimal,
    /// Its gas limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gas: Option<i64>,
    /// The latest height when it was signed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_at: Option<i64>,
    /// How far the transaction takes the round of withdrawals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<WithdrawalRound>,
}

/// How far a round of withdrawals has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WithdrawalRound {
    /// The last lease that is done. Leases go in the order of their ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub after: Option<LeaseId>,
}

/// The fees that were spent in one minute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FeesSpent {
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    pub amount: Decimal,
    /// Whether they were spent on a round of withdrawals.
    pub routine: bool,
}

impl MarketSpec {
    /// The bids that have not been taken yet.
    pub fn open_bids(&self) -> impl Iterator<Item = (&OrderId, &PlacedBid)> {
        self.bids.iter().filter(|(_, placed)| placed.won_at.is_none())
    }
}

/// What a message to the chain does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MessageKind {
    Bid,
    Close,
    Reclaim,
    Withdraw,
}

impl MessageKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bid => "bid",
            Self::Close => "close",
            Self::Reclaim => "reclaim",
            Self::Withdraw => "withdraw",
        }
    }
}

/// A message without its details.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub(crate) struct MessageSummary {
    pub verb: MessageKind,
    #[schemars(with = "String")]
    pub id: LeaseId,
}

impl MessageSummary {
    /// Whether it may settle its deployment's account, which must not happen twice in a block.
    pub fn settles(&self) -> bool {
        matches!(self.verb, MessageKind::Close | MessageKind::Withdraw)
    }
}
