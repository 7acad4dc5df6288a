//! A subscription to new blocks and to the market's events, over the websocket of a node's RPC.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use jiff::Timestamp;
use reqwest::{Upgraded, Url};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, Message},
};

use super::replies::events::{self, Notification};
use crate::{
    base::{diagnostic::quote, time::has_passed},
    market::news::MarketEvent,
    net::http_client::{HttpClient, HttpError},
    settings::gateway::ChainSettings,
};

/// What is subscribed to. A node allows a client five queries, and the end of a lease comes with that of its order.
const QUERIES: [&str; 5] = [
    "tm.event='Tx' AND akash.market.v1.EventOrderCreated.id EXISTS",
    "tm.event='Tx' AND akash.market.v1.EventOrderClosed.id EXISTS",
    "tm.event='Tx' AND akash.market.v1.EventLeaseCreated.id EXISTS",
    "tm.event='Tx' AND akash.market.v1.EventLeaseReclaimStarted.id EXISTS",
    // It is the last, so the first block shows that all are in force.
    "tm.event='NewBlockHeader'",
];
/// A connection that brings no block for this long is taken to be dead.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// Why a subscription has ended, or never began. No text quotes the URL, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SubscriptionError {
    #[error(transparent)]
    Connect(#[from] HttpError),
    #[error(transparent)]
    Socket(#[from] Box<tungstenite::Error>),
    #[error("it has closed the connection")]
    Closed,
    #[error("it has sent no block for {MAX_SILENCE:?}")]
    Silent,
    #[error("it refuses the subscription: {}", quote(.0))]
    Refused(String),
    #[error("it serves the chain {}", quote(.0))]
    OtherChain(String),
    /// The node is catching up, and would announce old orders as fast as it can run their blocks.
    #[error("it lags by more than chain-max-lag")]
    Lagging,
    #[error("its URL is not valid")]
    InvalidUrl,
}

/// An open websocket on which one node announces what happens.
pub(crate) struct Subscription {
    socket: WebSocketStream<Upgraded>,
    chain_id: String,
    max_lag: Duration,
    next_block_by: Instant,
}

impl Subscription {
    /// Subscribes at the node whose RPC the settings name.
    pub async fn open(settings: &ChainSettings) -> Result<Self, SubscriptionError> {
        let url = websocket_url(&settings.rpc).ok_or(SubscriptionError::InvalidUrl)?;
        let mut socket = HttpClient::shared()?.websocket(url.as_str()).await?;
        for (id, query) in QUERIES.iter().enumerate() {
            let request = json!({"jsonrpc": "2.0", "id": id, "method": "subscribe", "params": {"query": query}});
            socket.send(Message::text(request.to_string())).await.map_err(Box::new)?;
        }
        Ok(Self {
            socket,
            chain_id: settings.id.clone(),
            max_lag: settings.max_lag,
            next_block_by: Instant::now() + MAX_SILENCE,
        })
    }

    /// Waits for the node's next message, and gives its events. There may be none.
    pub async fn next(&mut self) -> Result<Vec<MarketEvent>, SubscriptionError> {
        let received =
            timeout_at(self.next_block_by, self.socket.next()).await.map_err(|_| SubscriptionError::Silent)?;
        let message = received.ok_or(SubscriptionError::Closed)?.map_err(Box::new)?;
        let message: Value = serde_json::from_slice(&message.into_data()).unwrap_or_default();
        match events::notification(&message) {
            Some(Notification::Error(error)) => Err(SubscriptionError::Refused(error)),
            Some(Notification::Block { chain_id, .. }) if chain_id != self.chain_id => {
                Err(SubscriptionError::OtherChain(chain_id))
            }
            Some(Notification::Block { time, .. }) if has_passed(time, self.max_lag, Timestamp::now()) => {
                Err(SubscriptionError::Lagging)
            }
            Some(Notification::Block { height, .. }) => {
                self.next_block_by = Instant::now() + MAX_SILENCE;
                Ok(vec![MarketEvent::Block(height)])
            }
            Some(Notification::Events(events)) => Ok(events),
            None => Ok(Vec::new()),
        }
    }
}

/// The HTTP URL of the websocket of an RPC, whose own URL may have any scheme that the Cosmos SDK's clients take.
fn websocket_url(rpc: &str) -> Option<Url> {
    let (scheme, rest) = rpc.split_once("://")?;
    let scheme = if matches!(scheme, "https" | "wss") { "https" } else { "http" };
    let mut url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
    url.set_path(&format!("{}/websocket", url.path().trim_end_matches('/').trim_end_matches("/websocket")));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_an_rpc_leads_to_its_websocket() {
        for rpc in ["tcp://node:26657", "http://node:26657/", "ws://node:26657/websocket"] {
            assert_eq!(websocket_url(rpc).unwrap().as_str(), "http://node:26657/websocket");
        }
        assert_eq!(
            websocket_url("https://rpc.test/akash?key=1").unwrap().as_str(),
            "https://rpc.test/akash/websocket?key=1"
        );
    }
}
