//! Passes the chain's events from the one subscription to each controller that wants them.

use std::future::pending;

use tokio::sync::broadcast::{
    Receiver, Sender,
    error::{RecvError, TryRecvError},
};

use crate::market::news::MarketEvent;

/// How many events a listener may fall behind before it gets a gap in their place.
const MAX_QUEUED_EVENTS: usize = 1024;

/// The sending end, which its clones share. Nothing is sent if no node's RPC is configured.
#[derive(Clone)]
pub(crate) struct EventFeed(Sender<MarketEvent>);

/// One controller's place in the feed.
pub(crate) struct EventListener(Receiver<MarketEvent>);

impl Default for EventFeed {
    fn default() -> Self {
        Self(Sender::new(MAX_QUEUED_EVENTS))
    }
}

impl EventFeed {
    pub fn publish(&self, event: MarketEvent) {
        // It fails if nobody listens.
        let _ = self.0.send(event);
    }

    /// Starts to listen to the events that come from now on.
    pub fn listen(&self) -> EventListener {
        EventListener(self.0.subscribe())
    }
}

impl EventListener {
    /// Waits for the next event. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> MarketEvent {
        match self.0.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => MarketEvent::Gap,
            Err(RecvError::Closed) => pending().await,
        }
    }

    /// The next event, if it has come already.
    pub fn next_queued(&mut self) -> Option<MarketEvent> {
        match self.0.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Lagged(_)) => Some(MarketEvent::Gap),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        }
    }
}
