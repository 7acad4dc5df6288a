//! Keeps a subscription to the chain's events open, and feeds them to the other controllers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    base::errors::LastError,
    chain::{
        Chain,
        subscription::{Subscription, SubscriptionError},
    },
    daemon::{
        Daemon,
        event_feed::EventFeed,
        metrics::Metrics,
        supervisor::{Controller, RunsOn},
    },
    market::news::MarketEvent,
    net::backoff::Backoff,
};

const RECONNECT: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(30) };

/// Listens to the node in the setting `node`. While it cannot, polling finds the same things later.
pub(super) struct ChainEventController {
    chain: Arc<Chain>,
    feed: EventFeed,
    metrics: Arc<Metrics>,
}

impl ChainEventController {
    pub fn new(daemon: &Daemon, chain: Arc<Chain>) -> Self {
        Self { chain, feed: daemon.chain_events.clone(), metrics: daemon.metrics.clone() }
    }

    /// Passes events on until the subscription ends. It sets `has_worked` once a block has come.
    async fn listen(&self, has_worked: &mut bool) -> Result<Infallible, SubscriptionError> {
        let mut subscription = Subscription::open(&self.chain.settings).await?;
        loop {
            for event in subscription.next().await? {
                if matches!(event, MarketEvent::Block(_)) && !*has_worked {
                    *has_worked = true;
                    self.metrics.chain_subscribed.set(1);
                    tracing::info!("the chain's events are coming");
                }
                self.feed.publish(event);
            }
        }
    }
}

impl Controller for ChainEventController {
    const NAME: &'static str = "chain_events";
    const RUNS_ON: RunsOn = RunsOn::EveryReplica;

    async fn run(&self) {
        let mut failures = 0;
        let mut reported = LastError::default();
        loop {
            let mut has_worked = false;
            let Err(error) = self.listen(&mut has_worked).await;
            self.feed.publish(MarketEvent::Gap);
            self.metrics.chain_subscribed.set(0);
            if has_worked {
                failures = 0;
                reported.clear();
            }
            if reported.is_new(&error) {
                tracing::warn!(%error, "no events come from the RPC in `node`, so the chain is polled");
            }
            sleep(RECONNECT.pause(failures)).await;
            failures = failures.saturating_add(1);
        }
    }
}
