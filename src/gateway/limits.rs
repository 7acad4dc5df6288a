//! Counts a caller's requests, look-ups on chain and open streams against their limits.

use std::time::{Duration, Instant};

use super::{
    error::{CallerLimit, GatewayError},
    state::{Gateway, GatewayUsage},
};
use crate::net::limits::{CallerUsage, Slot};

/// The rate limit is divided by this to give the limit of look-ups on chain.
const REQUESTS_PER_LOOK_UP: usize = 4;
/// The most streams that all tenants together may have open, and likewise all callers without credentials.
const MAX_POOL_STREAMS: usize = 4096;
/// How long a refusal for going over a limit is delayed, so that a flood slows itself down.
const PENALTY: Duration = Duration::from_millis(500);

/// The slots that a stream takes among the open streams. Dropping it gives them back.
pub(super) struct StreamSlots(#[expect(dead_code, reason = "they are held, not read")] Vec<Slot>);

/// Waits out the penalty for exceeding `limit`, and returns the error to answer with.
pub(super) async fn penalize(limit: CallerLimit) -> GatewayError {
    tokio::time::sleep(PENALTY).await;
    GatewayError::OverLimit(limit)
}

impl Gateway {
    /// Counts a request. One that is over the rate limit is refused as exceeding `limit`, after the penalty.
    pub(super) async fn admit_request(&self, usage: &GatewayUsage, limit: CallerLimit) -> Result<(), GatewayError> {
        if usage.calls.admit_request(self.settings.rate_limit, 0, Instant::now()) {
            Ok(())
        } else {
            Err(penalize(limit).await)
        }
    }

    /// Counts a look-up on chain. It waits out no penalty, as a look-up locks its cache entry against other callers.
    pub(super) fn admit_look_up(&self, usage: &GatewayUsage) -> Result<(), GatewayError> {
        let rate = self.settings.rate_limit.div_ceil(REQUESTS_PER_LOOK_UP);
        if usage.look_ups.admit_request(rate, 0, Instant::now()) {
            Ok(())
        } else {
            Err(GatewayError::OverLimit(CallerLimit::LookUps))
        }
    }

    /// Takes slots for `count` streams, and at least for one, both from the caller's limit and from a shared pool.
    pub(super) fn take_stream_slots(
        &self,
        usage: &GatewayUsage,
        pool: &CallerUsage,
        count: usize,
    ) -> Result<StreamSlots, GatewayError> {
        let over_limit = || GatewayError::OverLimit(CallerLimit::Streams);
        let mut slots = Vec::new();
        for _ in 0..count.max(1) {
            slots.push(usage.calls.admit_waiter(self.settings.max_streams, 0).ok_or_else(over_limit)?);
            slots.push(pool.admit_waiter(MAX_POOL_STREAMS, 0).ok_or_else(over_limit)?);
        }
        Ok(StreamSlots(slots))
    }
}
