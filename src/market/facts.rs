//! What the chain and the cluster say, as plain data.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    lease::{LeaseId, OrderId},
    manifest::{
        money::{Coin, Coins, Decimal},
        resources::Attribute,
    },
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub height: u64,
    pub time: Timestamp,
}

#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub id: OrderId,
    pub is_closed: bool,
    pub height: u64,
    /// Its group spec, as JSON.
    pub spec: String,
    pub least_window: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BidState {
    Open,
    Active,
    Lost,
    Closed,
}

#[derive(Debug, Clone)]
pub(crate) struct Bid {
    pub order: OrderId,
    pub state: BidState,
    pub height: u64,
    pub price: Coin,
    pub deposit: Option<Coin>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainLease {
    pub id: LeaseId,
    /// In the chain's word for it.
    pub state: String,
    /// Per block.
    pub price: Option<Coin>,
    pub withdrawn: Option<Coin>,
    pub notice: ReclamationNotice,
}

impl ChainLease {
    /// A state that we do not know is not an end.
    pub fn has_ended(&self) -> bool {
        matches!(self.state.as_str(), "closed" | "insufficient_funds")
    }
}

/// The reclamation window: the notice that a tenant must get before the provider closes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReclamationNotice {
    NotOwed,
    Owed,
    RunsUntil(Timestamp),
}

/// A deployment's account, which all its providers draw on.
#[derive(Debug, Clone)]
pub(crate) struct Escrow {
    pub settled: u64,
    pub funds: Coins,
    /// Per block, over all its open leases.
    pub rate: Decimal,
}

/// The provider's record, and the market's parameters.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Profile {
    /// `None` if the provider has no record.
    pub host: Option<String>,
    pub attributes: Vec<Attribute>,
    /// By auditor.
    pub audited: BTreeMap<String, Vec<Attribute>>,
    pub least_deposits: Coins,
    /// The shortest and the longest.
    pub windows: (Duration, Duration),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Account {
    pub number: u64,
    pub sequence: u64,
}

/// A transaction that is in a block.
#[derive(Debug, Clone)]
pub(crate) struct Receipt {
    pub height: u64,
    /// The chain's words, if it failed there.
    pub failure: Option<String>,
}
