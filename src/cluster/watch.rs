//! Keeps the index up to date, and says when it cannot.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    api::{Api, DynamicObject, ListParams, WatchEvent, WatchParams},
    runtime::watcher,
};
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use super::{
    Cluster,
    client::KubeError,
    index::{Index, Origin},
    source::{Source, WatchScope},
};
use crate::base::{errors::LastError, time::later};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(3);
/// A watch that has lasted this long works.
const STEADY: Duration = Duration::from_secs(15);
/// How often to look for an optional CRD on a cluster without it.
const OPTIONAL_RETRY: Duration = Duration::from_mins(1);
/// After an outage Kubernetes's own controllers need time to reconnect, and no pod moves until they have.
/// client-go backs off for up to a minute before it watches again, and once more before it lists.
const RECOVERY: Duration = Duration::from_secs(130);
/// The API server ends a watch after the 290 s that kube asks for, so one that is silent for longer is dead.
const SILENCE: Duration = Duration::from_secs(295);
/// A page is held as a tree while it is read, so this bounds the memory of a listing.
const PAGE: u32 = 200;

/// Runs every watch. `missing` is notified when a CRD seems to be gone.
pub(crate) async fn run(cluster: Cluster, missing: Arc<Notify>) {
    let sources = Source::all(&cluster.index.settings);
    let mut watches: tokio::task::JoinSet<()> =
        sources.into_iter().map(|source| keep_watching(cluster.clone(), source, missing.clone())).collect();
    watches.join_next().await;
}

impl Cluster {
    /// Fills the index, for a command that runs no watch.
    pub async fn list_once(&self) -> Result<(), KubeError> {
        for source in Source::all(&self.index.settings).into_iter().filter(|source| *source != Source::PullSecret) {
            let scope = source.scope(&self.index.settings);
            let collection = source.resource().of(scope.namespace.as_deref());
            for object in self.client.list_if_served(&collection, &scope.labels.unwrap_or_default()).await? {
                self.index.put(source, &object, Origin::List);
            }
        }
        Ok(())
    }
}

async fn keep_watching(cluster: Cluster, source: Source, missing: Arc<Notify>) {
    let (mut pause, mut reported, mut was_cut_off) = (FIRST_RETRY, LastError::default(), false);
    loop {
        let mut listed = None;
        let error = follow(&cluster, source, || {
            set_synced(&cluster, source, true, std::mem::take(&mut was_cut_off));
            listed = Some(tokio::time::Instant::now());
        })
        .await;
        if listed.is_some_and(|since| since.elapsed() >= STEADY) {
            (pause, reported) = (FIRST_RETRY, LastError::default());
        }
        if error.code() == Some(404) && source.is_optional() {
            cluster.index.begin_listing(source);
            cluster.index.end_listing(source, 0);
            set_synced(&cluster, source, true, false);
            tokio::time::sleep(OPTIONAL_RETRY).await;
            continue;
        }
        set_synced(&cluster, source, false, false);
        // 410 only says that the API server no longer has the events we missed.
        if error.code() != Some(410) {
            was_cut_off = cluster.index.sync_state.borrow().has_synced;
            if error.code() == Some(404) {
                missing.notify_one();
            }
            if reported.is_new(&error) {
                tracing::warn!(resource = source.resource().plural, %error, "cannot watch; nothing is changed until it works again");
            }
        }
        // A list that fails costs nothing. One that works, before a watch that does not, costs a lot.
        let max = if listed.is_some() { STEADY } else { LAST_RETRY };
        tokio::time::sleep(pause.min(max)).await;
        pause = (pause * 2).min(max);
    }
}

fn set_synced(cluster: &Cluster, source: Source, is_synced: bool, was_cut_off: bool) {
    cluster.index.sync_state.send_modify(|sync_state| {
        if is_synced {
            sync_state.unsynced.remove(&source)
        } else {
            sync_state.unsynced.insert(source)
        };
        sync_state.has_synced |= sync_state.unsynced.is_empty();
        if was_cut_off {
            sync_state.timeouts_start_at = later(Timestamp::now(), RECOVERY);
        }
    });
}

/// Lists and then watches, until the first error. Starting again from a list gives a clear moment at which
/// the index is whole, which resuming does not.
///
/// kube's `watcher` hides the list's resource version, and the index needs that to tell a late reply from news.
async fn follow(cluster: &Cluster, source: Source, mut on_listed: impl FnMut()) -> KubeError {
    let scope = source.scope(&cluster.index.settings);
    let resource = source.resource().dynamic();
    let api: Api<DynamicObject> = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(cluster.client.kube.clone(), namespace, &resource),
        None => Api::all_with(cluster.client.kube.clone(), &resource),
    };
    let feed = Feed { index: &cluster.index, source, scope, api };
    let mut version = match feed.list().await {
        Ok(version) => version,
        Err(error) => return error,
    };
    on_listed();
    loop {
        if let Err(error) = feed.watch(&mut version).await {
            return error;
        }
    }
}

/// The requests that bring one source's objects into the index.
struct Feed<'a> {
    index: &'a Index,
    source: Source,
    scope: WatchScope,
    api: Api<DynamicObject>,
}

impl Feed<'_> {
    /// Replaces the source's objects in the index, and gives the resource version to watch from.
    async fn list(&self) -> Result<String, KubeError> {
        let mut params = ListParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        self.index.begin_listing(self.source);
        loop {
            let page = self.api.list(&params).await?;
            for object in page.items {
                self.index.put(self.source, &to_json(object), Origin::List);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = required(page.metadata.resource_version)?;
                self.index.end_listing(self.source, version.parse().unwrap_or(0));
                return Ok(version);
            }
        }
    }

    /// Follows one watch request until it ends or falls silent, and moves `version` along.
    async fn watch(&self, version: &mut String) -> Result<(), KubeError> {
        let params = WatchParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            ..WatchParams::default()
        };
        let Ok(events) = timeout(SILENCE, self.api.watch(&params, version)).await else { return Ok(()) };
        let mut events = pin!(events?);
        while let Ok(Some(event)) = timeout(SILENCE, events.next()).await {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    *version = required(object.metadata.resource_version.clone())?;
                    self.index.put(self.source, &to_json(object), Origin::Watch);
                }
                WatchEvent::Deleted(object) => {
                    *version = required(object.metadata.resource_version.clone())?;
                    self.index.delete(self.source, &to_json(object));
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }
}

fn required(version: Option<String>) -> Result<String, KubeError> {
    let version = version.filter(|version| !version.is_empty());
    version.ok_or_else(|| KubeError::Unreachable("its reply has no resource version".into()))
}

pub(super) fn explain(error: watcher::Error) -> KubeError {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other @ watcher::Error::NoResourceVersion => KubeError::Unreachable(other.to_string()),
    }
}

pub(super) fn to_json(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Value {
    metadata.managed_fields = None;
    crate::base::json::put(&mut data, &["metadata"], serde_json::to_value(metadata).unwrap_or_default());
    data
}

#[cfg(test)]
mod tests;
