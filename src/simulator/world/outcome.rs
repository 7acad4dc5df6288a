//! How the main lease has ended up, for a story's assertions and for the report of a failure.

use serde_json::Value;

use super::World;
use crate::{
    cluster::source::WatchSource,
    simulator::{
        event::Lease,
        model::{Place, pod::Pod},
    },
    status::{nodes, summary},
};

impl World {
    fn status(&self) -> &Value {
        let tenancy = self.wire.cluster.objects.get(&Place::record(WatchSource::Tenancies, &self.namespace));
        tenancy.map_or(&Value::Null, |tenancy| &tenancy["status"])
    }

    /// The main lease's status and its pods, in two lines.
    pub(super) fn describe(&self) -> String {
        let status = self.status();
        let canaries = status["rollouts"].as_object().into_iter().flatten();
        let canaries = canaries
            .map(|(name, canary)| format!(", {name} {} at step {}", canary["stage"], canary["position"]["step"]));
        let pods = self.wire.cluster.pods_in(&self.namespace).map(|pod| {
            let stopping = if pod.deleted.is_some() { ", stopping" } else { "" };
            let node = pod.node.as_deref().unwrap_or("no node");
            let lost = if pod.is_unreachable { ", which is lost" } else { "" };
            format!(" {} ({}, {:?}{stopping}, on {node}{lost})", pod.name, pod.template.version, pod.state)
        });
        format!(
            "  Status: {}, revisions {:?}, fallback {}{}\n  Pods:{}",
            status["phase"],
            self.revision_states(),
            status["fallback"],
            canaries.collect::<String>(),
            pods.collect::<String>(),
        )
    }

    /// What the main lease's status tells an operator.
    pub fn message(&self) -> String {
        let observed = self.daemon.index.lease(&self.namespace);
        [vec![summary::message(&observed)], nodes::advice(&observed, self.wire.cluster.now)].concat().join("; ")
    }

    pub fn phase(&self) -> &str {
        self.status()["phase"].as_str().unwrap()
    }

    pub fn revision_states(&self) -> Vec<&str> {
        self.status()["revisions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|revision| revision["state"].as_str().unwrap())
            .collect()
    }

    /// The service of each pod that gets traffic.
    pub fn serving_services(&self) -> Vec<&str> {
        self.wire.cluster.pods_in(&self.namespace).filter(|pod| pod.is_serving()).filter_map(Pod::service).collect()
    }

    /// The percentage of a service's traffic that goes to the version in the tenant's file.
    pub fn share_of_newest(&self, service: &str) -> usize {
        self.share_of(service, &self.newest_version(service))
    }

    /// The percentage of a service's traffic that goes to `version`.
    pub fn share_of(&self, service: &str, version: &str) -> usize {
        let host = Lease::Main.id().generated_host(service, "ingress.test");
        self.wire.cluster.share_of(&self.namespace, &host, version)
    }

    /// The version that a service has in the tenant's file.
    pub fn newest_version(&self, service: &str) -> String {
        self.file.services[service].version(service)
    }
}
