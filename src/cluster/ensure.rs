//! Keeps one object of the daemon's own as it is wanted.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    api::{Api, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    client::{KubeError, ResourceType},
    dynamic::{explain, to_json},
    handle::Cluster,
};
use crate::{
    base::{errors::LastError, identity::ObjectIdentity, json::put},
    builder::object::Kind,
    lease::dns::short_digest,
    observed::{metadata::Metadata, object::APPLIED_ANNOTATION},
    plan::drift,
};

/// The pause after each write. It also bounds how fast two replicas with different settings can overwrite each other.
const WRITE_PAUSE: Duration = Duration::from_secs(1);
/// How long to wait before replacing an object that someone else made and has deleted. The daemon is then probably
/// being removed too, and must not leave a new one behind.
const UNINSTALL_GRACE: Duration = Duration::from_secs(30);

/// Whether `live` needs no write. A foreign object is one that we never wrote, such as the chart's Service. Its
/// metadata is not compared, so one that is right stays its maker's.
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
        let ObjectIdentity { namespace, name, .. } = ObjectIdentity::read(&wanted);
        let api: Api<DynamicObject> = Api::namespaced_with(self.client.kube.clone(), &namespace, &resource.dynamic());
        let mut versions = pin!(watcher::watch_object(api, &name).default_backoff());
        let mut is_foreign = false;
        while let Some(version) = versions.next().await {
            match version {
                Err(error) => {
                    tracing::warn!(kind = resource.kind, name, error = %explain(error), "cannot watch");
                    continue;
                }
                Ok(Some(live)) => {
                    let live = to_json(live);
                    is_foreign = Metadata::read(&live).annotation(APPLIED_ANNOTATION).is_none();
                    if is_as_wanted(&wanted, &live, is_foreign) {
                        continue;
                    }
                }
                Ok(None) if is_foreign => {
                    is_foreign = false;
                    sleep(UNINSTALL_GRACE).await;
                }
                Ok(None) => {}
            }
            self.apply_until_written(resource, &name, &wanted).await;
            sleep(WRITE_PAUSE).await;
        }
    }

    async fn apply_until_written(&self, resource: ResourceType, name: &str, object: &Value) {
        let mut reported = LastError::default();
        while let Err(error) = self.apply_daemon_object(resource, object).await {
            if reported.is_new(&error) {
                tracing::warn!(kind = resource.kind, name, %error, "cannot write; trying again");
            }
            sleep(WRITE_PAUSE).await;
        }
    }

    /// Applies one of the daemon's own objects, and creates its namespace if that is missing.
    pub async fn apply_daemon_object(&self, resource: ResourceType, object: &Value) -> Result<(), KubeError> {
        let ObjectIdentity { namespace, name, .. } = ObjectIdentity::read(object);
        let path = resource.collection(Some(&namespace)).join(&name);
        match self.client.apply(&path, object).await {
            Err(error) if error.code() == Some(404) => {
                let missing = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
                self.client
                    .apply(&ResourceType::from(Kind::Namespace).collection(None).join(&namespace), &missing)
                    .await?;
                self.client.apply(&path, object).await.map(drop)
            }
            written => written.map(drop),
        }
    }
}
