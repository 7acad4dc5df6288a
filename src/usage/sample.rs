//! What is really in use at one moment, from the metrics API.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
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
    /// The use of each lease's pods, by namespace and name.
    pods: BTreeMap<(LeaseNamespace, String), Amounts>,
}

/// A NodeMetrics of the metrics API.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeMetrics {
    #[serde(deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
    #[serde(deserialize_with = "resource_list")]
    usage: Amounts,
}

/// A PodMetrics of the metrics API.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodMetrics {
    #[serde(deserialize_with = "lenient::field")]
    metadata: ObjectIdentity,
    #[serde(deserialize_with = "lenient::list")]
    containers: Vec<ContainerMetrics>,
}

/// One container of a [`PodMetrics`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerMetrics {
    #[serde(deserialize_with = "resource_list")]
    usage: Amounts,
}

fn resource_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Amounts, D::Error> {
    Ok(Amounts::read(&Value::deserialize(deserializer)?))
}

impl Sample {
    pub fn add_node(&mut self, NodeMetrics { metadata, usage }: NodeMetrics) {
        if !metadata.name.is_empty() {
            self.nodes.insert(metadata.name, usage);
        }
    }

    /// Adds a pod's use, if it is a lease's.
    pub fn add_pod(&mut self, PodMetrics { metadata, containers }: PodMetrics) {
        if let Some(namespace) = LeaseNamespace::parse(&metadata.namespace)
            && !containers.is_empty()
        {
            self.pods.insert((namespace, metadata.name), containers.iter().map(|container| container.usage).sum());
        }
    }

    /// What a pod of the lease in `namespace` uses, if it was measured.
    pub fn used_by(&self, namespace: &LeaseNamespace, pod: &Pod) -> Option<Amounts> {
        self.pods.get(&(namespace.clone(), pod.name.clone())).copied()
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
