//! What is really in use, from the metrics API, and the commit levels that it suggests.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::{identity::ObjectIdentity, lenient},
    lease::LeaseNamespace,
    resources::amounts::{Amounts, Resource, to_float},
};

/// How careful the suggested commit level of one resource is.
struct Caution {
    resource: Resource,
    /// The least ratio of requests to current use that a suggestion keeps.
    margin: f64,
    /// The highest level to suggest.
    max_level: f64,
}

/// The resources that levels are suggested for. CPU that runs short slows pods down. Memory that runs short kills them.
const CAUTIONS: [Caution; 2] = [
    Caution { resource: Resource::Cpu, margin: 2.0, max_level: 8.0 },
    Caution { resource: Resource::Memory, margin: 1.5, max_level: 2.0 },
];

/// The CPU and the memory that are really in use.
#[derive(Debug, Default)]
pub(crate) struct MeasuredUsage {
    /// Each node's use, by name.
    pub nodes: BTreeMap<String, Amounts>,
    /// Each lease's use, by namespace.
    pub leases: BTreeMap<LeaseNamespace, Amounts>,
}

/// A suggested commit level for one resource, with the amounts that it rests on.
#[derive(Debug, PartialEq)]
pub(crate) struct LevelSuggestion {
    pub resource: Resource,
    pub level: f64,
    pub leased: i64,
    pub used: i64,
}

/// A NodeMetrics of the metrics API.
#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeMetrics {
    #[serde(deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
    /// A resource list.
    usage: Value,
}

/// A PodMetrics of the metrics API.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PodMetrics {
    #[serde(deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
    #[serde(deserialize_with = "lenient::list")]
    containers: Vec<ContainerMetrics>,
}

/// One container of a [`PodMetrics`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerMetrics {
    /// A resource list.
    usage: Value,
}

impl MeasuredUsage {
    /// Reads lists of NodeMetrics and of PodMetrics. Pods that are no lease's are left out.
    pub fn read(nodes: &[Value], pods: &[Value]) -> Self {
        let mut measured = Self::default();
        for node in nodes {
            let NodeMetrics { metadata, usage } = lenient::read(node);
            if !metadata.name.is_empty() {
                measured.nodes.insert(metadata.name, Amounts::read(&usage));
            }
        }
        for pod in pods {
            let PodMetrics { metadata, containers } = lenient::read(pod);
            if let Some(namespace) = LeaseNamespace::parse(&metadata.namespace) {
                let used: Amounts = containers.iter().map(|container| Amounts::read(&container.usage)).sum();
                *measured.leases.entry(namespace).or_default() += used;
            }
        }
        measured
    }

    /// Suggests commit levels, in quarters. `limits_of` gives the limits of the pods in a lease's namespace. Leases
    /// that were not measured are left out.
    pub fn suggest(&self, limits_of: impl Fn(&LeaseNamespace) -> Amounts) -> Vec<LevelSuggestion> {
        let all_leased: Amounts = self.leases.keys().map(limits_of).sum();
        let all_used: Amounts = self.leases.values().copied().sum();
        let mut suggestions = Vec::new();
        for Caution { resource, margin, max_level } in CAUTIONS {
            let leased = all_leased.get(resource);
            let used = all_used.get(resource);
            if leased > 0 {
                let quarters = (4.0 * to_float(leased) / (to_float(used.max(1)) * margin)).floor();
                suggestions.push(LevelSuggestion {
                    resource,
                    level: (quarters / 4.0).clamp(1.0, max_level),
                    leased,
                    used,
                });
            }
        }
        suggestions
    }
}
