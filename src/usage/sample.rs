//! What is really in use at one moment, from the metrics API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::{identity::ObjectIdentity, lenient},
    lease::LeaseNamespace,
    observed::{lease::Leases, pod::Pod},
    resources::amounts::Amounts,
};

/// The CPU and the memory that are in use at one moment.
#[derive(Debug, Default)]
pub(crate) struct Sample {
    /// Each node's use, by name. It includes the node's own system.
    pub nodes: BTreeMap<String, Amounts>,
    /// The use of each lease's pods, by namespace and then by name.
    pub pods: BTreeMap<LeaseNamespace, BTreeMap<String, Amounts>>,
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

impl Sample {
    /// Adds a NodeMetrics.
    pub fn add_node(&mut self, metrics: &Value) {
        let NodeMetrics { metadata, usage } = lenient::read(metrics);
        if !metadata.name.is_empty() {
            self.nodes.insert(metadata.name, Amounts::read(&usage));
        }
    }

    /// Adds a PodMetrics, if its pod is a lease's.
    pub fn add_pod(&mut self, metrics: &Value) {
        let PodMetrics { metadata, containers } = lenient::read(metrics);
        if let Some(namespace) = LeaseNamespace::parse(&metadata.namespace)
            && !containers.is_empty()
        {
            let used = containers.iter().map(|container| Amounts::read(&container.usage)).sum();
            self.pods.entry(namespace).or_default().insert(metadata.name, used);
        }
    }

    /// What a pod of the lease in `namespace` uses, if it was measured.
    pub fn used_by(&self, namespace: &LeaseNamespace, pod: &Pod) -> Option<Amounts> {
        self.pods.get(namespace)?.get(&pod.name).copied()
    }

    /// What the pods of these leases use on each node, by the node's name.
    pub fn leases_by_node(&self, leases: &Leases) -> BTreeMap<String, Amounts> {
        let mut by_node = BTreeMap::<String, Amounts>::new();
        for (namespace, observed) in leases {
            for pod in observed.pods.values() {
                if let Some((node, used)) = pod.usage.node.as_ref().zip(self.used_by(namespace, pod)) {
                    *by_node.entry(node.clone()).or_default() += used;
                }
            }
        }
        by_node
    }
}
