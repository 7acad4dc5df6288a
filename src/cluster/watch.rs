//! Keeps the index up to date, and says when it cannot.

use std::{convert::Infallible, mem::take, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{client::KubeError, feed::Feed, handle::Cluster, source::WatchSource};
use crate::{base::errors::LastError, net::backoff::Backoff};

/// A watch that has lasted this long works.
const STEADY_AFTER: Duration = Duration::from_secs(15);
/// The pause after a request that got no answer, which costs the API server nothing.
const UNREACHABLE_BACKOFF: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(3) };
/// The pause after a request that the API server refused.
const REFUSED_BACKOFF: Backoff = Backoff { max: STEADY_AFTER, ..UNREACHABLE_BACKOFF };
/// How long a resumed watch gets to bring the events that were missed, or the error that they are gone.
const CATCH_UP: Duration = Duration::from_millis(500);
/// A watch that was broken for longer than this was in an outage, and not just cut off.
const MAX_INTERRUPTION: Duration = Duration::from_secs(1);
/// How many times a 404 or a cache that is filling is no fault at the start. The API server takes a moment to serve a CRD that was just installed.
const TRIES_FOR_A_NEW_CRD: u32 = 5;
/// How often to look for an optional CRD on a cluster without it.
const OPTIONAL_RETRY: Duration = Duration::from_mins(1);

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
        for source in WatchSource::all(&self.index.settings) {
            if source == WatchSource::PullSecret {
                continue;
            }
            match Feed::new(self, source).list().await {
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => self.index.sync_state.send_modify(|state| state.mark_synced(source)),
            }
        }
        Ok(())
    }
}

/// Lists and then watches one source. After an error it goes on from where it was, and lists again only if it must.
async fn keep_watching(cluster: Cluster, source: WatchSource, missing: Arc<Notify>) {
    let index = &cluster.index;
    let mut watch = Watch::new(&cluster, source);
    loop {
        let Err(error) = watch.run().await;
        if matches!(error.code(), Some(404 | 410)) {
            watch.version = None;
        }
        match error.code() {
            Some(404) if source.is_optional() => {
                // Without its CRD the source has no objects, as if its list were empty.
                index.begin_listing(source);
                index.end_listing(source, 0);
                watch.health.mark_synced();
                sleep(OPTIONAL_RETRY).await;
            }
            // The API server no longer has the events that we missed.
            Some(410) => {
                index.sync_state.send_modify(|state| state.mark_listing(source));
                sleep(watch.health.count_failure(&error)).await;
            }
            code => {
                if code == Some(404) {
                    missing.notify_one();
                }
                let is_being_installed = (code == Some(404) || error.is_cache_filling()) && watch.health.is_new();
                if !is_being_installed {
                    watch.health.mark_broken(&error);
                }
                sleep(watch.health.count_failure(&error)).await;
            }
        }
    }
}

/// One source's watch, across its requests.
struct Watch<'a> {
    feed: Feed<'a>,
    /// The resource version up to which the index has every event. `None` if the source must be listed.
    version: Option<String>,
    health: WatchHealth<'a>,
}

impl<'a> Watch<'a> {
    fn new(cluster: &'a Cluster, source: WatchSource) -> Self {
        let health = WatchHealth {
            cluster,
            source,
            failures: 0,
            synced_since: None,
            broken_since: None,
            reported: LastError::default(),
        };
        Self { feed: Feed::new(cluster, source), version: None, health }
    }

    /// Sends one watch request after another, until one fails.
    async fn run(&mut self) -> Result<Infallible, KubeError> {
        let Self { feed, version, health } = self;
        if let Some(known) = version
            && feed.is_behind(known).await?
        {
            *version = None;
        }
        let is_resumed = version.is_some();
        let version = match version {
            Some(known) => known,
            None => version.insert(feed.list().await?),
        };
        let mut is_first_request = true;
        loop {
            let caught_up_at = Instant::now() + CATCH_UP;
            // A list alone proves nothing: a role can allow it and forbid the watch.
            let events = feed.watch(version).await?;
            let is_first = take(&mut is_first_request);
            if is_first && !is_resumed {
                health.mark_synced();
            }
            let mut following = pin!(feed.follow(events, version));
            let has_ended = timeout(CATCH_UP, &mut following).await.ok().transpose()?.is_some();
            if has_ended {
                // Something ends each watch at once, and must not make this a busy loop.
                sleep_until(caught_up_at).await;
            }
            if is_first && is_resumed {
                health.mark_synced();
            }
            if !has_ended {
                following.await?;
            }
        }
    }
}

/// One source's failures, and its part of the index's sync state.
struct WatchHealth<'a> {
    cluster: &'a Cluster,
    source: WatchSource,
    /// The number of failures since the watch was last steady.
    failures: u32,
    synced_since: Option<Instant>,
    broken_since: Option<Instant>,
    reported: LastError,
}

impl WatchHealth<'_> {
    /// Whether the watch has never worked, and has been tried only a few times.
    fn is_new(&self) -> bool {
        self.failures < TRIES_FOR_A_NEW_CRD && !self.cluster.index.sync_state.borrow().was_synced(self.source)
    }

    /// Counts a failure, and gives the pause before the next try. The transport adds what a `Retry-After` asks for.
    fn count_failure(&mut self, error: &KubeError) -> Duration {
        if self.synced_since.take().is_some_and(|since| since.elapsed() >= STEADY_AFTER) {
            self.failures = 0;
        }
        let backoff = if error.code().is_some() { REFUSED_BACKOFF } else { UNREACHABLE_BACKOFF };
        let pause = backoff.pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        pause
    }

    fn mark_broken(&mut self, error: &KubeError) {
        self.broken_since.get_or_insert_with(Instant::now);
        self.cluster.index.sync_state.send_modify(|state| state.mark_broken(self.source, error));
        if self.reported.is_new(error) {
            let resource = self.source.resource().plural;
            tracing::warn!(resource, %error, "cannot watch, so {} until it works again", self.source.feature().effect);
        }
    }

    fn mark_synced(&mut self) {
        let sync_state = &self.cluster.index.sync_state;
        if sync_state.borrow().is_synced(self.source) {
            return;
        }
        self.synced_since = Some(Instant::now());
        let broken_for = self.broken_since.take().map(|since| since.elapsed());
        if broken_for.is_some() {
            tracing::info!(resource = self.source.resource().plural, "watching again");
            self.reported.clear();
        }
        // A watch that keeps being cut off must not keep every revision from timing out.
        let ends_outage = self.source.is_essential() && broken_for.is_some_and(|time| time > MAX_INTERRUPTION);
        sync_state.send_modify(|state| {
            if ends_outage && state.has_synced {
                state.note_recovery();
            }
            state.mark_synced(self.source);
        });
    }
}

#[cfg(test)]
mod tests;
