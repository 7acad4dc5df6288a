//! What is really in use, from the metrics API, and the levels that it suggests.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::json::{at, items_at, text_at},
    lease::looks_like_namespace,
    resources::amounts::{Amounts, Resource, real},
};

/// For each resource: the margin over today's use that requests should keep, and the highest level to suggest.
/// CPU that runs short slows pods down. Memory that runs short kills them.
const CAUTION: [(Resource, f64, f64); 2] = [(Resource::Cpu, 2.0, 8.0), (Resource::Memory, 1.5, 2.0)];

#[derive(Debug, Default)]
pub(crate) struct MeasuredUsage {
    pub nodes: BTreeMap<String, Amounts>,
    /// By namespace.
    pub leases: BTreeMap<String, Amounts>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Suggestion {
    pub resource: Resource,
    pub level: f64,
    pub leased: i64,
    pub used: i64,
}

impl MeasuredUsage {
    /// From NodeMetrics and PodMetrics.
    pub fn read(nodes: &[Value], pods: &[Value]) -> Self {
        let used = |object: &Value| Amounts::read(at(object, &["usage"]));
        let nodes = nodes.iter().filter_map(|node| Some((text_at(node, &["metadata", "name"])?.into(), used(node))));
        let mut usage = Self { nodes: nodes.collect(), ..Self::default() };
        for pod in pods {
            if let Some(namespace) = text_at(pod, &["metadata", "namespace"]).filter(|name| looks_like_namespace(name))
            {
                *usage.leases.entry(namespace.into()).or_default() +=
                    items_at(pod, &["containers"]).iter().map(used).sum();
            }
        }
        usage
    }

    /// `leased` gives the limits of a lease's pods. Leases that were not measured are left out.
    pub fn suggest(&self, leased: impl Fn(&str) -> Amounts) -> Vec<Suggestion> {
        let sold: Amounts = self.leases.keys().map(|namespace| leased(namespace)).sum();
        let used: Amounts = self.leases.values().copied().sum();
        let suggest = |(resource, margin, highest): (Resource, f64, f64)| {
            let (leased, used) = (sold.get(resource), used.get(resource));
            let quarters = (4.0 * real(leased) / (real(used.max(1)) * margin)).floor();
            (leased > 0).then(|| Suggestion { resource, level: (quarters / 4.0).clamp(1.0, highest), leased, used })
        };
        CAUTION.into_iter().filter_map(suggest).collect()
    }
}
