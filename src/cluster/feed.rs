//! The requests that bring one source's objects into the index.
//!
//! kube's `watcher` hides the list's resource version, which the index needs to tell a late reply from news, and the
//! `Retry-After` of a refusal. It also gives a list no deadline.

use std::{io, time::Duration};

use futures::TryStreamExt;
use http_body_util::BodyDataStream;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt},
    time::timeout,
};
use tokio_util::io::StreamReader;

use super::{
    client::{ApiPath, KubeError},
    handle::Cluster,
    index::Origin,
    reply::{self, Header, Page, PageMetadata, Trimmed, WatchEvent, WatchEventType},
    source::{WatchScope, WatchSource},
    transport::{ApiRequest, encode_query},
};
use crate::base::errors::root_cause;

/// How long the API server is asked to keep a watch open. Its end proves that the connection works.
pub(super) const WATCH_SECONDS: u64 = 50;
/// A watch that is silent for this long has lost its connection, since the API server would have ended it.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 10);

/// Lists and watches one source.
pub(super) struct Feed<'a> {
    cluster: &'a Cluster,
    source: WatchSource,
    scope: WatchScope,
    collection: ApiPath,
}

impl<'a> Feed<'a> {
    pub fn new(cluster: &'a Cluster, source: WatchSource) -> Self {
        let scope = source.scope(&cluster.index.settings);
        let collection = source.resource().collection(scope.namespace.as_deref());
        Self { cluster, source, scope, collection }
    }

    /// Replaces the source's objects in the index, and gives the resource version to watch from.
    pub async fn list(&self) -> Result<String, KubeError> {
        let index = &self.cluster.index;
        index.begin_listing(self.source);
        let version = self
            .each_page(|body| {
                let page: Page<Trimmed> = reply::parse(body)?;
                for Trimmed(object) in page.items.into_iter().flatten() {
                    index.put(self.source, &object, Origin::List);
                }
                Ok(page.metadata)
            })
            .await?;
        index.end_listing(self.source, version.parse().unwrap_or(0));
        Ok(version)
    }

    /// Reads the source's objects beside its watch, and stores those that the watch has not reported yet.
    pub async fn refresh(&self) -> Result<(), KubeError> {
        let listed = self.each_page(|body| {
            let page: Page<&RawValue> = reply::parse(body)?;
            for object in page.items.into_iter().flatten() {
                self.put_if_new(object, Origin::Read)?;
            }
            Ok(page.metadata)
        });
        listed.await.map(drop)
    }

    /// Gives each page of a list to `read`, and then gives the list's resource version.
    async fn each_page(&self, read: impl Fn(&[u8]) -> Result<PageMetadata, KubeError>) -> Result<String, KubeError> {
        require_version(self.cluster.client.each_page(&self.collection, &self.selectors(), read).await?)
    }

    /// Whether the cluster is at an earlier resource version than `version`, as it is after etcd has been restored. A
    /// watch from `version` would then skip events, and give no error.
    pub async fn is_behind(&self, version: &str) -> Result<bool, KubeError> {
        // With no label selector the API server reads one object. A role may allow only the object that a field names.
        let query =
            encode_query(&[("limit", "1"), ("fieldSelector", self.scope.fields.as_deref().unwrap_or_default())]);
        let body = self.cluster.client.transport.send(&ApiRequest::get(&self.collection, &query)).await?;
        let page: Page<IgnoredAny> = reply::parse(&body)?;
        Ok(page.metadata.resource_version.parse::<u64>().ok() < version.parse().ok())
    }

    /// Opens a watch of the events after `version`.
    pub async fn watch(&self, version: &str) -> Result<impl AsyncBufRead + Unpin + use<>, KubeError> {
        let parameters = [
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &WATCH_SECONDS.to_string()),
        ];
        let query = encode_query(&[parameters.as_slice(), &self.selectors()].concat());
        let body = self.cluster.client.transport.open_stream(&ApiRequest::get(&self.collection, &query)).await?;
        Ok(StreamReader::new(BodyDataStream::new(body).map_err(|error| io::Error::other(root_cause(&error)))))
    }

    /// Takes a watch's `events` into the index until it ends, and moves `version` along.
    pub async fn follow(&self, mut events: impl AsyncBufRead + Unpin, version: &mut String) -> Result<(), KubeError> {
        loop {
            let mut line = Vec::new();
            let read = timeout(MAX_SILENCE, events.read_until(b'\n', &mut line)).await;
            let silent = |_| KubeError::Unreachable(format!("a watch has been silent for {MAX_SILENCE:?}"));
            if read.map_err(silent)?.map_err(|error| KubeError::Unreachable(error.to_string()))? == 0 {
                return Ok(());
            }
            *version = require_version(self.take(&reply::parse(&line)?)?)?;
        }
    }

    /// Takes one event into the index, and gives its resource version.
    fn take(&self, event: &WatchEvent<'_>) -> Result<String, KubeError> {
        #[derive(Deserialize)]
        struct Status {
            code: u16,
            #[serde(default)]
            message: String,
        }
        let json = event.object.get().as_bytes();
        match event.r#type {
            WatchEventType::Added | WatchEventType::Modified => self.put_if_new(event.object, Origin::Watch),
            WatchEventType::Deleted => {
                let Trimmed(object) = reply::parse(json)?;
                self.cluster.index.delete(self.source, &object);
                Ok(reply::parse::<Header>(json)?.metadata.resource_version)
            }
            WatchEventType::Bookmark => Ok(reply::parse::<Header>(json)?.metadata.resource_version),
            WatchEventType::Error => {
                let Status { code, message } = reply::parse(json)?;
                Err(KubeError::Refused { code, message })
            }
        }
    }

    /// Stores an object, and gives its resource version. One that the index has at that version, as it has the reply to
    /// each of our own writes, is not even parsed.
    fn put_if_new(&self, object: &RawValue, origin: Origin) -> Result<String, KubeError> {
        let index = &self.cluster.index;
        let json = object.get().as_bytes();
        let Header { metadata } = reply::parse(json)?;
        let known = index.version_of(self.source, &metadata.namespace, &metadata.name);
        match known.filter(|known| metadata.resource_version.parse() == Ok(*known)) {
            Some(version) if origin == Origin::Watch => index.note_watched(self.source, version),
            Some(_) => {}
            None => index.put(self.source, &reply::parse::<Trimmed>(json)?.0, origin),
        }
        Ok(metadata.resource_version)
    }

    /// The source's selectors, as query parameters.
    fn selectors(&self) -> [(&str, &str); 2] {
        let selectors = [("labelSelector", &self.scope.labels), ("fieldSelector", &self.scope.fields)];
        selectors.map(|(name, selector)| (name, selector.as_deref().unwrap_or_default()))
    }
}

fn require_version(version: String) -> Result<String, KubeError> {
    if version.is_empty() {
        Err(KubeError::Unreachable("its reply has no resource version".into()))
    } else {
        Ok(version)
    }
}
