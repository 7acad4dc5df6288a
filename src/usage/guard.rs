//! Finds the nodes whose real use is near their size, whatever their pods request.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::{resource::Measured, sample::Sample, schedule::SAMPLES_PER_INTERVAL};
use crate::{
    capacity::{ledger::Ledger, ledger_object::BusyNodes},
    observed::node::Node,
    resources::amounts::{Amounts, bounded, to_float},
    settings::usage::UsageSettings,
};

const BUSY_CPU: &str = "near its CPU size in real use";
const BUSY_MEMORY: &str = "near its memory size in real use";

/// The share of its threshold that a busy node must fall below to be sold again, so that it does not come and go.
const RELEASE_SHARE: f64 = 0.95;
/// How full a node's memory is when an OOM kill on it may be the node's doing, and not that of the pod's own limit.
const SHORT_OF_MEMORY: f64 = 0.9;

/// What the guard remembers of one node.
#[derive(Default)]
struct NodeWatch {
    /// How full its CPU was in the latest samples, up to an interval's worth.
    cpu: VecDeque<f64>,
    is_cpu_busy: bool,
    is_memory_busy: bool,
    /// How many samples in a row have not had the node.
    missed: u32,
}

/// Follows how full each node is.
#[derive(Default)]
pub(crate) struct Guard {
    nodes: BTreeMap<String, NodeWatch>,
    /// When each node was last seen short of memory.
    pub short_of_memory_at: BTreeMap<String, Timestamp>,
}

impl Guard {
    /// Takes in a `sample`, which is empty if none could be had. `by_leases` is the leases' part of it, by node.
    pub fn observe(
        &mut self,
        sample: &Sample,
        by_leases: &BTreeMap<String, Amounts>,
        ledger: &Ledger,
        settings: &UsageSettings,
        now: Timestamp,
    ) {
        for watch in self.nodes.values_mut() {
            watch.missed += 1;
        }
        for node in ledger.nodes() {
            let Some(used) = sample.nodes.get(&node.name) else { continue };
            let by_leases = by_leases.get(&node.name).copied().unwrap_or_default();
            let [cpu, memory] = Measured::ALL.map(|resource| fullness(resource, node, ledger, *used, by_leases));
            let watch = self.nodes.entry(node.name.clone()).or_default();
            watch.missed = 0;
            watch.cpu.push_back(cpu);
            if watch.cpu.len() > SAMPLES_PER_INTERVAL as usize {
                watch.cpu.pop_front();
            }
            // Samples that are not there yet count as idle, so that one peak at the daemon's start closes no node.
            let mean_cpu = watch.cpu.iter().sum::<f64>() / f64::from(SAMPLES_PER_INTERVAL);
            watch.is_cpu_busy = is_busy(mean_cpu, settings.busy_cpu_percent, watch.is_cpu_busy);
            watch.is_memory_busy = is_busy(memory, settings.busy_memory_percent, watch.is_memory_busy);
            if memory >= SHORT_OF_MEMORY {
                self.short_of_memory_at.insert(node.name.clone(), now);
            }
        }
        // A metrics API that is down must not stop sales for good.
        self.nodes.retain(|_, watch| watch.missed < SAMPLES_PER_INTERVAL);
        self.short_of_memory_at.retain(|name, _| ledger.node(name).is_some());
    }

    pub fn busy_nodes(&self) -> BusyNodes {
        let mut busy = BusyNodes::new();
        for (name, watch) in &self.nodes {
            if watch.is_memory_busy {
                busy.insert(name.clone(), BUSY_MEMORY);
            } else if watch.is_cpu_busy {
                busy.insert(name.clone(), BUSY_CPU);
            }
        }
        busy
    }
}

/// How full a node is, from 0 to 1: the whole machine, or the part of it that is for leases, whichever is fuller.
fn fullness(measured: Measured, node: &Node, ledger: &Ledger, used: Amounts, by_leases: Amounts) -> f64 {
    let resource = measured.resource();
    let for_leases = node.allocatable - ledger.load_of(&node.name).others;
    let share = |part: Amounts, all: Amounts| to_float(part.get(resource)) / to_float(all.get(resource).max(1));
    share(used, node.capacity).max(share(by_leases, for_leases)).min(1.0)
}

fn is_busy(fullness: f64, threshold_percent: usize, was_busy: bool) -> bool {
    let threshold = to_float(bounded(threshold_percent)) / 100.0;
    threshold_percent > 0 && fullness >= if was_busy { threshold * RELEASE_SHARE } else { threshold }
}
