//! Sums up the samples of one interval as readings.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{reading::Reading, sample::Sample};
use crate::{
    lease::LeaseNamespace,
    observed::{
        lease::{Leases, Observed},
        pod::Pod,
    },
    resources::amounts::{Amounts, Resource, to_float},
};

/// A reading that samples are still being added to.
#[derive(Default)]
struct Tally {
    reading: Reading,
    cpu_sum: f64,
    samples: u32,
}

impl Tally {
    /// Gives it these `limits`. What was sampled at another size is dropped, since use is kept as a share of one size.
    fn resize(&mut self, name: &str, limits: Amounts) {
        let cpu_limit = limits.get(Resource::Cpu);
        let memory_limit = limits.get(Resource::Memory);
        if self.reading.cpu_limit != cpu_limit || self.reading.memory_limit != memory_limit {
            let reading = Reading { name: name.into(), cpu_limit, memory_limit, ..Reading::default() };
            *self = Self { reading, ..Self::default() };
        }
    }

    /// CPU is averaged, as a short peak only slows a pod down. Memory is taken at its highest, as a short peak kills.
    fn add(&mut self, used: Amounts) {
        self.samples += 1;
        self.cpu_sum += to_float(used.get(Resource::Cpu));
        self.reading.cpu_used = Some(self.cpu_sum / f64::from(self.samples));
        let memory = to_float(used.get(Resource::Memory));
        self.reading.memory_used = Some(self.reading.memory_used.map_or(memory, |highest| highest.max(memory)));
    }
}

/// The samples of the current interval.
pub(crate) struct Recorder {
    workloads: BTreeMap<String, Tally>,
    nodes: BTreeMap<String, Tally>,
    /// The time of each workload's latest kill or eviction that has been recorded.
    recorded_harm: BTreeMap<String, Timestamp>,
    /// When recording began. What happened earlier was another leader's to record.
    since: Timestamp,
}

impl Recorder {
    pub fn new(since: Timestamp) -> Self {
        Self { workloads: BTreeMap::new(), nodes: BTreeMap::new(), recorded_harm: BTreeMap::new(), since }
    }

    /// Adds `sample`, and the kills and evictions that the pods of `leases` show. `capacities` has each node's size.
    pub fn add(&mut self, sample: &Sample, leases: &Leases, capacities: &BTreeMap<String, Amounts>) {
        for (name, used) in &sample.nodes {
            let Some(capacity) = capacities.get(name) else { continue };
            let tally = self.nodes.entry(name.clone()).or_default();
            tally.resize(name, *capacity);
            tally.add(*used);
        }
        let mut recorded_harm = BTreeMap::new();
        for (namespace, observed) in leases {
            for (name, pod) in workloads_of(namespace, observed) {
                let tally = self.workloads.entry(name.clone()).or_default();
                tally.resize(&name, pod.usage.limits);
                if let Some(node) = &pod.usage.node {
                    tally.reading.node.clone_from(node);
                }
                if let Some(used) = sample.used_by(namespace, pod) {
                    tally.add(used);
                }
                let oom_killed_at = pod.oom_killed_at();
                let evicted_at = pod.memory_eviction.as_ref().map(|eviction| eviction.at);
                let recorded_until = self.recorded_harm.get(&name).copied().unwrap_or(self.since);
                tally.reading.was_oom_killed |= oom_killed_at > Some(recorded_until);
                tally.reading.was_evicted |= evicted_at > Some(recorded_until);
                if let Some(latest) = oom_killed_at.max(evicted_at) {
                    let until = recorded_harm.entry(name).or_insert(recorded_until);
                    *until = latest.max(*until);
                }
            }
        }
        self.recorded_harm = recorded_harm;
    }

    /// Ends the interval, and gives what was measured in it.
    pub fn finish(&mut self) -> IntervalReadings {
        let take = |tallies: &mut BTreeMap<String, Tally>| {
            let readings = std::mem::take(tallies).into_values().map(|tally| tally.reading);
            readings.filter(Reading::has_news).collect()
        };
        IntervalReadings { workloads: take(&mut self.workloads), nodes: take(&mut self.nodes) }
    }
}

/// All that was measured in one interval.
#[derive(Debug, Default)]
pub(crate) struct IntervalReadings {
    pub workloads: Vec<Reading>,
    pub nodes: Vec<Reading>,
}

/// The pods of a lease's services, each with the name of its workload: `NAMESPACE/SERVICE/RANK`.
///
/// A pod's own name would do worse, since every replacement would start a series. A running pod with no rank of its
/// own takes the lowest that is free. An evicted one comes first, under the rank that it had.
fn workloads_of<'a>(namespace: &LeaseNamespace, observed: &'a Observed) -> Vec<(String, &'a Pod)> {
    let mut named = Vec::new();
    let all = observed.pods.values().map(|pod| &**pod);
    for pod in all.clone().chain(observed.last_evicted.as_deref()).filter(|pod| pod.memory_eviction.is_some()) {
        if let Some(service) = &pod.service {
            named.push((format!("{namespace}/{service}/{}", pod.rank.unwrap_or(0)), pod));
        }
    }
    let mut running: Vec<&Pod> = all.filter(|pod| pod.is_live() && pod.memory_eviction.is_none()).collect();
    running.sort_by_key(|pod| (pod.rank.is_none(), pod.created));
    let mut taken = BTreeSet::new();
    for pod in running {
        let Some(service) = &pod.service else { continue };
        if let Some(rank) = pod.rank.into_iter().chain(0..u32::MAX).find(|rank| taken.insert((service, *rank))) {
            named.push((format!("{namespace}/{service}/{rank}"), pod));
        }
    }
    named
}
