//! Goes through a history once, a block at a time, and keeps what the advice needs of it.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    placements::{Placements, Slot},
    population::Population,
    reading::from_parts,
    resource::Measured,
    schedule::slot_start,
    timeline::Moment,
};
use crate::record::usage::{SLOTS_PER_BLOCK, Series, UsageBlock, parts_at};

const DAY_SECONDS: i64 = 24 * 3600;
/// One in this many of a node's intervals may have more use by others than is allowed for.
const OTHERS_OUTLIER_ODDS: u64 = 100;
/// How many of them may in any case, up to half. A new node is busy with its own images and drivers at first.
const MIN_OTHERS_OUTLIERS: u64 = 12;

/// How much a history has.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Coverage {
    /// When its first interval begins.
    pub start: Option<Timestamp>,
    /// When its last interval ends.
    pub end: Option<Timestamp>,
    /// The time between them in which some workload was measured.
    pub measured: Duration,
    /// The length of its latest intervals.
    pub interval_seconds: u32,
    pub workloads: usize,
    pub oom_kills: usize,
    pub evictions: usize,
    /// The mean share of workloads' CPU periods that were throttled, if that was measured.
    pub throttled: Option<f64>,
}

/// What a history says of one resource.
#[derive(Default)]
pub(crate) struct ResourceEvidence {
    pub(super) all: Population,
    pub(super) last_day: Population,
    pub moments: Vec<Moment>,
    pub(super) measured: Duration,
    /// For each node, how many intervals there were with each number of parts in use by what is no lease's.
    others: BTreeMap<String, BTreeMap<u8, u64>>,
}

/// All that the advice needs of a history.
#[derive(Default)]
pub(crate) struct Evidence {
    pub(super) coverage: Coverage,
    pub cpu: ResourceEvidence,
    pub memory: ResourceEvidence,
}

impl Evidence {
    /// Goes through `blocks`, which come the newest first.
    pub fn gather(blocks: impl Iterator<Item = impl Borrow<UsageBlock>>) -> Self {
        let mut evidence = Self::default();
        let mut names = HashSet::new();
        let mut throttled_sum = 0.0;
        let mut throttled_count = 0.0;
        for block in blocks {
            let block = block.borrow();
            let coverage = &mut evidence.coverage;
            coverage.extend_over(block);
            for series in &block.workloads {
                if !names.contains(&series.name) {
                    names.insert(series.name.clone());
                }
                coverage.oom_kills += series.oom_kills.len();
                coverage.evictions += series.evictions.len();
                for parts in (0..series.throttled.len()).filter_map(|slot| parts_at(&series.throttled, slot)) {
                    throttled_sum += from_parts(parts, 1);
                    throttled_count += 1.0;
                }
            }
            let last_day_starts = coverage.end.map_or(0, Timestamp::as_second) - DAY_SECONDS;
            evidence.cpu.add(Measured::Cpu, block, last_day_starts);
            evidence.memory.add(Measured::Memory, block, last_day_starts);
        }
        evidence.coverage.workloads = names.len();
        evidence.coverage.throttled = (throttled_count > 0.0).then(|| throttled_sum / throttled_count);
        evidence
    }
}

impl Coverage {
    /// Takes in the time of a block that is older than all before it.
    fn extend_over(&mut self, block: &UsageBlock) {
        let has_slot =
            |series: &Series, slot| Measured::ALL.iter().any(|each| parts_at(each.used(series), slot).is_some());
        for slot in (0..SLOTS_PER_BLOCK).rev() {
            if !block.workloads.iter().any(|series| has_slot(series, slot)) {
                continue;
            }
            if self.end.is_none() {
                self.end = Timestamp::from_second(slot_start(block, slot + 1)).ok();
                self.interval_seconds = block.interval_seconds;
            }
            self.start = Timestamp::from_second(slot_start(block, slot)).ok();
            self.measured += Duration::from_secs(block.interval_seconds.into());
        }
    }
}

impl ResourceEvidence {
    fn add(&mut self, resource: Measured, block: &UsageBlock, last_day_starts: i64) {
        let placements = Placements::of(block, resource);
        let mut counts: Vec<usize> = (0..SLOTS_PER_BLOCK).map(|slot| placements.count_at(slot)).collect();
        counts.retain(|count| *count > 0);
        counts.sort_unstable();
        let usual_count = counts.get(counts.len() / 2).copied().unwrap_or(0);

        for slot in 0..SLOTS_PER_BLOCK {
            let Slot { draws, leases, leased, used } = placements.at(slot);
            if draws.is_empty() {
                continue;
            }
            let time = slot_start(block, slot);
            self.moments.push(Moment { time, leased, used });
            self.measured += Duration::from_secs(block.interval_seconds.into());
            // A scrape that missed most workloads would make the few that it has stand for all tenants.
            if 2 * draws.len() < usual_count {
                continue;
            }
            self.all.add(&draws, leases, used / leased, block.interval_seconds.into());
            if time >= last_day_starts {
                self.last_day.add(&draws, leases, used / leased, block.interval_seconds.into());
            }
        }

        for node in &block.nodes {
            let counts = self.others.entry(node.name.clone()).or_default();
            for parts in (0..SLOTS_PER_BLOCK).filter_map(|slot| parts_at(resource.used_by_others(node), slot)) {
                *counts.entry(parts).or_default() += 1;
            }
        }
    }

    /// The share of a node that what is no lease's uses, in all but its busiest intervals.
    pub(super) fn share_of_others(&self, node: &str) -> f64 {
        let Some(counts) = self.others.get(node) else { return 0.0 };
        let intervals: u64 = counts.values().sum();
        let mut outliers = (intervals / OTHERS_OUTLIER_ODDS).max(MIN_OTHERS_OUTLIERS.min(intervals / 2));
        for (parts, count) in counts.iter().rev() {
            match outliers.checked_sub(*count) {
                Some(left) => outliers = left,
                None => return from_parts(*parts, 1),
            }
        }
        0.0
    }
}
