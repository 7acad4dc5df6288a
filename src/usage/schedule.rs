//! How time is divided into intervals and blocks, and which blocks the history has.

use std::{ops::RangeInclusive, time::Duration};

use jiff::Timestamp;

use crate::{
    record::usage::{SLOTS_PER_BLOCK, UsageBlock},
    resources::amounts::bounded,
};

/// How long history counts.
pub(crate) const RETENTION: Duration = Duration::from_hours(14 * 24);
/// How many blocks are kept: two weeks of them at the default interval, and the one that is being filled.
const KEPT_BLOCKS: i64 = 57;
/// How many times in each interval the metrics API is asked.
pub(crate) const SAMPLES_PER_INTERVAL: u32 = 5;

/// A division of time. Intervals and blocks are both numbered from 0 at the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub interval_seconds: u32,
}

impl Schedule {
    pub fn every(interval: Duration) -> Self {
        Self { interval_seconds: interval.as_secs().try_into().unwrap_or(u32::MAX).max(1) }
    }

    /// The number of the interval that `time` is in.
    pub fn interval_at(self, time: Timestamp) -> i64 {
        time.as_second().div_euclid(self.interval_seconds.into())
    }

    /// The number of the block that has an interval.
    pub fn block_of(interval: i64) -> i64 {
        interval.div_euclid(bounded(SLOTS_PER_BLOCK))
    }

    /// The slot that an interval has in its block.
    pub fn slot_of(interval: i64) -> usize {
        interval.rem_euclid(bounded(SLOTS_PER_BLOCK)).try_into().unwrap_or(0)
    }

    /// When a block begins, in Unix seconds.
    pub fn start_of(self, block: i64) -> i64 {
        block.saturating_mul(bounded(SLOTS_PER_BLOCK)).saturating_mul(self.interval_seconds.into())
    }

    /// The numbers of the blocks that are kept at `now`.
    pub fn kept_blocks(self, now: Timestamp) -> RangeInclusive<i64> {
        let current = Self::block_of(self.interval_at(now));
        current - KEPT_BLOCKS + 1..=current
    }

    /// The place in which a block is stored. It is that of a block that has just gone out of the history, so nothing
    /// is ever deleted.
    pub fn place_of(block: i64) -> i64 {
        block.rem_euclid(KEPT_BLOCKS)
    }
}

/// When a slot of `block` begins, in Unix seconds.
pub(crate) fn slot_start(block: &UsageBlock, slot: usize) -> i64 {
    block.start.saturating_add(bounded(slot) * i64::from(block.interval_seconds))
}
