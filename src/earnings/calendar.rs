//! Which day each height belongs to, between two points of the chain.
//!
//! Blocks are taken to be evenly spaced between the two. The books are written just after each midnight, so the day's
//! last block is off by less than one.

use jiff::{Timestamp, civil::Date, tz::Offset};

use crate::record::earnings::ChainPoint;

/// The days from one point of the chain to a later one.
pub(super) struct Calendar {
    from: ChainPoint,
    to: ChainPoint,
    /// Each day that has ended, with its last height.
    ended: Vec<(Date, u64)>,
    /// The day of all later heights.
    today: Date,
}

impl Calendar {
    /// Makes a calendar that has no day before `first_day`, which gets all earlier heights.
    pub fn new(from: ChainPoint, to: ChainPoint, first_day: Date, offset: Offset) -> Self {
        let to = ChainPoint { height: to.height.max(from.height), time: to.time.max(from.time) };
        let mut calendar = Self { from, to, ended: Vec::new(), today: first_day };
        while let Ok(next) = calendar.today.tomorrow()
            && let Ok(midnight) = offset.to_timestamp(next.into())
            && midnight <= to.time
        {
            calendar.ended.push((calendar.today, calendar.height_at(midnight)));
            calendar.today = next;
        }
        calendar
    }

    fn height_at(&self, time: Timestamp) -> u64 {
        let elapsed = time.max(self.from.time).duration_since(self.from.time).as_millis();
        let blocks = i128::from(self.to.height - self.from.height) * elapsed;
        let passed = blocks.checked_div(self.to.time.duration_since(self.from.time).as_millis()).unwrap_or(0);
        self.from.height.saturating_add(passed.try_into().unwrap_or(0))
    }

    /// The point at `height`, or the nearer end of the calendar if it lies outside.
    pub fn point_at(&self, height: u64) -> ChainPoint {
        let height = height.clamp(self.from.height, self.to.height);
        let all = self.to.time.duration_since(self.from.time).as_millis();
        let elapsed =
            (all * i128::from(height - self.from.height)).checked_div((self.to.height - self.from.height).into());
        let millisecond = i64::try_from(i128::from(self.from.time.as_millisecond()) + elapsed.unwrap_or(0)).ok();
        let time = millisecond.and_then(|millisecond| Timestamp::from_millisecond(millisecond).ok());
        ChainPoint { height, time: time.unwrap_or(self.from.time) }
    }

    pub fn day_of(&self, height: u64) -> Date {
        self.ended.iter().find(|(_, last)| height <= *last).map_or(self.today, |(day, _)| *day)
    }

    /// How many of the blocks after `after`, up to and including `through`, each day has.
    pub fn blocks_by_day(&self, after: u64, through: u64) -> Vec<(Date, u64)> {
        let mut counted_through = after;
        let mut days = Vec::new();
        for (day, last) in self.ended.iter().copied().chain([(self.today, u64::MAX)]) {
            let end = last.min(through);
            if end > counted_through {
                days.push((day, end - counted_through));
                counted_through = end;
            }
        }
        days
    }
}
