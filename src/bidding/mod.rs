//! Whether to bid and at what price, when to withdraw or close, and what may be spent. `market` asks and acts.

pub(crate) mod budget;
pub(crate) mod duties;
pub(crate) mod facts;
pub(crate) mod message;
pub(crate) mod price;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod rules;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

/// Whether `period` has passed. A period of zero never does.
pub(crate) fn has_passed(since: Timestamp, period: Duration, now: Timestamp) -> bool {
    !period.is_zero() && since.checked_add(period).is_ok_and(|end| end <= now)
}
