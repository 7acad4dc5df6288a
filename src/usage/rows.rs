//! Turns a block back into readings, for `leasehold tune history`.

use super::reading::{Reading, from_parts};
use crate::record::usage::{Series, parts_at};

/// The reading in `slot` of each of `all_series` that has one.
pub(crate) fn readings_at(all_series: &[Series], slot: usize) -> Vec<Reading> {
    let mut readings = Vec::new();
    for series in all_series {
        let amount = |bytes: &[u8], limit: i64| parts_at(bytes, slot).map(|parts| from_parts(parts, limit));
        let has_slot = |slots: &[u32]| slots.iter().any(|listed| *listed as usize == slot);
        let reading = Reading {
            name: series.name.clone(),
            node: series.node.clone(),
            cpu_limit: series.cpu_limit,
            memory_limit: series.memory_limit,
            cpu_used: amount(&series.cpu, series.cpu_limit),
            memory_used: amount(&series.memory, series.memory_limit),
            throttled: amount(&series.throttled, 1),
            was_oom_killed: has_slot(&series.oom_kills),
            was_evicted: has_slot(&series.evictions),
        };
        if reading.has_news() {
            readings.push(reading);
        }
    }
    readings
}
