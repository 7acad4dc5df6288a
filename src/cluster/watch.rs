//! Keeps the index up to date, and says when it cannot.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    api::{Api, DynamicObject},
    runtime::watcher::{self, Event},
};
use serde_json::Value;
use tokio::sync::Notify;

use super::{Cluster, client::Error, index::Origin, last_error::LastError, source::Source};
use crate::plan::later;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(3);
/// A watch that has lasted this long works.
const STEADY: Duration = Duration::from_secs(15);
/// How often to look for an optional CRD on a cluster without it.
const OPTIONAL_RETRY: Duration = Duration::from_mins(1);
/// After an outage Kubernetes's own controllers need time to reconnect, and no pod moves until they have.
/// client-go backs off for up to a minute before it watches again, and once more before it lists.
const RECOVERY: Duration = Duration::from_secs(130);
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
    pub async fn list_once(&self) -> Result<(), Error> {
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
            set_sight(&cluster, source, true, std::mem::take(&mut was_cut_off));
            listed = Some(tokio::time::Instant::now());
        })
        .await;
        if listed.is_some_and(|since| since.elapsed() >= STEADY) {
            (pause, reported) = (FIRST_RETRY, LastError::default());
        }
        if error.code() == Some(404) && source.is_optional() {
            cluster.index.begin_listing(source);
            cluster.index.end_listing(source);
            set_sight(&cluster, source, true, false);
            tokio::time::sleep(OPTIONAL_RETRY).await;
            continue;
        }
        set_sight(&cluster, source, false, false);
        // 410 only says that the API server no longer has the events we missed.
        if error.code() != Some(410) {
            was_cut_off = cluster.index.sight.borrow().ever_complete;
            if error.code() == Some(404) {
                missing.notify_one();
            }
            if reported.is_new(&error) {
                tracing::warn!(resource = source.resource().plural, %error, "cannot watch; nothing is changed until it works again");
            }
        }
        // A list that fails costs nothing. One that works, before a watch that does not, costs a lot.
        let longest = if listed.is_some() { STEADY } else { LAST_RETRY };
        tokio::time::sleep(pause.min(longest)).await;
        pause = (pause * 2).min(longest);
    }
}

fn set_sight(cluster: &Cluster, source: Source, sees: bool, was_cut_off: bool) {
    cluster.index.sight.send_modify(|sight| {
        if sees {
            sight.blind.remove(&source)
        } else {
            sight.blind.insert(source)
        };
        sight.ever_complete |= sight.blind.is_empty();
        if was_cut_off {
            sight.since = later(Timestamp::now(), RECOVERY);
        }
    });
}

/// Lists and then watches, until the first error. Starting again from a list gives a clear moment at which
/// the index is whole, which resuming does not.
async fn follow(cluster: &Cluster, source: Source, mut on_listed: impl FnMut()) -> Error {
    let (index, scope, resource) = (&cluster.index, source.scope(&cluster.index.settings), source.resource().dynamic());
    let api: Api<DynamicObject> = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(cluster.client.kube.clone(), namespace, &resource),
        None => Api::all_with(cluster.client.kube.clone(), &resource),
    };
    let config = watcher::Config { label_selector: scope.labels, field_selector: scope.fields, ..Default::default() };
    let mut events = pin!(watcher::watcher(api, config.page_size(PAGE)));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => index.begin_listing(source),
            Ok(Event::InitApply(object)) => index.put(source, &to_json(object), Origin::List),
            Ok(Event::InitDone) => {
                index.end_listing(source);
                on_listed();
            }
            Ok(Event::Apply(object)) => index.put(source, &to_json(object), Origin::Watch),
            Ok(Event::Delete(object)) => index.delete(source, &to_json(object)),
            Err(error) => return explain(error),
        }
    }
    Error::Unreachable("the watch ended".into())
}

pub(super) fn explain(error: watcher::Error) -> Error {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other @ watcher::Error::NoResourceVersion => Error::Unreachable(other.to_string()),
    }
}

pub(super) fn to_json(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Value {
    metadata.managed_fields = None;
    crate::json::put(&mut data, &["metadata"], serde_json::to_value(metadata).unwrap_or_default());
    data
}
