//! A model of Kubernetes: an API server, the workload controllers, the scheduler and the kubelets.
//!
//! It follows Kubernetes's behaviour and uses none of Leasehold's decisions. Pods are typed values, which become JSON
//! only for a watch; every other object is kept as JSON.

pub mod api_server;
mod controllers;
pub mod go_provider;
mod kubelet;
mod nodes;
pub mod pod;
pub mod traffic;

use std::collections::{BTreeMap, BTreeSet};

use controllers::Workload;
use jiff::Timestamp;
use pod::Pod;
use serde_json::Value;

use crate::{base::time::floor_to_second, builder::object::Kind, cluster::source::WatchSource};

/// The namespace of the daemon's records.
pub const RECORDS: &str = "lease";

/// Where an object is. A Namespace is kept within itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub source: WatchSource,
    pub namespace: String,
    pub name: String,
}

impl Place {
    /// The place of one of the objects of the lease in `namespace`.
    pub fn of(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_akash_resource() { RECORDS } else { namespace };
        Self { source: WatchSource::Objects(kind), namespace: namespace.into(), name: name.into() }
    }

    pub fn node(name: &str) -> Self {
        Self { source: WatchSource::Nodes, namespace: String::new(), name: name.into() }
    }

    /// The place of one of the daemon's own records.
    pub fn record(source: WatchSource, name: &str) -> Self {
        Self { source, namespace: RECORDS.into(), name: name.into() }
    }
}

/// Something that the cluster did, for the invariant checker.
pub enum Happening {
    PodCreated(Pod),
    /// The pod was told to stop. An eviction is not one of these.
    PodStopped(Pod),
    /// The pod was removed before its node had confirmed that it has stopped.
    PodForceDeleted(Pod),
    /// The daemon has evicted the pod. The text says what harm that does, if any.
    PodDrained(Pod, Option<&'static str>),
    /// A workload was given another version, which stops serving pods. The text says why their successors cannot start.
    DoomedUpdate(String),
    NamespaceDeleted(String),
}

/// The whole state of the model, with its clock.
#[derive(Default)]
pub struct Cluster {
    pub now: Timestamp,
    pub objects: BTreeMap<Place, Value>,
    pub pods: Vec<Pod>,
    /// The volumes that a container has run on, each as its namespace and the name of its claim template.
    pub used_volumes: BTreeSet<(String, String)>,
    /// The versions that crash, whatever their image.
    pub crashing: BTreeSet<String>,
    /// When each node that is lost went silent.
    pub lost_nodes: BTreeMap<String, Timestamp>,
    /// What the cluster has done since the checker last looked.
    pub happenings: Vec<Happening>,
    /// What the controllers have read of each Deployment, StatefulSet and Job.
    workloads: BTreeMap<Place, Workload>,
    /// The changes that the watches have not delivered, each with its resource version. Of several changes to one
    /// object only the last is delivered.
    undelivered: BTreeMap<Place, u64>,
    /// The latest resource version. It also makes uids and names.
    pub version: u64,
}

impl Cluster {
    pub fn new(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    /// The objects of one kind in a namespace, with their names.
    pub fn list<'a>(&'a self, kind: Kind, namespace: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        let first = Place::of(kind, namespace, "");
        let following = self.objects.range(first.clone()..);
        following
            .take_while(move |(place, _)| place.source == first.source && place.namespace == first.namespace)
            .map(|(place, object)| (place.name.as_str(), object))
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Value> {
        self.objects.get(&Place::of(kind, namespace, name))
    }

    /// A service's stable Deployment or its StatefulSet, with its place.
    pub fn workload(&self, namespace: &str, service: &str) -> Option<(&Place, &Value)> {
        [Kind::Deployment, Kind::StatefulSet]
            .into_iter()
            .find_map(|kind| self.objects.get_key_value(&Place::of(kind, namespace, service)))
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| pod.namespace == namespace)
    }

    /// Whether the namespace exists and is not being deleted.
    pub fn is_active(&self, namespace: &str) -> bool {
        self.get(Kind::Namespace, namespace, namespace).is_some_and(|object| !is_deleting(object))
    }
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A time as Kubernetes writes it, in whole seconds.
fn stamp(time: Timestamp) -> String {
    floor_to_second(time).to_string()
}
