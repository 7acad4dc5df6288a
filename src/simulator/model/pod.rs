//! A pod of the model, and its JSON.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Place, stamp};
use crate::{
    builder::object::Kind,
    simulator::tenant_file::{Image, Job},
};

/// What the model needs of a pod template.
pub struct Template {
    /// The `pod-template-hash`.
    pub hash: String,
    pub labels: Value,
    annotations: Value,
    container: String,
    resources: Value,
    pub image: Image,
    /// The container's `command`, if it has one.
    pub command: Option<String>,
    /// The value of its env entry `VERSION`; empty for a pre-pull.
    pub version: String,
}

impl Template {
    pub fn read(template: &Value) -> Rc<Self> {
        let mut hasher = DefaultHasher::new();
        template.hash(&mut hasher);
        let container = &template["spec"]["containers"][0];
        let (image, _tag) = container["image"].as_str().unwrap().split_once(':').unwrap();
        Rc::new(Self {
            hash: format!("{:08x}", hasher.finish() >> 32),
            labels: template["metadata"]["labels"].clone(),
            annotations: template["metadata"]["annotations"].clone(),
            container: container["name"].as_str().unwrap().into(),
            resources: container["resources"].clone(),
            image: Image::ALL.into_iter().find(|known| known.name() == image).unwrap(),
            command: container["command"][0].as_str().map(Into::into),
            version: version_of(template).into(),
        })
    }

    /// The CPU that its container requests.
    pub fn millicores(&self) -> i64 {
        millicores(&self.resources["requests"]).unwrap_or(0)
    }

    /// What the container does, if its command is that of a job.
    pub fn job(&self) -> Option<Job> {
        Job::ALL.into_iter().find(|job| self.command.as_deref() == Some(job.command()))
    }
}

fn millicores(requests: &Value) -> Option<i64> {
    let cpu = requests["cpu"].as_str()?;
    Some(cpu.strip_suffix('m').map_or_else(|| 1000 * cpu.parse::<i64>().unwrap(), |number| number.parse().unwrap()))
}

/// The value of the env entry `VERSION` in a pod template.
pub fn version_of(template: &Value) -> &str {
    let mut env = template["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    env.find(|entry| entry["name"] == "VERSION").and_then(|entry| entry["value"].as_str()).unwrap_or_default()
}

/// Where a pod is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodState {
    New,
    Unschedulable,
    Pulling,
    /// It pulls again after a reset connection, whose error its status still shows.
    PullingAgain,
    CannotPull,
    /// Its program runs, and it is not ready.
    Running,
    Ready,
    /// Its container is down between restarts.
    BackingOff,
    Succeeded,
    Failed,
    Evicted,
}

/// A pod of the model.
#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The kind and the uid of its workload.
    pub owner: Option<(Kind, String)>,
    pub template: Rc<Template>,
    pub created: Timestamp,
    pub node: Option<String>,
    /// Whether its node is lost, so that it counts as not ready whatever its state.
    pub is_unreachable: bool,
    pub state: PodState,
    /// When it entered that state.
    pub since: Timestamp,
    pub restarts: u32,
    /// Whether its program has ever started.
    pub has_run: bool,
    /// When it was told to stop.
    pub deleted: Option<Timestamp>,
    /// The annotations that have been patched over its template's.
    pub annotations: Value,
    /// The requests that a resize has put over its template's.
    pub requests: Value,
}

impl Pod {
    pub fn place(&self) -> Place {
        Place::of(Kind::Pod, &self.namespace, &self.name)
    }

    /// The service that it is a replica of.
    pub fn service(&self) -> Option<&str> {
        self.template.labels["akash.network/manifest-service"].as_str()
    }

    /// The service that its container is named after, which a Job's pod has too.
    pub fn container(&self) -> &str {
        &self.template.container
    }

    /// Whether it is a pod of a canary or of an experiment.
    pub fn is_temporary(&self) -> bool {
        !self.template.labels["leasehold.dev/canary"].is_null() || self.experiment_side().is_some()
    }

    pub fn experiment_side(&self) -> Option<&str> {
        self.template.labels["leasehold.dev/experiment"].as_str()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, PodState::Succeeded | PodState::Failed | PodState::Evicted)
    }

    /// Whether the pod has not ended, and has not been told to stop.
    pub fn is_active(&self) -> bool {
        !self.has_ended() && self.deleted.is_none()
    }

    /// Whether Services send it traffic.
    pub fn is_serving(&self) -> bool {
        self.state == PodState::Ready && self.deleted.is_none() && !self.is_unreachable
    }

    /// The CPU that it requests.
    pub fn millicores(&self) -> i64 {
        millicores(&self.requests).unwrap_or_else(|| self.template.millicores())
    }

    /// Whether it has no grace period, as a pre-pull has, so that the API server removes it without its node.
    pub fn stops_at_once(&self) -> bool {
        self.owner.is_none() || self.has_ended()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        match (key, &self.owner) {
            ("pod-template-hash", Some((Kind::Deployment, _))) => Some(&self.template.hash),
            ("statefulset.kubernetes.io/pod-name", Some((Kind::StatefulSet, _))) => Some(&self.name),
            _ => self.template.labels[key].as_str(),
        }
    }

    /// The pod as the API server gives it, at this resource version.
    pub fn to_json(&self, version: u64) -> Value {
        let mut pod = json!({"metadata": {}, "spec": {"containers": [{}]}});
        let metadata = &mut pod["metadata"];
        metadata["namespace"] = self.namespace.as_str().into();
        metadata["name"] = self.name.as_str().into();
        metadata["uid"] = self.uid.as_str().into();
        metadata["resourceVersion"] = version.to_string().into();
        metadata["creationTimestamp"] = stamp(self.created).into();
        metadata["deletionTimestamp"] = self.deleted.map(stamp).into();
        metadata["labels"] = self.template.labels.clone();
        for key in ["pod-template-hash", "statefulset.kubernetes.io/pod-name"] {
            if let Some(value) = self.label(key) {
                metadata["labels"][key] = value.into();
            }
        }
        metadata["annotations"] = self.template.annotations.clone();
        merge(&mut metadata["annotations"], &self.annotations);
        let container = &mut pod["spec"]["containers"][0];
        container["name"] = self.container().into();
        container["resources"] = self.template.resources.clone();
        merge(&mut container["resources"]["requests"], &self.requests);
        pod["spec"]["nodeName"] = self.node.as_deref().into();
        pod["status"] = self.status();
        pod
    }

    fn status(&self) -> Value {
        let since = stamp(self.since);
        // A container that could not be started has the epoch as its start.
        // A tenant's program may print its env as it dies.
        let ended = |code: u32| {
            let (reason, started) = match (self.has_run, code) {
                (false, _) => ("StartError", "1970-01-01T00:00:00Z"),
                (true, 0) => ("Completed", since.as_str()),
                (true, _) => ("Error", since.as_str()),
            };
            let message = format!("VERSION={}", self.template.version);
            json!({"terminated": {"reason": reason, "exitCode": code, "message": message, "startedAt": started, "finishedAt": since}})
        };
        let waiting = |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
        let (phase, state) = match self.state {
            PodState::New => return json!({"phase": "Pending"}),
            PodState::Unschedulable => {
                let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                return json!({"phase": "Pending", "conditions": [condition]});
            }
            PodState::Evicted => return json!({"phase": "Failed", "reason": "Evicted"}),
            PodState::Pulling => ("Pending", waiting("ContainerCreating", "")),
            PodState::PullingAgain => ("Pending", waiting("ErrImagePull", "read: connection reset by peer")),
            PodState::CannotPull => ("Pending", waiting("ErrImagePull", "the image is not found")),
            PodState::Running | PodState::Ready => ("Running", json!({"running": {"startedAt": since}})),
            PodState::BackingOff => ("Running", waiting("CrashLoopBackOff", "")),
            PodState::Succeeded => ("Succeeded", ended(0)),
            PodState::Failed => ("Failed", ended(1)),
        };
        let mut container = json!({"restartCount": self.restarts});
        container["name"] = self.container().into();
        container["state"] = state;
        if phase != "Pending" {
            container["imageID"] = "sha256:0".into();
        }
        if self.restarts > 0 {
            container["lastState"] = ended(1);
        }
        let ready = if self.state == PodState::Ready && !self.is_unreachable { "True" } else { "False" };
        let mut status =
            json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}]});
        status["containerStatuses"] = vec![container].into();
        status
    }
}

/// Sets each of `patch`'s fields in `target`.
pub fn merge(target: &mut Value, patch: &Value) {
    for (key, value) in patch.as_object().into_iter().flatten() {
        target[key] = value.clone();
    }
}
