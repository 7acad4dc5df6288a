//! Leaves a node alone after it has said that it gets too many requests.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::error::NodeError;
use crate::net::backoff::Backoff;

/// The pause after a 429 or a 503 that has no `Retry-After`, or a shorter one.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(30) };
/// The longest `Retry-After` that is obeyed. Tenants' manifests wait for the node too.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

/// Whether one node may be sent requests.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Pauses>);

#[derive(Default)]
struct Pauses {
    /// What the node last refused with, and when that pause ends.
    latest: Option<(NodeError, Instant)>,
    /// How many pauses have followed each other.
    count: u32,
}

impl Throttle {
    fn pauses(&self) -> MutexGuard<'_, Pauses> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails with the node's own refusal while it is left alone.
    pub fn check(&self) -> Result<(), NodeError> {
        match &self.pauses().latest {
            Some((refusal, until)) if Instant::now() < *until => Err(refusal.clone()),
            _ => Ok(()),
        }
    }

    /// Sends `request` unless the node is left alone, and starts a pause if the answer asks for one.
    pub async fn send<T>(&self, request: impl Future<Output = Result<T, NodeError>>) -> Result<T, NodeError> {
        self.check()?;
        let outcome = request.await;
        if let Err(refusal @ NodeError::Overloaded { retry_after, .. }) = &outcome {
            self.pause(refusal, retry_after.unwrap_or_default());
        }
        outcome
    }

    fn pause(&self, refusal: &NodeError, retry_after: Duration) {
        let now = Instant::now();
        let mut pauses = self.pauses();
        match &pauses.latest {
            // Requests that were in flight together count once.
            Some((_, until)) if now < *until => return,
            // A limiter lets a few requests through after each pause, so one success does not end the series.
            Some((_, until)) if now < *until + BACKOFF.max => pauses.count += 1,
            _ => pauses.count = 0,
        }
        let pause = BACKOFF.pause(pauses.count).max(retry_after.min(MAX_RETRY_AFTER));
        pauses.latest = Some((refusal.clone(), now + pause));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use http::StatusCode;
    use tokio::time::sleep;

    use super::*;

    /// How many requests reach a node that always answers 429, of ten a second for ten minutes.
    async fn requests_sent(retry_after: Option<Duration>) -> u32 {
        let throttle = Throttle::default();
        let sent = Cell::new(0);
        for _ in 0..6000 {
            let request = async {
                sent.set(sent.get() + 1);
                Err::<(), _>(NodeError::Overloaded { status: StatusCode::TOO_MANY_REQUESTS, retry_after })
            };
            assert!(throttle.send(request).await.unwrap_err().to_string().contains("429"));
            sleep(Duration::from_millis(100)).await;
        }
        sent.get()
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_refuses_gets_ever_fewer_requests() {
        assert!((20..=45).contains(&requests_sent(None).await));
        assert_eq!(requests_sent(Some(Duration::from_mins(2))).await, 5);
        assert_eq!(requests_sent(Some(Duration::MAX)).await, 2);
    }
}
