//! Reports every pod as running, on a control plane that has no node. For tests with too many runs for real pods.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use super::cluster::{Api, RUNTIME};

pub struct StandInKubelet(tokio::task::AbortHandle);

impl StandInKubelet {
    pub fn start(api: &Api) -> Self {
        Self::watching(api, watcher::Config::default())
    }

    pub fn for_scheduled_pods(api: &Api) -> Self {
        Self::watching(api, watcher::Config::default().fields("spec.nodeName!="))
    }

    fn watching(api: &Api, config: watcher::Config) -> Self {
        let client = api.0.clone();
        let task = RUNTIME.spawn(async move {
            let pods = watcher(kube::Api::<Pod>::all(client.clone()), config).default_backoff().applied_objects();
            pods.filter_map(async |pod| pod.ok()).for_each_concurrent(16, |pod| start(&client, pod)).await;
        });
        Self(task.abort_handle())
    }
}

async fn start(client: &kube::Client, pod: Pod) {
    let pods = kube::Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap());
    if pod.metadata.deletion_timestamp.is_some() && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        let _ = pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await;
        return;
    }
    if pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running")) {
        return;
    }
    let (now, container) = (&pod.metadata.creation_timestamp, &pod.spec.as_ref().unwrap().containers[0]);
    let status = json!({"status": {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        "containerStatuses": [{
            "name": container.name, "image": container.image, "imageID": "stand-in", "ready": true, "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }],
    }});

    // It fails only if the pod has gone.
    let _ = pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(status)).await;
}

impl Drop for StandInKubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}
