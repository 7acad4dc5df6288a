//! The model's nodes: where the scheduler puts a pod, and what becomes of the pods on a node that is lost.
//!
//! With fewer than two nodes every pod runs, and on the one called `node`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Cluster, Happening, Place,
    pod::{Pod, Template},
    stamp,
};
use crate::{base::time::add_duration, builder::object::Kind, capacity::tests::node, cluster::source::WatchSource};

/// How long a pod tolerates a node that is not ready, by default.
const TOLERATION: Duration = Duration::from_mins(5);

impl Cluster {
    /// Adds a node that is ready and has this many CPUs.
    pub fn add_node(&mut self, name: &str, cpus: u32) {
        let labels = json!({"akash.network/capabilities.storage.class.default": "1"});
        let mut node = node(name, &json!({"cpu": cpus.to_string()}), &labels);
        node["metadata"]["resourceVersion"] = "0".into();
        node["metadata"]["generation"] = 1.into();
        self.objects.insert(Place::node(name), node);
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&str, &Value)> {
        let following = self.objects.range(Place::node("")..);
        following
            .take_while(|(place, _)| place.source == WatchSource::Nodes)
            .map(|(place, node)| (place.name.as_str(), node))
    }

    pub fn has_several_nodes(&self) -> bool {
        self.nodes().nth(1).is_some()
    }

    /// Whether the scheduler may put a pod on the node.
    fn is_open(&self, name: &str, node: &Value) -> bool {
        node["spec"]["unschedulable"] != true && !self.lost_nodes.contains_key(name)
    }

    /// Whether some node is cordoned or lost.
    pub fn has_closed_node(&self) -> bool {
        self.nodes().any(|(name, node)| !self.is_open(name, node))
    }

    pub fn is_on_lost_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|node| self.lost_nodes.contains_key(node))
    }

    /// Each open node with its free millicores, if only the pods that `count` took any.
    pub fn free_room(&self, count: impl Fn(&Pod) -> bool) -> Vec<(&str, i64)> {
        let free = |(name, node): (_, &Value)| {
            let on_node =
                self.pods.iter().filter(|pod| pod.node.as_deref() == Some(name) && !pod.has_ended() && count(pod));
            let cpus: i64 = node["status"]["allocatable"]["cpu"].as_str().unwrap().parse().unwrap();
            (name, 1000 * cpus - on_node.map(Pod::millicores).sum::<i64>())
        };
        self.nodes().filter(|(name, node)| self.is_open(name, node)).map(free).collect()
    }

    /// The node that the scheduler gives a pod, which is the emptiest that holds it.
    pub(super) fn choose_node(&self, pod: &Pod) -> Option<String> {
        if !self.has_several_nodes() {
            return Some("node".into());
        }
        let (name, free) = self.free_room(|_| true).into_iter().max_by_key(|(_, free)| *free)?;
        (free >= pod.millicores()).then(|| name.into())
    }

    /// Makes a node go silent, or report again. The node controller then marks its pods unready, or its kubelet ready.
    pub fn set_lost(&mut self, name: &str, is_lost: bool) {
        if self.lost_nodes.contains_key(name) == is_lost {
            return;
        }
        if is_lost {
            self.lost_nodes.insert(name.into(), self.now);
        } else {
            self.lost_nodes.remove(name);
        }
        let status = if is_lost { "Unknown" } else { "True" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": stamp(self.now)});
        self.update(&Place::node(name), |node| node["status"]["conditions"] = json!([ready])).unwrap();
        let on_node = self.pods.iter().filter(|pod| pod.node.as_deref() == Some(name));
        for uid in on_node.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.edit_pod(&uid, |pod| pod.is_unreachable = is_lost);
        }
    }

    /// When the node controller evicts `pod`, if it is on a lost node.
    pub(super) fn eviction_time(&self, pod: &Pod) -> Option<Timestamp> {
        if pod.deleted.is_some() {
            return None;
        }
        let lost_at = self.lost_nodes.get(pod.node.as_ref()?)?;
        Some(add_duration(*lost_at, TOLERATION))
    }

    pub(super) fn evict_from_lost_nodes(&mut self) {
        let now = self.now;
        let due = self.pods.iter().filter(|pod| self.eviction_time(pod).is_some_and(|time| time <= now));
        for uid in due.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.edit_pod(&uid, |pod| pod.deleted = Some(now));
        }
    }

    /// Removes a pod at once, whatever its node says.
    pub fn force_delete_pod(&mut self, uid: &str) {
        let Some(index) = self.pods.iter().position(|pod| pod.uid == uid) else { return };
        let pod = self.pods.remove(index);
        self.touch(&pod.place());
        self.happenings.push(Happening::PodForceDeleted(pod));
    }

    /// Evicts a pod for a drain, and notes whether that harms its service.
    pub fn drain_pod(&mut self, uid: &str) {
        let Some(pod) = self.pods.iter().find(|pod| pod.uid == uid && pod.deleted.is_none()) else { return };
        let is_sibling = |other: &&Pod| other.owner == pod.owner && other.uid != pod.uid && !other.has_ended();
        let harm = if !self.free_room(|other| other.deleted.is_none()).iter().any(|(_, free)| *free >= pod.millicores())
        {
            Some("no other node has room for it")
        } else if self
            .pods
            .iter()
            .filter(is_sibling)
            .any(|other| other.deleted.is_some() && !self.is_on_lost_node(other))
        {
            Some("another replica is stopping")
        } else {
            None
        };
        self.happenings.push(Happening::PodDrained(pod.clone(), harm));
        let now = self.now;
        self.edit_pod(uid, |pod| pod.deleted = Some(now));
    }

    /// Notes it if the workload at `place` has just been given a version that stops serving pods and cannot start.
    pub(super) fn note_if_doomed(&mut self, place: &Place, old_spec: &Value) {
        let is_workload = matches!(place.source, WatchSource::Objects(Kind::Deployment | Kind::StatefulSet));
        if !is_workload || !self.has_several_nodes() {
            return;
        }
        let workload = &self.objects[place];
        let spec = &workload["spec"];
        let new = Template::read(&spec["template"]);
        let is_own = |pod: &&Pod| pod.owner.as_ref().is_some_and(|(_, uid)| workload["metadata"]["uid"] == *uid);
        let own_pods = || self.pods.iter().filter(is_own).filter(|pod| pod.template.hash != new.hash);
        let is_new_version = new.version != Template::read(&old_spec["template"]).version;
        if !is_new_version || new.labels["leasehold.dev/canary"] == "true" || !own_pods().any(Pod::is_serving) {
            return;
        }
        // The lease's own pods are left out, since it may be shrinking its other services.
        let room = self.free_room(|pod| pod.namespace != place.namespace && pod.deleted.is_none());
        let slots: i64 = room.iter().map(|(_, free)| free / new.millicores()).sum();
        let is_stranded = |pod: &Pod| self.is_on_lost_node(pod) && !pod.has_ended();
        let cause = if slots < spec["replicas"].as_i64().unwrap() {
            "the nodes have no room for its new pods"
        } else if spec["strategy"]["rollingUpdate"].is_null()
            && own_pods().any(|pod| is_stranded(pod) && pod.deleted.is_some())
        {
            "an old pod is stuck on a lost node"
        } else {
            return;
        };
        self.happenings.push(Happening::DoomedUpdate(format!("{} was updated although {cause}", place.name)));
    }
}
