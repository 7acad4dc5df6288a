//! What the chain says, as plain data.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::refusal::TransactionRefusal;
use crate::{
    lease::{LeaseId, OrderId},
    manifest::{
        money::{Coin, Coins, Decimal},
        resources::Attribute,
    },
    observed::chain::DeploymentOnChain,
};

/// A block of the chain.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub height: u64,
    pub time: Timestamp,
}

impl Block {
    /// The mean time between two blocks since an `earlier` one.
    pub fn mean_time_since(self, earlier: Self) -> Option<Duration> {
        let blocks = self.height.checked_sub(earlier.height)?.try_into().ok()?;
        let mean = Duration::try_from(self.time.duration_since(earlier.time)).ok()?.checked_div(blocks)?;
        (!mean.is_zero()).then_some(mean)
    }
}

/// The items of a list on chain.
pub(crate) struct Listing<T> {
    pub items: Vec<T>,
    /// The lowest height that a page was read at, if the node has said. The latest block can be ahead of it, as a node
    /// stores a block before it runs it.
    pub height: Option<u64>,
}

/// A tenant's call for bids on one group of a deployment.
#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub id: OrderId,
    pub is_closed: bool,
    /// The height at which it was made.
    pub height: u64,
    /// Its group spec, as JSON.
    pub spec: String,
    /// The shortest reclamation window that its tenant accepts.
    pub min_window: Duration,
}

/// How a bid stands on chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BidState {
    Open,
    /// Its tenant has taken it, so it has a lease.
    Active,
    Lost,
    Closed,
}

/// A provider's bid on an order.
#[derive(Debug, Clone)]
pub(crate) struct Bid {
    pub order: OrderId,
    pub state: BidState,
    /// The height at which it was made.
    pub height: u64,
    /// The price per block.
    pub price: Coin,
    /// What it locks until it ends, if the node has said.
    pub deposit: Option<Coin>,
}

/// A lease as the chain has it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainLease {
    pub id: LeaseId,
    /// Its state, in the chain's word for it.
    pub state: String,
    /// The price per block.
    pub price: Option<Coin>,
    /// What its provider has collected so far.
    pub withdrawn: Option<Coin>,
    pub notice: ReclamationNotice,
    /// Why its provider has given notice, such as `decommission`. It is empty until then.
    pub reclamation_reason: String,
    pub life: LeaseLife,
}

/// When a lease began and ended, as far as the node has said.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LeaseLife {
    pub created_at: Option<u64>,
    pub closed_on: Option<u64>,
    /// Why it has ended, such as `owner` or `insufficient_funds`. It is empty while it is open.
    pub close_reason: String,
}

impl ChainLease {
    /// Whether the lease is over. A state that we do not know is not an end.
    pub fn has_ended(&self) -> bool {
        matches!(self.state.as_str(), "closed" | "insufficient_funds")
    }
}

/// The reclamation window: the notice that a tenant must get before the provider closes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReclamationNotice {
    /// The lease has no window.
    NotOwed,
    /// The lease has a window, and no notice has been given.
    Owed,
    /// Notice has been given, and the lease may be closed from this time on.
    RunsUntil(Timestamp),
}

/// The open leases of the deployments in which this provider has one.
#[derive(Debug, Clone, Default)]
pub(crate) struct OpenLeases {
    pub ours: BTreeMap<LeaseId, ChainLease>,
    /// Other providers' leases.
    pub siblings: Vec<ChainLease>,
    /// The lowest height that a page was read at, if the node has said.
    pub height: Option<u64>,
}

/// A deployment with its escrow account, as one reply has them.
#[derive(Debug, Clone)]
pub(crate) struct DeploymentReading {
    pub deployment: DeploymentOnChain,
    /// The height at which the account was last settled, and what it held then. `None` if it cannot be read.
    pub escrow: Option<(u64, Coins)>,
    /// The height that this was read at, if the node has said.
    pub height: Option<u64>,
}

/// A deployment's account, which all its providers draw on.
#[derive(Debug, Clone)]
pub(crate) struct Escrow {
    /// The height at which it was last settled.
    pub settled_at: u64,
    /// What it held then.
    pub funds: Coins,
    /// What it pays per block for each of its open leases.
    pub rates: Vec<Decimal>,
}

/// The provider's record on chain, and the market's parameters.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ProviderProfile {
    /// The URL of the provider's gateway, or `None` if the provider has no record.
    pub host: Option<String>,
    pub attributes: Vec<Attribute>,
    /// The attributes that each auditor has signed.
    pub audited: BTreeMap<String, Vec<Attribute>>,
    pub parameters: MarketParameters,
}

/// What the chain demands of every bid.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MarketParameters {
    /// The smallest deposit in each denomination that is allowed.
    pub min_deposits: Coins,
    /// The shortest reclamation window.
    pub min_window: Duration,
    /// The longest reclamation window.
    pub max_window: Duration,
}

/// What a transaction must say about the account that signs it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Account {
    pub number: u64,
    /// How many of its transactions are in blocks.
    pub sequence: u64,
    /// The height that this was read at, if the node has said.
    pub height: Option<u64>,
}

/// A transaction that is in a block.
#[derive(Debug, Clone)]
pub(crate) struct Receipt {
    pub height: u64,
    /// The gas that it has used. If it ran out of gas, it needs more than this.
    pub gas_used: u64,
    /// Why it failed there, if it did.
    pub failure: Option<TransactionRefusal>,
}
