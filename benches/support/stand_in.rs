//! Stands in for the Deployment controller, the scheduler and the kubelets, at three writes for each Deployment.

use std::{collections::HashSet, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use tokio::{
    sync::{Notify, Semaphore},
    task::AbortHandle,
};

use super::{RUNTIME, api::Api, daemon::CALLERS, nodes::Node, workload::Workload};

/// A task that gives each new Deployment a running pod, until it is dropped.
pub struct StandInControllers(AbortHandle);

impl StandInControllers {
    /// Starts to place pods on `nodes` in turn. Returns once it has listed the Deployments that exist.
    pub fn start(api: &Api, nodes: Vec<Node>) -> Self {
        let listed = Arc::new(Notify::new());
        let task = RUNTIME.spawn(start_workloads(api.clone(), nodes.into(), listed.clone()));
        RUNTIME.block_on(listed.notified());
        Self(task.abort_handle())
    }
}

async fn start_workloads(api: Api, nodes: Arc<[Node]>, listed: Arc<Notify>) {
    let deployments = kube::Api::<Deployment>::all(api.0.clone());
    let mut events = pin!(watcher::watcher(deployments, watcher::Config::default()).default_backoff());
    let slots = Arc::new(Semaphore::new(CALLERS));
    let mut seen = HashSet::new();
    while let Some(event) = events.next().await {
        let deployment = match event {
            Ok(Event::InitApply(deployment) | Event::Apply(deployment)) => deployment,
            Ok(Event::InitDone) => {
                listed.notify_one();
                continue;
            }
            // The watcher recovers from an error by itself.
            _ => continue,
        };
        let number = seen.len();
        let is_new = seen.insert(deployment.uid());
        let has_status = deployment.status.as_ref().is_some_and(|status| status.observed_generation.is_some());
        if !is_new || has_status {
            continue;
        }
        let api = api.clone();
        let nodes = nodes.clone();
        let slots = slots.clone();
        tokio::spawn(async move {
            let _slot = slots.acquire().await;
            Workload::of(&deployment).start(&api, &nodes[number % nodes.len()], number.try_into().unwrap()).await;
        });
    }
}

impl Drop for StandInControllers {
    fn drop(&mut self) {
        self.0.abort();
    }
}
