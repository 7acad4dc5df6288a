//! Keeps one object of the daemon's own as it is wanted.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    api::{Api, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::{
    Cluster,
    client::{KubeError, ResourceType},
    watch::to_json,
};
use crate::{
    base::{
        errors::LastError,
        json::{at, metadata, put},
    },
    builder::object::Kind,
    lease::dns::short_digest,
    observed::object::APPLIED_ANNOTATION,
    plan::drift,
};

/// Also bounds how fast two replicas with different settings can overwrite each other.
const PAUSE: Duration = Duration::from_secs(1);
/// When its maker deletes such an object, the daemon is probably being removed too, and must not leave a new one behind.
const UNINSTALL: Duration = Duration::from_secs(30);

/// One that is right and that we never wrote, such as the chart's Service, stays its maker's.
fn is_as_wanted(wanted: &Value, live: &Value, is_foreign: bool) -> bool {
    let mut wanted = wanted.clone();
    if is_foreign {
        put(&mut wanted, &["metadata"], Value::Null);
    }
    drift::holds(&wanted, live)
}

impl Cluster {
    /// Writes `wanted` whenever it is missing or differs, until dropped. Creates its namespace if need be.
    pub async fn ensure(&self, resource: ResourceType, mut wanted: Value) {
        let digest = short_digest(wanted.to_string(), 16);
        put(&mut wanted, &["metadata", "annotations", APPLIED_ANNOTATION], digest);
        let (namespace, name) = (metadata(&wanted, "namespace"), metadata(&wanted, "name"));
        let api: Api<DynamicObject> = Api::namespaced_with(self.client.kube.clone(), &namespace, &resource.dynamic());
        let mut versions = pin!(watcher::watch_object(api, &name).default_backoff());
        let mut is_foreign = false;
        while let Some(version) = versions.next().await {
            match version {
                Err(error) => {
                    tracing::warn!(kind = resource.kind, name, error = %crate::cluster::watch::explain(error), "cannot watch");
                }
                Ok(live) => {
                    let live = live.map(to_json);
                    let was_foreign = std::mem::replace(
                        &mut is_foreign,
                        live.as_ref()
                            .is_some_and(|live| at(live, &["metadata", "annotations", APPLIED_ANNOTATION]).is_null()),
                    );
                    if live.as_ref().is_some_and(|live| is_as_wanted(&wanted, live, is_foreign)) {
                        continue;
                    }
                    if live.is_none() && was_foreign {
                        tokio::time::sleep(UNINSTALL).await;
                    }
                    let mut reported = LastError::default();
                    while let Err(error) = self.apply_daemon_object(resource, &wanted).await {
                        if reported.is_new(&error) {
                            tracing::warn!(kind = resource.kind, name, %error, "cannot write; trying again");
                        }
                        tokio::time::sleep(PAUSE).await;
                    }
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    pub async fn apply_daemon_object(&self, resource: ResourceType, object: &Value) -> Result<(), KubeError> {
        let namespace = metadata(object, "namespace");
        let path = resource.of(Some(&namespace)).join(&metadata(object, "name"));
        match self.client.apply(&path, object).await {
            Err(error) if error.code() == Some(404) => {
                let missing = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
                self.client.apply(&ResourceType::from(Kind::Namespace).of(None).join(&namespace), &missing).await?;
                self.client.apply(&path, object).await.map(drop)
            }
            written => written.map(drop),
        }
    }
}
