//! The replies of Akash's market module: orders, bids, leases and parameters.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::values::{CoinJson, Items, Lenient, Quoted, Seconds, read};
use crate::{
    lease::{Address, LeaseId, OrderId},
    manifest::money::Coin,
    market::facts::{Bid, BidState, ChainLease, LeaseLife, MarketParameters, Order, ReclamationNotice},
};

/// The id of an order, or with a provider that of a bid or a lease.
#[derive(Deserialize)]
pub(in crate::chain) struct IdJson {
    owner: String,
    dseq: String,
    gseq: Lenient<u32>,
    oseq: Lenient<u32>,
    provider: Lenient<Quoted<Address>>,
    /// Which of its provider's bids on the order it is. The chain allows only 0 so far, and we send no other.
    bseq: Lenient<u32>,
}

impl IdJson {
    pub fn order_id(&self) -> Option<OrderId> {
        let gseq = self.gseq.intact().unwrap_or(0);
        let oseq = self.oseq.intact().unwrap_or(0);
        format!("{}/{}/{gseq}/{oseq}", self.owner, self.dseq).parse().ok()
    }

    /// Whether it is about a provider's first bid on an order, which is the only one that a [`LeaseId`] can name.
    fn is_first_bid(&self) -> bool {
        self.bseq.intact().unwrap_or(0) == 0
    }

    pub fn lease_id(self) -> Option<LeaseId> {
        Some(self.order_id()?.with_provider(self.provider.intact()?.0))
    }
}

/// An escrow account or payment, of which only the state is read.
#[derive(Deserialize)]
struct EscrowJson<State> {
    state: State,
}

#[derive(Deserialize)]
struct OrderReply {
    order: OrderJson,
}

#[derive(Deserialize)]
struct OrderJson {
    id: IdJson,
    state: String,
    created_at: Quoted<u64>,
    spec: Value,
    reclamation: Lenient<OrderReclamationJson>,
}

#[derive(Deserialize)]
struct OrderReclamationJson {
    min_window: Option<Lenient<Seconds>>,
}

impl OrderJson {
    fn into_order(self) -> Option<Order> {
        // A window that cannot be read must not pass for none.
        let min_window = match self.reclamation.intact().and_then(|reclamation| reclamation.min_window) {
            Some(window) => window.intact()?.0,
            None => Duration::ZERO,
        };
        Some(Order {
            id: self.id.order_id()?,
            is_closed: self.state == "closed",
            height: self.created_at.0,
            spec: self.spec.to_string(),
            min_window,
        })
    }
}

/// Reads an item of `orders/list`.
pub(in crate::chain) fn order(item: &Value) -> Option<Order> {
    read::<OrderJson>(item)?.into_order()
}

/// Reads the reply to `orders/info`.
pub(in crate::chain) fn order_info(reply: &Value) -> Option<Order> {
    read::<OrderReply>(reply)?.order.into_order()
}

#[derive(Deserialize)]
struct BidReply {
    bid: BidJson,
    escrow_account: Lenient<EscrowJson<DepositJson>>,
}

#[derive(Deserialize)]
struct BidJson {
    id: IdJson,
    state: String,
    created_at: Quoted<u64>,
    price: Lenient<CoinJson>,
    /// What `v2beta1` has in place of `price`. We bid in one denomination.
    prices: Items<CoinJson>,
}

#[derive(Deserialize)]
struct DepositJson {
    /// The first is the deposit.
    funds: Vec<Lenient<CoinJson>>,
}

/// Reads an item of `bids/list` or the reply to `bids/info`. The id that comes with the bid names its provider.
pub(in crate::chain) fn bid(item: &Value) -> Option<(LeaseId, Bid)> {
    let BidReply { bid, escrow_account } = read(item)?;
    let id = Some(bid.id).filter(IdJson::is_first_bid)?.lease_id()?;
    let state = match bid.state.as_str() {
        "open" => BidState::Open,
        "active" => BidState::Active,
        "lost" => BidState::Lost,
        "closed" => BidState::Closed,
        _ => return None,
    };
    let first_funds = escrow_account.intact().and_then(|account| account.state.funds.into_iter().next());
    let deposit = first_funds.and_then(Lenient::intact).map(Coin::from);
    let price = only_price(bid.price, bid.prices)?;
    let bid = Bid { order: id.order(), state, height: bid.created_at.0, price, deposit };
    Some((id, bid))
}

#[derive(Deserialize)]
struct LeaseReply {
    lease: LeaseJson,
    escrow_payment: Lenient<EscrowJson<PaymentJson>>,
}

#[derive(Deserialize)]
struct LeaseJson {
    id: IdJson,
    state: String,
    price: Lenient<CoinJson>,
    prices: Items<CoinJson>,
    reclamation: Option<Lenient<LeaseReclamationJson>>,
    created_at: Lenient<Quoted<u64>>,
    closed_on: Lenient<Quoted<u64>>,
    reason: Lenient<String>,
}

#[derive(Deserialize)]
struct LeaseReclamationJson {
    /// The end of the notice in Unix seconds, or 0 until notice is given.
    deadline: Quoted<u64>,
    reason: Lenient<String>,
}

#[derive(Deserialize)]
struct PaymentJson {
    withdrawn: CoinJson,
}

/// Reads an item of `leases/list` or the reply to `leases/info`. The lease of a later bid is left out, so that its end
/// is never taken for that of the first bid's.
pub(in crate::chain) fn lease(item: &Value) -> Option<ChainLease> {
    read::<LeaseReply>(item).filter(|reply| reply.lease.id.is_first_bid()).and_then(into_lease)
}

/// Reads an item of `leases/list`, whichever of its provider's bids it came from.
pub(in crate::chain) fn lease_of_any_bid(item: &Value) -> Option<ChainLease> {
    read(item).and_then(into_lease)
}

fn into_lease(LeaseReply { lease, escrow_payment }: LeaseReply) -> Option<ChainLease> {
    let (notice, reason) = lease.reclamation.map_or((ReclamationNotice::NotOwed, None), notice);
    let reason = reason.as_deref().and_then(|reason| reason.strip_prefix("lease_closed_reason_"));
    // A height that is not set comes as 0.
    let height = |field: Lenient<Quoted<u64>>| field.intact().map(|height| height.0).filter(|height| *height > 0);
    let closed_on = height(lease.closed_on);
    let close_reason = closed_on.and(lease.reason.intact()).unwrap_or_default();
    let close_reason = close_reason.trim_start_matches("lease_closed_").trim_start_matches("reason_").into();
    Some(ChainLease {
        life: LeaseLife { created_at: height(lease.created_at), closed_on, close_reason },
        id: lease.id.lease_id()?,
        state: lease.state,
        price: only_price(lease.price, lease.prices),
        withdrawn: escrow_payment.intact().map(|payment| payment.state.withdrawn.into()),
        notice,
        reclamation_reason: reason.unwrap_or_default().into(),
    })
}

/// The price of a bid or a lease, in either version's form.
fn only_price(price: Lenient<CoinJson>, prices: Items<CoinJson>) -> Option<Coin> {
    price.intact().or_else(|| prices.0.into_iter().next()).map(Coin::from)
}

/// How far the notice of a lease with a reclamation window has got, and its reason. If that cannot be read, the notice
/// is still owed.
fn notice(reclamation: Lenient<LeaseReclamationJson>) -> (ReclamationNotice, Option<String>) {
    let given = reclamation.intact().filter(|reclamation| reclamation.deadline.0 > 0);
    let Some(LeaseReclamationJson { deadline, reason }) = given else { return (ReclamationNotice::Owed, None) };
    let deadline = i64::try_from(deadline.0).ok().and_then(|second| Timestamp::from_second(second).ok());
    (ReclamationNotice::RunsUntil(deadline.unwrap_or(Timestamp::MAX)), reason.intact())
}

#[derive(Deserialize)]
struct ParametersReply {
    /// It must be there, but may have any shape.
    params: Value,
}

#[derive(Deserialize)]
struct ParametersJson {
    bid_min_deposits: Items<CoinJson>,
    min_reclamation_window: Lenient<Seconds>,
    max_reclamation_window: Lenient<Seconds>,
}

/// Reads the reply to `params`. A parameter that cannot be read is empty or zero.
pub(in crate::chain) fn parameters(reply: &Value) -> Option<MarketParameters> {
    let ParametersReply { params } = read(reply)?;
    let Some(params) = read::<ParametersJson>(&params) else { return Some(MarketParameters::default()) };
    let or_zero = |window: Lenient<Seconds>| window.intact().map_or(Duration::ZERO, |window| window.0);
    Some(MarketParameters {
        min_deposits: params.bid_min_deposits.into(),
        min_window: or_zero(params.min_reclamation_window),
        max_window: or_zero(params.max_reclamation_window),
    })
}
