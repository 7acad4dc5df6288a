//! The chain's JSON as plain data. `None` is a reply that is damaged.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    base::json::{at, items_at, number_at, text_at},
    lease::{LeaseId, OrderId},
    manifest::{
        money::{Coin, Coins},
        resources::Attribute,
    },
    market::facts::{Bid, BidState, ChainLease, Order, ReclamationNotice},
};

/// A 64-bit number, which travels as text.
pub(super) fn count(value: &Value) -> Option<u64> {
    value.as_str()?.parse().ok()
}

pub(super) fn duration(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_str()?.strip_suffix('s')?.parse().ok()?).ok()
}

pub(super) fn coin(value: &Value) -> Option<Coin> {
    Some(Coin::new(
        text_at(value, &["amount"])?.parse().ok()?,
        text_at(value, &["denom"]).filter(|denom| Coin::is_denom(denom))?,
    ))
}

/// Without those that are negative, as an overdrawn account's are.
pub(super) fn coins(values: &[Value]) -> Coins {
    values.iter().filter_map(coin).collect()
}

pub(super) fn attributes(holder: &Value) -> Vec<Attribute> {
    let read = |item| Some(Attribute::new(text_at(item, &["key"])?, text_at(item, &["value"])?));
    items_at(holder, &["attributes"]).iter().filter_map(read).collect()
}

fn order_id(id: &Value) -> Option<OrderId> {
    let (owner, dseq) = (text_at(id, &["owner"])?, text_at(id, &["dseq"])?);
    format!("{owner}/{dseq}/{}/{}", number_at(id, &["gseq"]), number_at(id, &["oseq"])).parse().ok()
}

pub(super) fn lease_id(id: &Value) -> Option<LeaseId> {
    Some(order_id(id)?.with(text_at(id, &["provider"])?.parse().ok()?))
}

pub(super) fn order(order: &Value) -> Option<Order> {
    let window = at(order, &["reclamation", "min_window"]);
    Some(Order {
        id: order_id(at(order, &["id"]))?,
        is_closed: text_at(order, &["state"])? == "closed",
        height: count(at(order, &["created_at"]))?,
        spec: order.get("spec")?.to_string(),
        least_window: if window.is_null() { Duration::ZERO } else { duration(window)? },
    })
}

/// With the id that names its provider.
pub(super) fn bid(item: &Value) -> Option<(LeaseId, Bid)> {
    let (bid, id) = (at(item, &["bid"]), lease_id(at(item, &["bid", "id"]))?);
    let state = match text_at(bid, &["state"])? {
        "open" => BidState::Open,
        "active" => BidState::Active,
        "lost" => BidState::Lost,
        "closed" => BidState::Closed,
        _ => return None,
    };
    let deposit = coin(at(item, &["escrow_account", "state", "funds", "0"]));
    let bid = Bid {
        order: id.order(),
        state,
        height: count(at(bid, &["created_at"]))?,
        price: coin(at(bid, &["price"]))?,
        deposit,
    };
    Some((id, bid))
}

pub(super) fn lease(item: &Value) -> Option<ChainLease> {
    let (lease, reclamation) = (at(item, &["lease"]), at(item, &["lease", "reclamation"]));
    let deadline = count(at(reclamation, &["deadline"])).filter(|second| *second > 0);
    let deadline = deadline
        .map(|second| second.try_into().ok().and_then(|s| Timestamp::from_second(s).ok()).unwrap_or(Timestamp::MAX));
    Some(ChainLease {
        id: lease_id(at(lease, &["id"]))?,
        state: text_at(lease, &["state"])?.into(),
        price: coin(at(lease, &["price"])),
        withdrawn: coin(at(item, &["escrow_payment", "state", "withdrawn"])),
        notice: if reclamation.is_null() {
            ReclamationNotice::NotOwed
        } else {
            deadline.map_or(ReclamationNotice::Owed, ReclamationNotice::RunsUntil)
        },
    })
}
