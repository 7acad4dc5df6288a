//! What a workload or a node did in one interval, and how that goes into a block.

use std::collections::HashMap;

use super::resource::Measured;
use crate::{
    record::{
        format::FORMAT,
        usage::{PARTS_PER_LIMIT, Series, UsageBlock, raise_parts},
    },
    resources::amounts::{nearest, to_float},
};

/// The most workloads that a stored block has, which keeps it within a Secret's 1 MiB.
pub(crate) const MAX_STORED_WORKLOADS: usize = 3500;
/// The most of them that are one lease's, so that a tenant whose pods come and go crowds out no other.
pub(crate) const MAX_STORED_PER_LEASE: usize = 500;
/// The most nodes that a stored block has, which also keeps it within that size.
const MAX_STORED_NODES: usize = 500;

/// What one workload or one node did in one interval. CPU is in millicores, and memory in bytes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Reading {
    pub name: String,
    /// The node that a workload ran on; empty if that is not known.
    pub node: String,
    pub cpu_limit: i64,
    pub memory_limit: i64,
    pub cpu_used: Option<f64>,
    pub memory_used: Option<f64>,
    /// The share of its CPU periods that were throttled.
    pub throttled: Option<f64>,
    pub was_oom_killed: bool,
    /// Whether it was evicted because its node was short of memory.
    pub was_evicted: bool,
}

impl Reading {
    /// Whether anything was measured, or anything happened.
    pub fn has_news(&self) -> bool {
        self.cpu_used.is_some() || self.memory_used.is_some() || self.was_oom_killed || self.was_evicted
    }

    fn used(&self, resource: Measured) -> Option<f64> {
        resource.pick(self.cpu_used, self.memory_used)
    }
}

/// The part of a workload's name that names its lease, which is all before the first slash.
pub(super) fn lease_of(workload: &str) -> &str {
    workload.split_once('/').map_or(workload, |(lease, _)| lease)
}

/// The parts of `limit` that `used` is nearest to. Use is never taken to be over the limit.
pub(super) fn to_parts(used: f64, limit: f64) -> u8 {
    let parts = nearest(used / limit * f64::from(PARTS_PER_LIMIT));
    parts.clamp(0, PARTS_PER_LIMIT.into()).try_into().unwrap_or(PARTS_PER_LIMIT)
}

/// The amount that some `parts` of `limit` are.
pub(super) fn from_parts(parts: u8, limit: i64) -> f64 {
    f64::from(parts) * to_float(limit) / f64::from(PARTS_PER_LIMIT)
}

/// A list of series that finds each by its name and its size.
#[derive(Default)]
struct SeriesList {
    all: Vec<Series>,
    positions: HashMap<(String, i64, i64), usize>,
    /// How many series each lease has.
    counts: HashMap<String, usize>,
}

impl SeriesList {
    fn of(all: Vec<Series>) -> Self {
        let mut list = Self::default();
        for series in all {
            list.push(series);
        }
        list
    }

    fn push(&mut self, series: Series) {
        self.positions.insert((series.name.clone(), series.cpu_limit, series.memory_limit), self.all.len());
        *self.counts.entry(lease_of(&series.name).into()).or_default() += 1;
        self.all.push(series);
    }

    /// Puts `reading` in `slot` of its series, and gives that. A new series is left out if there are `max_series`,
    /// where that is given, or if its lease then has its most.
    fn add(&mut self, slot: usize, reading: &Reading, max_series: Option<usize>) -> Option<&mut Series> {
        let Reading { name, cpu_limit, memory_limit, .. } = reading;
        if *cpu_limit <= 0 || *memory_limit <= 0 {
            return None;
        }
        let key = (name.clone(), *cpu_limit, *memory_limit);
        if !self.positions.contains_key(&key) {
            let of_lease = self.counts.get(lease_of(name)).copied().unwrap_or(0);
            if max_series.is_some_and(|max| self.all.len() >= max || of_lease >= MAX_STORED_PER_LEASE) {
                return None;
            }
            let empty = Series::default();
            self.push(Series { name: name.clone(), cpu_limit: *cpu_limit, memory_limit: *memory_limit, ..empty });
        }
        let series = self.all.get_mut(*self.positions.get(&key)?)?;
        if !reading.node.is_empty() {
            series.node.clone_from(&reading.node);
        }
        let shares = [
            (&mut series.cpu, reading.cpu_used, to_float(*cpu_limit)),
            (&mut series.memory, reading.memory_used, to_float(*memory_limit)),
            (&mut series.throttled, reading.throttled, 1.0),
        ];
        for (bytes, used, limit) in shares {
            if let Some(used) = used {
                raise_parts(bytes, slot, to_parts(used, limit));
            }
        }
        let number = u32::try_from(slot).ok()?;
        for (slots, has_happened) in
            [(&mut series.oom_kills, reading.was_oom_killed), (&mut series.evictions, reading.was_evicted)]
        {
            if has_happened && !slots.contains(&number) {
                slots.push(number);
            }
        }
        Some(series)
    }
}

/// A block that is being filled.
pub(crate) struct BlockBuilder {
    start: i64,
    interval_seconds: u32,
    workloads: SeriesList,
    nodes: SeriesList,
}

impl BlockBuilder {
    /// An empty block that begins at `start`, in Unix seconds.
    pub fn new(start: i64, interval_seconds: u32) -> Self {
        Self { start, interval_seconds, workloads: SeriesList::default(), nodes: SeriesList::default() }
    }

    /// Goes on with a block that was stored.
    pub fn resume(UsageBlock { start, interval_seconds, workloads, nodes, .. }: UsageBlock) -> Self {
        Self { start, interval_seconds, workloads: SeriesList::of(workloads), nodes: SeriesList::of(nodes) }
    }

    /// Adds all that was measured in the interval of `slot`, up to what a stored block can have.
    pub fn add_interval(&mut self, slot: usize, workloads: &[Reading], nodes: &[Reading]) {
        let mut used_on_node: HashMap<&str, [f64; 2]> = HashMap::new();
        for workload in workloads {
            self.workloads.add(slot, workload, Some(MAX_STORED_WORKLOADS));
            let sums = used_on_node.entry(&workload.node).or_default();
            for (sum, resource) in sums.iter_mut().zip(Measured::ALL) {
                *sum += workload.used(resource).unwrap_or(0.0);
            }
        }
        for node in nodes {
            let Some(series) = self.nodes.add(slot, node, Some(MAX_STORED_NODES)) else { continue };
            let by_workloads = used_on_node.get(node.name.as_str()).copied().unwrap_or_default();
            for (by_workloads, resource) in by_workloads.into_iter().zip(Measured::ALL) {
                let Some(used) = node.used(resource) else { continue };
                let parts = to_parts(used - by_workloads, to_float(resource.limit(series)));
                raise_parts(resource.pick(&mut series.others_cpu, &mut series.others_memory), slot, parts);
            }
        }
    }

    /// Adds one workload's reading to a block that is not stored, and so has no limit.
    pub fn add_workload(&mut self, slot: usize, workload: &Reading) {
        self.workloads.add(slot, workload, None);
    }

    /// The block as it is so far.
    pub fn block(&self) -> UsageBlock {
        UsageBlock {
            format: FORMAT,
            start: self.start,
            interval_seconds: self.interval_seconds,
            workloads: self.workloads.all.clone(),
            nodes: self.nodes.all.clone(),
        }
    }
}
