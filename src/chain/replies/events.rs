//! The messages of a CometBFT node's websocket.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    cosmos::HeaderJson,
    market::IdJson,
    values::{Lenient, read},
};
use crate::market::news::MarketEvent;

/// What one message says.
#[derive(Debug, PartialEq)]
pub(in crate::chain) enum Notification {
    /// The node has refused a subscription, or ended one.
    Error(String),
    /// The node has run this block.
    Block { chain_id: String, height: u64, time: Timestamp },
    /// A transaction has these events. There are none in the answer to a subscription.
    Events(Vec<MarketEvent>),
}

#[derive(Deserialize)]
struct MessageJson {
    error: Option<Value>,
    result: Lenient<ResultJson>,
}

#[derive(Deserialize)]
struct ResultJson {
    data: Lenient<DataJson>,
    /// The values of each attribute, by `TYPE.ATTRIBUTE`. Each value is JSON.
    events: Lenient<BTreeMap<String, Vec<String>>>,
}

#[derive(Deserialize)]
struct DataJson {
    value: NewHeaderJson,
}

#[derive(Deserialize)]
struct NewHeaderJson {
    header: HeaderJson,
}

/// Reads a message. An event that is damaged is left out.
pub(in crate::chain) fn notification(message: &Value) -> Option<Notification> {
    let MessageJson { error, result } = read(message)?;
    if let Some(error) = error {
        return Some(Notification::Error(error.to_string()));
    }
    let ResultJson { data, events } = result.intact()?;
    if let Some(DataJson { value: NewHeaderJson { header } }) = data.intact() {
        return Some(Notification::Block { chain_id: header.chain_id, height: header.height.0, time: header.time.0 });
    }
    let attributes = events.intact().unwrap_or_default();
    let ids = |event: &str| {
        let values = attributes.get(&format!("akash.market.v1.{event}.id")).into_iter().flatten();
        values.filter_map(|id| serde_json::from_str::<IdJson>(id).ok())
    };
    let opened = ids("EventOrderCreated").filter_map(|id| id.order_id()).map(MarketEvent::OrderOpened);
    let closed = ids("EventOrderClosed").filter_map(|id| id.order_id()).map(MarketEvent::OrderClosed);
    let leased = ids("EventLeaseCreated").filter_map(IdJson::lease_id).map(MarketEvent::LeaseCreated);
    let ended = ids("EventLeaseClosed").filter_map(IdJson::lease_id).map(MarketEvent::LeaseClosed);
    let reclaimed = ids("EventLeaseReclaimStarted").filter_map(IdJson::lease_id).map(MarketEvent::ReclamationStarted);
    Some(Notification::Events(opened.chain(closed).chain(leased).chain(reclaimed).chain(ended).collect()))
}
