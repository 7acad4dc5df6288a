//! Counts a caller's requests, connections, look-ups on chain and open streams against their limits.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    connections::{Connection, MAX_CONNECTIONS},
    error::{CallerLimit, GatewayError},
    state::Gateway,
};
use crate::net::limits::{CallerUsage, Slot};

/// The rate limit is divided by this to give the limit of look-ups on chain.
const REQUESTS_PER_LOOK_UP: usize = 4;
/// The most streams that all tenants together may have open, and likewise all callers without credentials.
const MAX_POOL_STREAMS: usize = 4096;
/// How long a refusal for going over a limit is delayed, so that a flood slows itself down.
const PENALTY: Duration = Duration::from_millis(500);

/// The slots that a stream takes among the open streams. Dropping it gives them back.
pub(super) struct StreamSlots(Vec<Slot>);

/// Waits out the penalty for exceeding `limit`, and returns the error to answer with.
pub(super) async fn penalize(limit: CallerLimit) -> GatewayError {
    tokio::time::sleep(PENALTY).await;
    GatewayError::OverLimit(limit)
}

impl Gateway {
    /// Counts a request. One that is over the rate limit is refused as exceeding `limit`, after the penalty.
    pub(super) async fn admit_request(&self, usage: &CallerUsage, limit: CallerLimit) -> Result<(), GatewayError> {
        if usage.admit_request(self.settings.rate_limit, 0, Instant::now().into_std()) {
            Ok(())
        } else {
            Err(penalize(limit).await)
        }
    }

    /// Counts `connection` as a tenant's, unless that tenant has too many.
    pub(super) async fn admit_connection(
        &self,
        connection: &Connection,
        usage: &CallerUsage,
    ) -> Result<(), GatewayError> {
        let limit = if self.settings.rate_limit == 0 { 0 } else { MAX_CONNECTIONS };
        if connection.assign_to(usage, limit) { Ok(()) } else { Err(penalize(CallerLimit::Connections).await) }
    }

    /// Takes the slots for a stream of the provider's status, which needs no credentials.
    pub(super) fn take_status_stream_slots(&self, connection: &Connection) -> Result<StreamSlots, GatewayError> {
        let mut slots = self.take_stream_slots(connection.anonymous_calls(), &self.public_streams, 1)?;
        slots.0.extend(connection.note_status_stream());
        Ok(slots)
    }

    /// Counts a look-up on chain. It waits out no penalty, as a look-up locks its cache entry against other callers.
    pub(super) fn admit_look_up(&self, usage: &CallerUsage) -> Result<(), GatewayError> {
        let rate = self.settings.rate_limit.div_ceil(REQUESTS_PER_LOOK_UP);
        if usage.admit_request(rate, 0, Instant::now().into_std()) {
            Ok(())
        } else {
            Err(GatewayError::OverLimit(CallerLimit::LookUps))
        }
    }

    /// Takes slots for `count` streams, and at least for one, both from the caller's limit and from a shared pool.
    pub(super) fn take_stream_slots(
        &self,
        usage: &CallerUsage,
        pool: &CallerUsage,
        count: usize,
    ) -> Result<StreamSlots, GatewayError> {
        let over_limit = || GatewayError::OverLimit(CallerLimit::Streams);
        let mut slots = Vec::new();
        for _ in 0..count.max(1) {
            slots.push(usage.admit_waiter(self.settings.max_streams, 0).ok_or_else(over_limit)?);
            slots.push(pool.admit_waiter(MAX_POOL_STREAMS, 0).ok_or_else(over_limit)?);
        }
        Ok(StreamSlots(slots))
    }
}
