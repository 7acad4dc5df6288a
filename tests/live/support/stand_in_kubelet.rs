//! Reports every pod as running, on a control plane that has no node. For tests with too many runs for real pods.

use std::collections::BTreeSet;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::{sync::watch, task::AbortHandle};

use super::cluster::{Api, RUNTIME};

/// A task that starts, resizes and stops pods by writing their status, until it is dropped.
pub struct StandInKubelet {
    /// The namespaces whose pods stay pending.
    held: watch::Sender<BTreeSet<String>>,
    task: AbortHandle,
}

impl StandInKubelet {
    /// Starts a kubelet that runs every pod, whether or not it has a node.
    pub fn start(api: &Api) -> Self {
        Self::watching(api, watcher::Config::default())
    }

    /// Starts a kubelet that runs only the pods that the scheduler has placed.
    pub fn for_scheduled_pods(api: &Api) -> Self {
        Self::watching(api, watcher::Config::default().fields("spec.nodeName!="))
    }

    fn watching(api: &Api, config: watcher::Config) -> Self {
        let client = api.0.clone();
        let (held, holds) = watch::channel(BTreeSet::new());
        let task = RUNTIME.spawn(async move {
            let pods = watcher(kube::Api::<Pod>::all(client.clone()), config).default_backoff().applied_objects();
            let serve = |pod| sync(client.clone(), holds.clone(), pod);
            pods.filter_map(async |pod| pod.ok()).for_each_concurrent(None, serve).await;
        });
        Self { held, task: task.abort_handle() }
    }

    /// Keeps new pods in `namespace` pending, so that a rollout stays where the test can look at it.
    pub fn hold(&self, namespace: &str) {
        self.held.send_if_modified(|held| held.insert(namespace.into()));
    }

    /// Lets the pods in a held namespace start.
    pub fn release(&self, namespace: &str) {
        self.held.send_if_modified(|held| held.remove(namespace));
    }
}

/// Makes a pod's status follow its spec.
async fn sync(client: kube::Client, mut holds: watch::Receiver<BTreeSet<String>>, pod: Pod) {
    let namespace = pod.namespace().unwrap();
    let pods = kube::Api::<Pod>::namespaced(client, &namespace);
    if pod.metadata.deletion_timestamp.is_some() && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        let _ = pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await;
        return;
    }
    let container = &pod.spec.as_ref().unwrap().containers[0];
    let running = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first());
    if running.is_some_and(|running| running.resources == container.resources) {
        return;
    }
    if holds.wait_for(|held| !held.contains(&namespace)).await.is_err() {
        return;
    }
    let now = &pod.metadata.creation_timestamp;
    let status = json!({"status": {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        "containerStatuses": [{
            "name": container.name, "image": container.image, "imageID": "stand-in", "ready": true, "restartCount": 0,
            "state": {"running": {"startedAt": now}}, "resources": container.resources,
        }],
    }});

    // It fails only if the pod has gone.
    let _ = pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await;
}

impl Drop for StandInKubelet {
    fn drop(&mut self) {
        self.task.abort();
    }
}
