//! Keeps the index up to date, and says when it cannot.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    api::{Api, DynamicObject, ListParams, WatchEvent, WatchParams},
    runtime::watcher,
};
use serde_json::Value;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    client::KubeError,
    handle::Cluster,
    index::{Index, Origin},
    source::{WatchScope, WatchSource},
};
use crate::{
    base::{errors::LastError, json::put, time::add_duration},
    net::backoff::Backoff,
};

/// A watch that has lasted this long works.
const STEADY_AFTER: Duration = Duration::from_secs(15);
/// The pause after a list that failed, which costs the API server nothing.
const LIST_BACKOFF: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(3) };
/// The pause after a watch that failed. Each try begins with a list that works, which costs a lot.
const WATCH_BACKOFF: Backoff = Backoff { max: STEADY_AFTER, ..LIST_BACKOFF };
/// How often to look for an optional CRD on a cluster without it.
const OPTIONAL_RETRY: Duration = Duration::from_mins(1);
/// How long timeouts are held back after an outage. Kubernetes's own controllers need time to reconnect, and no pod
/// moves until they have: client-go backs off for up to a minute before it watches again, and once more before it
/// lists.
const OUTAGE_RECOVERY: Duration = Duration::from_secs(130);
/// A watch that is silent for longer is dead, as the API server ends each after the 290 s that kube asks for.
const MAX_SILENCE: Duration = Duration::from_secs(295);
/// The size of a list's page. A page is held as a tree while it is read, so this bounds the memory of a listing.
const MAX_PAGE_OBJECTS: u32 = 200;

/// Runs every watch. `missing` is notified when a CRD seems to be gone.
pub(crate) async fn run(cluster: Cluster, missing: Arc<Notify>) {
    let sources = WatchSource::all(&cluster.index.settings);
    let mut watches: JoinSet<()> =
        sources.into_iter().map(|source| keep_watching(cluster.clone(), source, missing.clone())).collect();
    watches.join_next().await;
}

impl Cluster {
    /// Fills the index, for a command that runs no watch.
    pub async fn list_once(&self) -> Result<(), KubeError> {
        for source in
            WatchSource::all(&self.index.settings).into_iter().filter(|source| *source != WatchSource::PullSecret)
        {
            let scope = source.scope(&self.index.settings);
            let collection = source.resource().collection(scope.namespace.as_deref());
            for object in self.client.list_if_served(&collection, &scope.labels.unwrap_or_default()).await? {
                self.index.put(source, &object, Origin::List);
            }
        }
        Ok(())
    }
}

/// The request that ended one round of listing and watching.
#[derive(Clone, Copy)]
enum FailedRequest {
    List,
    Watch,
}

/// One source's failures since its watch was last steady.
#[derive(Default)]
struct Failures {
    lists: u32,
    watches: u32,
    reported: LastError,
}

impl Failures {
    /// Counts a failure, and gives the pause before the next try.
    fn count(&mut self, request: FailedRequest) -> Duration {
        let (backoff, failures) = match request {
            FailedRequest::List => (LIST_BACKOFF, &mut self.lists),
            FailedRequest::Watch => (WATCH_BACKOFF, &mut self.watches),
        };
        let pause = backoff.pause(*failures);
        *failures = failures.saturating_add(1);
        pause
    }
}

/// Lists and then watches one source, and starts again after each error. Starting again from a list gives a clear
/// moment at which the index is whole, which resuming does not.
async fn keep_watching(cluster: Cluster, source: WatchSource, missing: Arc<Notify>) {
    let index = &cluster.index;
    let feed = Feed::new(&cluster, source);
    let mut failures = Failures::default();
    let mut is_in_outage = false;
    loop {
        let (request, error) = match feed.list().await {
            Err(error) => (FailedRequest::List, error),
            Ok(version) => {
                mark_synced(index, source, is_in_outage);
                is_in_outage = false;
                let listed_at = Instant::now();
                let error = feed.watch_until_error(version).await;
                if listed_at.elapsed() >= STEADY_AFTER {
                    failures = Failures::default();
                }
                (FailedRequest::Watch, error)
            }
        };
        if error.code() == Some(404) && source.is_optional() {
            // Without its CRD the source has no objects, as if its list were empty.
            index.begin_listing(source);
            index.end_listing(source, 0);
            mark_synced(index, source, false);
            sleep(OPTIONAL_RETRY).await;
            continue;
        }
        mark_unsynced(index, source);
        // 410 only says that the API server no longer has the events we missed.
        if error.code() != Some(410) {
            is_in_outage = index.sync_state.borrow().has_synced;
            if error.code() == Some(404) {
                missing.notify_one();
            }
            if failures.reported.is_new(&error) {
                let resource = source.resource().plural;
                tracing::warn!(resource, %error, "cannot watch; nothing is changed until it works again");
            }
        }
        sleep(failures.count(request)).await;
    }
}

/// Notes that the index has all of `source`. If that ends an outage, timeouts are held back for a while.
fn mark_synced(index: &Index, source: WatchSource, ends_outage: bool) {
    index.sync_state.send_modify(|sync_state| {
        sync_state.unsynced.remove(&source);
        sync_state.has_synced |= sync_state.unsynced.is_empty();
        if ends_outage {
            sync_state.timeouts_start_at = add_duration(Timestamp::now(), OUTAGE_RECOVERY);
        }
    });
}

fn mark_unsynced(index: &Index, source: WatchSource) {
    index.sync_state.send_modify(|sync_state| {
        sync_state.unsynced.insert(source);
    });
}

/// The requests that bring one source's objects into the index.
///
/// kube's `watcher` hides the list's resource version, and the index needs that to tell a late reply from news.
struct Feed<'a> {
    index: &'a Index,
    source: WatchSource,
    scope: WatchScope,
    api: Api<DynamicObject>,
}

impl<'a> Feed<'a> {
    fn new(cluster: &'a Cluster, source: WatchSource) -> Self {
        let scope = source.scope(&cluster.index.settings);
        let resource = source.resource().dynamic();
        let api = match &scope.namespace {
            Some(namespace) => Api::namespaced_with(cluster.client.kube.clone(), namespace, &resource),
            None => Api::all_with(cluster.client.kube.clone(), &resource),
        };
        Self { index: &cluster.index, source, scope, api }
    }

    /// Replaces the source's objects in the index, and gives the resource version to watch from.
    async fn list(&self) -> Result<String, KubeError> {
        let mut params = ListParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            limit: Some(MAX_PAGE_OBJECTS),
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
                let version = require_version(page.metadata.resource_version)?;
                self.index.end_listing(self.source, version.parse().unwrap_or(0));
                return Ok(version);
            }
        }
    }

    /// Sends one watch request after another, starting from `version`, and gives the first error.
    async fn watch_until_error(&self, mut version: String) -> KubeError {
        loop {
            if let Err(error) = self.watch(&mut version).await {
                return error;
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
        let Ok(events) = timeout(MAX_SILENCE, self.api.watch(&params, version)).await else { return Ok(()) };
        let mut events = pin!(events?);
        while let Ok(Some(event)) = timeout(MAX_SILENCE, events.next()).await {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    *version = require_version(object.metadata.resource_version.clone())?;
                    self.index.put(self.source, &to_json(object), Origin::Watch);
                }
                WatchEvent::Deleted(object) => {
                    *version = require_version(object.metadata.resource_version.clone())?;
                    self.index.delete(self.source, &to_json(object));
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(())
    }
}

fn require_version(version: Option<String>) -> Result<String, KubeError> {
    let version = version.filter(|version| !version.is_empty());
    version.ok_or_else(|| KubeError::Unreachable("its reply has no resource version".into()))
}

/// Converts an error of kube's `watcher` into ours.
pub(super) fn explain(error: watcher::Error) -> KubeError {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other @ watcher::Error::NoResourceVersion => KubeError::Unreachable(other.to_string()),
    }
}

/// Converts an object to JSON without `apiVersion`, `kind` and `managedFields`.
pub(super) fn to_json(object: DynamicObject) -> Value {
    let DynamicObject { mut metadata, mut data, .. } = object;
    metadata.managed_fields = None;
    put(&mut data, &["metadata"], serde_json::to_value(metadata).unwrap_or_default());
    data
}

#[cfg(test)]
mod tests;
