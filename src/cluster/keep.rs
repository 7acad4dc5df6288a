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
    client::{Error, Resource},
    watch::to_json,
};
use crate::{
    builder::object::{Kind, at, put},
    lease::dns::short_digest,
    plan::{
        drift,
        observed::{APPLIED_ANNOTATION, metadata},
    },
};

/// Also bounds how fast two replicas with different settings can overwrite each other.
const PAUSE: Duration = Duration::from_secs(1);

/// One that is right and that we never wrote, such as the chart's Service, stays its maker's.
fn is_as_wanted(wanted: &Value, live: &Value) -> bool {
    let is_foreign = at(live, &["metadata", "annotations", APPLIED_ANNOTATION]).is_null();
    let mut wanted = wanted.clone();
    if is_foreign {
        put(&mut wanted, &["metadata"], Value::Null);
    }
    drift::holds(&wanted, live)
}

impl Cluster {
    /// Writes `wanted` whenever it is missing or differs, until dropped. Creates its namespace if need be.
    pub async fn keep(&self, resource: Resource, mut wanted: Value) {
        let digest = short_digest(wanted.to_string(), 16);
        put(&mut wanted, &["metadata", "annotations", APPLIED_ANNOTATION], digest);
        let (namespace, name) = (metadata(&wanted, "namespace"), metadata(&wanted, "name"));
        let api: Api<DynamicObject> = Api::namespaced_with(self.client.kube.clone(), &namespace, &resource.dynamic());
        let mut versions = pin!(watcher::watch_object(api, &name).default_backoff());
        while let Some(version) = versions.next().await {
            match version {
                Err(error) => {
                    tracing::warn!(kind = resource.kind, name, error = %super::watch::explain(error), "cannot watch");
                }
                Ok(live) => {
                    if live.is_some_and(|live| is_as_wanted(&wanted, &to_json(live))) {
                        continue;
                    }
                    let mut reported = String::new();
                    while let Err(error) = self.write_own(resource, &wanted).await {
                        if std::mem::replace(&mut reported, error.to_string()) != reported {
                            tracing::warn!(kind = resource.kind, name, %error, "cannot write; trying again");
                        }
                        tokio::time::sleep(PAUSE).await;
                    }
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    pub async fn write_own(&self, resource: Resource, object: &Value) -> Result<(), Error> {
        let namespace = metadata(object, "namespace");
        let path = resource.of(Some(&namespace)).join(&metadata(object, "name"));
        match self.client.apply(&path, object).await {
            Err(error) if error.code() == Some(404) => {
                let missing = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
                self.client.apply(&Resource::from(Kind::Namespace).of(None).join(&namespace), &missing).await?;
                self.client.apply(&path, object).await.map(drop)
            }
            written => written.map(drop),
        }
    }
}
