//! The queries that get a block of history from Prometheus, and how their replies make that block.
//!
//! Use comes from the kubelet's cAdvisor metrics. Limits, OOM kills and evictions come from kube-state-metrics, or from
//! cAdvisor where that is not scraped. A pod has a series for each container and one for itself, and some setups drop
//! either kind, so the queries take the largest.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{
    reading::{BlockBuilder, Reading},
    schedule::Schedule,
};
use crate::{
    record::usage::{SLOTS_PER_BLOCK, UsageBlock},
    resources::amounts::{bounded, round_down},
};

/// Selects the series of leases' pods, by the form of their namespace. The Go provider's have the same.
const LEASES: &str = r#"namespace=~"[0-9a-v]{45}",pod!="""#;
/// Selects the series of a whole node.
const NODES: &str = r#"id="/""#;
/// The shortest window of a rate, in seconds. It must hold two scrapes.
const MIN_WINDOW_SECONDS: u32 = 120;

/// One figure that Prometheus is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Figure {
    CpuUsed,
    MemoryUsed,
    CpuLimit,
    MemoryLimit,
    Throttled,
    OomKilled,
    Evicted,
}

impl Figure {
    /// All figures. If the first has no series, the others need not be asked for.
    pub const ALL: [Self; 7] = [
        Self::CpuUsed,
        Self::MemoryUsed,
        Self::CpuLimit,
        Self::MemoryLimit,
        Self::Throttled,
        Self::OomKilled,
        Self::Evicted,
    ];

    /// The query whose value at the end of an interval is this figure for that interval.
    pub fn query(self, schedule: Schedule) -> String {
        let interval = format!("{}s", schedule.interval_seconds);
        let window = format!("{}s", schedule.interval_seconds.max(MIN_WINDOW_SECONDS));
        let each = |series: &str| format!("max by (namespace, pod, node, instance) ({series})");
        let each_pod = |series: &str| format!("max by (namespace, pod) ({series})");
        let of_pods_and_nodes =
            |series: &dyn Fn(&str) -> String| format!("{} or {}", each(&series(LEASES)), each(&series(NODES)));
        let latest = |metric: &str, labels: &str| format!("last_over_time({metric}{{{labels}}}[{window}])");
        let limit = |resource: &str, from_cadvisor: &str, machine: &str| {
            let declared = latest("kube_pod_container_resource_limits", &format!(r#"{LEASES},resource="{resource}""#));
            format!("{} or {} or {}", each_pod(&declared), each_pod(from_cadvisor), each(&latest(machine, "")))
        };
        match self {
            Self::CpuUsed => {
                let cores =
                    of_pods_and_nodes(&|of| format!("rate(container_cpu_usage_seconds_total{{{of}}}[{window}])"));
                format!("round(1000 * ({cores}))")
            }
            Self::MemoryUsed => {
                of_pods_and_nodes(&|of| format!("max_over_time(container_memory_working_set_bytes{{{of}}}[{window}])"))
            }
            Self::CpuLimit => {
                let [quota, period] =
                    ["container_spec_cpu_quota", "container_spec_cpu_period"].map(|metric| latest(metric, LEASES));
                format!("round(1000 * ({}))", limit("cpu", &format!("{quota} / {period}"), "machine_cpu_cores"))
            }
            Self::MemoryLimit => {
                limit("memory", &latest("container_spec_memory_limit_bytes", LEASES), "machine_memory_bytes")
            }
            Self::Throttled => {
                let periods = |kind: &str| format!("rate(container_cpu_cfs_{kind}_total{{{LEASES}}}[{window}])");
                let share = format!("{} / ({} > 0)", periods("throttled_periods"), periods("periods"));
                format!("round({}, 0.001)", each_pod(&share))
            }
            Self::OomKilled => {
                let grew =
                    |metric: &str| each_pod(&format!("{metric}{{{LEASES}}} > {metric}{{{LEASES}}} offset {interval}"));
                let reason =
                    format!(r#"kube_pod_container_status_last_terminated_reason{{{LEASES},reason="OOMKilled"}} == 1"#);
                let restarted = grew("kube_pod_container_status_restarts_total");
                format!("({restarted} and {}) or {}", each_pod(&reason), grew("container_oom_events_total"))
            }
            Self::Evicted => {
                let evicted = format!(r#"kube_pod_status_reason{{{LEASES},reason="Evicted"}}"#);
                each_pod(&format!("({evicted} == 1) unless ({evicted} offset {interval} == 1)"))
            }
        }
    }
}

/// Prometheus's reply to a range query.
#[derive(Deserialize)]
pub(crate) struct RangeReply {
    /// Why the query failed, if it did.
    pub error: Option<String>,
    #[serde(default)]
    data: RangeData,
}

#[derive(Default, Deserialize)]
struct RangeData {
    result: Vec<RangeSeries>,
}

#[derive(Deserialize)]
struct RangeSeries {
    metric: SeriesLabels,
    /// Each is a time in Unix seconds, and a number as text.
    values: Vec<(f64, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SeriesLabels {
    namespace: String,
    pod: String,
    node: String,
    /// What names the node where there is no `node` label.
    instance: String,
}

impl RangeReply {
    pub fn is_empty(&self) -> bool {
        self.data.result.is_empty()
    }
}

/// The figures of one workload or node.
struct SeriesFigures {
    /// The node that it was on in each slot. A StatefulSet's pod keeps its name when it moves.
    nodes: Vec<Option<Arc<str>>>,
    /// For each slot, each figure's value. One that is not known is NaN.
    slots: Vec<[f64; Figure::ALL.len()]>,
}

impl SeriesFigures {
    fn reading(&self, name: &str, slot: usize) -> Option<Reading> {
        let values = self.slots.get(slot)?;
        let value = |figure: Figure| values.get(figure as usize).copied().filter(|value| value.is_finite());
        let reading = Reading {
            name: name.into(),
            node: self.nodes.get(slot)?.as_deref().unwrap_or_default().into(),
            cpu_limit: bounded(round_down(value(Figure::CpuLimit)?)),
            memory_limit: bounded(round_down(value(Figure::MemoryLimit)?)),
            cpu_used: value(Figure::CpuUsed),
            memory_used: value(Figure::MemoryUsed),
            throttled: value(Figure::Throttled),
            was_oom_killed: value(Figure::OomKilled).is_some(),
            was_evicted: value(Figure::Evicted).is_some(),
        };
        reading.has_news().then_some(reading)
    }
}

/// The replies for one block, as they come in.
pub(crate) struct BlockReplies {
    start: i64,
    schedule: Schedule,
    workloads: BTreeMap<String, SeriesFigures>,
    nodes: BTreeMap<String, SeriesFigures>,
}

impl BlockReplies {
    pub fn new(schedule: Schedule, block: i64) -> Self {
        Self { start: schedule.start_of(block), schedule, workloads: BTreeMap::new(), nodes: BTreeMap::new() }
    }

    pub fn add(&mut self, figure: Figure, reply: RangeReply) {
        for RangeSeries { metric, values } in reply.data.result {
            let SeriesLabels { namespace, pod, node, instance } = metric;
            let node: Arc<str> = if node.is_empty() { instance } else { node }.into();
            let empty =
                || SeriesFigures { nodes: vec![None; SLOTS_PER_BLOCK], slots: vec![[f64::NAN; _]; SLOTS_PER_BLOCK] };
            let figures = if pod.is_empty() {
                self.nodes.entry(node.to_string()).or_insert_with(empty)
            } else {
                self.workloads.entry(format!("{namespace}/{pod}")).or_insert_with(empty)
            };
            for (time, value) in values {
                // A value is that of the interval that ends at its time.
                let intervals = round_down(time).saturating_sub(self.start) / i64::from(self.schedule.interval_seconds);
                let Ok(slot) = usize::try_from(intervals - 1) else { continue };
                if let Some(place) = figures.slots.get_mut(slot).and_then(|values| values.get_mut(figure as usize)) {
                    *place = value.parse().unwrap_or(f64::NAN);
                }
                if let Some(place) = figures.nodes.get_mut(slot)
                    && !pod.is_empty()
                    && !node.is_empty()
                {
                    *place = Some(node.clone());
                }
            }
        }
    }

    pub fn into_block(self) -> UsageBlock {
        let mut builder = BlockBuilder::new(self.start, self.schedule.interval_seconds);
        for slot in 0..SLOTS_PER_BLOCK {
            let readings = |all: &BTreeMap<String, SeriesFigures>| -> Vec<Reading> {
                all.iter().filter_map(|(name, figures)| figures.reading(name, slot)).collect()
            };
            builder.add_interval(slot, &readings(&self.workloads), &readings(&self.nodes));
        }
        builder.block()
    }
}
