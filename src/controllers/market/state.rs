//! What the trader remembers between rounds about orders, bids and leases. Losing it only costs requests.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    lease::{DeploymentId, LeaseId, OrderId},
    manifest::money::Coin,
    market::{facts::BidState, news::OrderNews, price::Offer},
};

/// How far an open order has got towards a bid.
pub(super) enum OrderProgress {
    /// It gets no bid. It is judged again at `retry_at`, or else when the provider's record on chain changes.
    Declined { retry_at: Option<Timestamp> },
    /// The price script is running.
    Pricing(Offer),
    /// The bid waits for a transaction.
    Priced(PricedOffer),
    /// It can never get a bid: it has ours already, is full, or is too old.
    Done,
}

/// An offer that is ready to be bid.
pub(super) struct PricedOffer {
    pub offer: Offer,
    pub price: Coin,
    pub priced_at: Timestamp,
}

/// What is known of one of the bids in the market record.
#[derive(Default)]
pub(super) struct TrackedBid {
    /// Its state on chain. It is `None` until the chain has shown the bid, and again after our close has landed.
    pub state: Option<BidState>,
    /// When the chain last showed it.
    pub checked_at: Option<Timestamp>,
    /// When its reservation is to be renewed.
    pub renew_at: Timestamp,
    /// Whether it can no longer win, although it is still open.
    pub is_lost: bool,
    /// Whether the last renewal of its reservation was refused.
    pub has_no_room: bool,
}

/// What is known of the money in our leases.
#[derive(Default)]
pub(super) struct LeaseAccounts {
    pub funds: BTreeMap<DeploymentId, EscrowFunds>,
    /// The deposit of each bid, which stays locked while its lease runs.
    pub deposits: BTreeMap<OrderId, Coin>,
    /// The leases that were listed, and have not been seen to end.
    pub seen: BTreeSet<LeaseId>,
}

/// How long a deployment's funds last.
pub(super) struct EscrowFunds {
    pub checked_at: Timestamp,
    /// The height from which a withdrawal ends the deployment.
    pub overdrawn_at: u64,
    pub state: FundsState,
}

/// How a deployment's funds stood when they were checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FundsState {
    Lasting,
    RunOut,
    /// They had run out, and our withdrawal has landed since.
    Withdrawn,
}

/// How the open orders are kept up to date.
#[derive(Default)]
pub(super) struct OrderListing {
    /// The height of the latest listing.
    pub height: u64,
    /// When a listing was last tried.
    pub at: Option<Timestamp>,
    /// What events have said since.
    pub news: OrderNews,
}
