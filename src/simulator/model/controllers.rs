//! The model's controllers: Deployments, StatefulSets, Jobs, garbage collection and namespaces.

use std::{rc::Rc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Cluster, Place, is_deleting,
    pod::{Pod, PodState, Template},
    stamp,
};
use crate::{base::time::add_duration, builder::object::Kind, cluster::source::WatchSource};

/// A Deployment, a StatefulSet or a Job, as its controller last read it.
#[derive(Clone)]
pub(super) struct Workload {
    kind: Kind,
    pub uid: String,
    generation: u64,
    replicas: usize,
    template: Rc<Template>,
    /// A rolling update's `maxSurge` and `maxUnavailable`, or `None` for `Recreate`.
    rolling: Option<(usize, usize)>,
    /// The names of a StatefulSet's claim templates.
    pub claims: Vec<String>,
    /// When a Job that has not ended runs out of time.
    deadline: Option<Timestamp>,
    /// Whether a Job has made its pod.
    has_had_pod: bool,
    /// The wanted, total, updated and ready replicas when its status was last written.
    reported: [usize; 4],
}

impl Workload {
    fn read(kind: Kind, object: &Value, now: Timestamp) -> Self {
        let spec = &object["spec"];
        let count = |value: &Value| usize::try_from(value.as_u64().unwrap_or(0)).unwrap();
        let rolling = &spec["strategy"]["rollingUpdate"];
        let claims = spec["volumeClaimTemplates"].as_array().into_iter().flatten();
        Self {
            kind,
            uid: object["metadata"]["uid"].as_str().unwrap().into(),
            generation: object["metadata"]["generation"].as_u64().unwrap(),
            replicas: count(&spec["replicas"]),
            template: Template::read(&spec["template"]),
            rolling: rolling.is_object().then(|| (count(&rolling["maxSurge"]), count(&rolling["maxUnavailable"]))),
            claims: claims.map(|claim| claim["metadata"]["name"].as_str().unwrap().into()).collect(),
            deadline: spec["activeDeadlineSeconds"]
                .as_u64()
                .map(|seconds| add_duration(now, Duration::from_secs(seconds))),
            has_had_pod: false,
            reported: [usize::MAX; 4],
        }
    }

    fn owns(&self, pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|(_, uid)| *uid == self.uid)
    }

    fn is_updated(&self, pod: &Pod) -> bool {
        pod.template.hash == self.template.hash
    }
}

impl Cluster {
    /// Lets each controller look at each of its objects once.
    pub fn step_controllers(&mut self) {
        self.empty_deleted_namespaces();
        self.read_workloads();
        self.delete_pods(|cluster, pod| {
            pod.owner.is_some() && !cluster.workloads.values().any(|workload| workload.owns(pod))
        });
        let mut workloads = std::mem::take(&mut self.workloads);
        for (place, workload) in &mut workloads {
            if is_deleting(&self.objects[place]) {
                workload.deadline = None;
                self.delete_pods(|_, pod| workload.owns(pod));
                if !self.pods.iter().any(|pod| workload.owns(pod)) {
                    self.remove(place);
                }
                continue;
            }
            match workload.kind {
                Kind::Deployment => self.sync_deployment(place, workload),
                Kind::StatefulSet => self.sync_stateful_set(place, workload),
                _ => self.sync_job(place, workload),
            }
        }
        self.workloads = workloads;
    }

    /// When the cluster next changes by itself.
    pub fn next_change(&self) -> Option<Timestamp> {
        self.workloads.values().filter_map(|job| job.deadline).chain(self.next_pod_change()).min()
    }

    fn read_workloads(&mut self) {
        self.workloads.retain(|place, _| self.objects.contains_key(place));
        for (place, object) in &self.objects {
            let WatchSource::Objects(kind @ (Kind::Deployment | Kind::StatefulSet | Kind::Job)) = place.source else {
                continue;
            };
            let metadata = &object["metadata"];
            let is_known =
                |known: &Workload| metadata["uid"] == known.uid && metadata["generation"] == known.generation;
            if !self.workloads.get(place).is_some_and(is_known) {
                self.workloads.insert(place.clone(), Workload::read(kind, object, self.now));
            }
        }
    }

    fn empty_deleted_namespaces(&mut self) {
        let is_namespace = |place: &Place| place.source == WatchSource::Objects(Kind::Namespace);
        let deleted = self.objects.iter().filter(|(place, object)| is_namespace(place) && is_deleting(object));
        for namespace in deleted.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            // From Kubernetes 1.33, nothing else is deleted while a pod is left.
            self.delete_pods(|_, pod| pod.namespace == namespace.name);
            if self.pods_in(&namespace.name).next().is_some() {
                continue;
            }
            let contents =
                self.objects.keys().filter(|place| place.namespace == namespace.name && !is_namespace(place));
            for place in contents.cloned().collect::<Vec<_>>() {
                self.remove(&place);
            }
            self.used_volumes.retain(|(owner, _)| *owner != namespace.name);
            self.remove(&namespace);
        }
    }

    fn delete_pods(&mut self, is_unwanted: impl Fn(&Self, &Pod) -> bool) {
        let unwanted = self.pods.iter().filter(|pod| pod.deleted.is_none() && is_unwanted(self, pod));
        for uid in unwanted.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.delete_pod(&uid);
        }
    }

    /// The uids of the workload's active pods that have, or lack, its template. Each comes with whether it is ready,
    /// and those that a scale-down takes first come last.
    fn active_pods(&self, workload: &Workload, is_updated: bool) -> Vec<(String, bool)> {
        let pods = self.pods.iter().filter(|pod| workload.owns(pod) && pod.is_active());
        let pods = pods.filter(|pod| workload.is_updated(pod) == is_updated);
        let mut pods: Vec<_> = pods.map(|pod| (pod.uid.clone(), pod.is_serving())).collect();
        pods.sort_by_key(|(_, is_ready)| !is_ready);
        pods
    }

    fn add_pod(&mut self, place: &Place, workload: &Workload, name: Option<String>) {
        if !self.is_active(&place.namespace) {
            return;
        }
        let name = name.unwrap_or_else(|| format!("{}-{}", place.name, self.version));
        self.create_pod(&place.namespace, name, Some((workload.kind, workload.uid.clone())), workload.template.clone());
    }

    fn sync_deployment(&mut self, place: &Place, deployment: &mut Workload) {
        let wanted = deployment.replicas;
        let mut new = self.active_pods(deployment, true);
        let mut old = self.active_pods(deployment, false);
        for (uid, _) in new.split_off(wanted.min(new.len())) {
            self.delete_pod(&uid);
        }
        let room = if let Some((surge, unavailable)) = deployment.rolling {
            let new_ready = new.iter().filter(|(_, is_ready)| *is_ready).count();
            let still_needed = wanted.saturating_sub(unavailable).saturating_sub(new_ready);
            for (uid, _) in old.split_off(still_needed.min(old.len())) {
                self.delete_pod(&uid);
            }
            (wanted + surge).saturating_sub(old.len()).min(wanted)
        } else {
            let is_old = |pod: &Pod| deployment.owns(pod) && !deployment.is_updated(pod) && !pod.has_ended();
            self.delete_pods(|_, pod| is_old(pod));
            if self.pods.iter().any(is_old) { 0 } else { wanted }
        };
        for _ in new.len()..room {
            self.add_pod(place, deployment, None);
        }
        self.report(place, deployment);
    }

    fn sync_stateful_set(&mut self, place: &Place, set: &mut Workload) {
        let names: Vec<String> = (0..set.replicas).map(|ordinal| format!("{}-{ordinal}", place.name)).collect();
        self.delete_pods(|_, pod| set.owns(pod) && (pod.has_ended() || !names.contains(&pod.name)));
        for name in &names {
            if !self.pods_in(&place.namespace).any(|pod| pod.name == *name) {
                self.add_pod(place, set, Some(name.clone()));
            }
        }
        // From the highest ordinal down, and no further than a pod that is not ready.
        let mut pods =
            names.iter().rev().filter_map(|name| self.pods_in(&place.namespace).find(|pod| pod.name == *name));
        let next = pods.find(|pod| !set.is_updated(pod) || !pod.is_serving());
        if let Some(uid) = next.filter(|pod| !set.is_updated(pod)).map(|pod| pod.uid.clone()) {
            self.delete_pod(&uid);
        }
        self.report(place, set);
    }

    /// Writes the workload's status, if its numbers have changed.
    fn report(&mut self, place: &Place, workload: &mut Workload) {
        // A StatefulSet counts a pod until it is gone, and a Deployment until it is told to stop.
        let is_counted = |pod: &&Pod| workload.owns(pod) && (pod.is_active() || workload.kind == Kind::StatefulSet);
        let pods = || self.pods.iter().filter(is_counted);
        let total = pods().count();
        let updated = pods().filter(|pod| pod.is_active() && workload.is_updated(pod)).count();
        let ready = pods().filter(|pod| pod.is_serving()).count();
        let numbers = [workload.replicas, total, updated, ready];
        if workload.reported != numbers {
            workload.reported = numbers;
            let status = json!({
                "observedGeneration": workload.generation,
                "replicas": total,
                "updatedReplicas": updated,
                "readyReplicas": ready,
                "availableReplicas": ready,
            });
            self.set_status(place, status);
        }
    }

    /// Runs a Job's one pod, and reports how it ends. No Job of the simulator has retries.
    fn sync_job(&mut self, place: &Place, job: &mut Workload) {
        let Some(deadline) = job.deadline else { return };
        let (condition, reason) = match self.pods.iter().find(|pod| job.owns(pod)).map(|pod| pod.state) {
            None if !job.has_had_pod => {
                job.has_had_pod = true;
                return self.add_pod(place, job, None);
            }
            // A pod that is deleted counts as a failed try.
            None | Some(PodState::Failed) => ("Failed", "BackoffLimitExceeded"),
            Some(PodState::Succeeded) => ("Complete", "CompletionsReached"),
            Some(_) if self.now < deadline => return,
            Some(_) => ("Failed", "DeadlineExceeded"),
        };
        self.delete_pods(|_, pod| job.owns(pod) && !pod.has_ended());
        job.deadline = None;
        let ended =
            json!({"type": condition, "status": "True", "reason": reason, "lastTransitionTime": stamp(self.now)});
        self.set_status(place, json!({"conditions": [ended]}));
    }
}
