//! The simulated daemon. Every decision is the production code's, and so is the index. These files only stand in for
//! the I/O around them: storing requests, reconciling leases, executing plans, draining nodes and driving a change
//! of commit levels.

mod blocks;
mod drain;
mod executor;
mod intake;
mod reconcile;
mod tuner;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

pub use executor::Wire;
pub use intake::Answer;
use jiff::Timestamp;
use reconcile::{Planned, ReconcileState};
use serde::Serialize;
use serde_json::json;

use super::model::{
    Cluster, Place, RECORDS,
    api_server::{WatchEvent, refusal},
};
use crate::{
    builder::object::Kind,
    cluster::{
        client::KubeError,
        index::{Index, Origin},
        source::WatchSource,
    },
    lease::LeaseNamespace,
    record::versioned::Versioned,
    settings::Settings,
};

/// One process. Dropping it loses all that it has not stored.
pub struct Daemon {
    pub index: Index,
    pub started: Timestamp,
    /// The namespaces of the leases that need another look.
    queue: Arc<Mutex<BTreeSet<LeaseNamespace>>>,
    states: BTreeMap<LeaseNamespace, ReconcileState>,
    /// The plans that have been made and not yet acted on.
    planned: Vec<Planned>,
    /// The watch that is broken, with the events that it has missed.
    broken_watch: Option<(WatchSource, Vec<WatchEvent>)>,
}

impl Daemon {
    /// Starts a daemon, whose index has listed everything in `cluster` but the `forbidden` kind.
    pub fn start(settings: Settings, cluster: &mut Cluster, forbidden: Option<Kind>) -> Self {
        let queue = Arc::<Mutex<BTreeSet<LeaseNamespace>>>::default();
        let changed = queue.clone();
        let sources = WatchSource::all(&settings);
        let index = Index::new(settings, move |change| {
            changed.lock().unwrap().insert(change.namespace);
        });
        for source in sources {
            index.sync_state.send_modify(|state| state.mark_synced(source));
        }
        let mut daemon = Self {
            index,
            started: cluster.now,
            queue,
            states: BTreeMap::new(),
            planned: Vec::new(),
            broken_watch: None,
        };
        daemon.set_forbidden(forbidden);
        for (source, object) in cluster.list_everything() {
            daemon.receive(source, WatchEvent::Put(object), Origin::List);
        }
        daemon
    }

    /// Breaks the watch of the `forbidden` kind, and lets the one that was broken catch up.
    pub fn set_forbidden(&mut self, forbidden: Option<Kind>) {
        if let Some((source, missed)) = self.broken_watch.take() {
            for event in missed {
                self.receive(source, event, Origin::Watch);
            }
            self.index.sync_state.send_modify(|state| state.mark_synced(source));
            self.wake_those_awaiting_a_watch();
        }
        if let Some(source) = forbidden.map(WatchSource::Objects) {
            self.index.sync_state.send_modify(|state| state.mark_broken(source, &refusal(403, "it is forbidden")));
            self.broken_watch = Some((source, Vec::new()));
        }
    }

    pub fn receive_watch_events(&mut self, cluster: &mut Cluster) {
        for (source, event) in cluster.take_changes() {
            self.receive(source, event, Origin::Watch);
        }
    }

    fn receive(&mut self, source: WatchSource, event: WatchEvent, origin: Origin) {
        match (&mut self.broken_watch, event) {
            (Some((broken, missed)), event) if *broken == source => missed.push(event),
            (_, WatchEvent::Put(object)) => self.index.put(source, &object, origin),
            (_, WatchEvent::Deleted(object)) => self.index.delete(source, &object),
        }
    }

    /// Writes `new` in place of `old`, if they differ, as the record called `name` of which there is only one.
    fn replace_singleton<Spec: PartialEq + Serialize>(
        &self,
        wire: &mut Wire,
        source: WatchSource,
        name: &str,
        old: &Versioned<Spec>,
        new: &Spec,
    ) -> Result<(), KubeError> {
        if old.spec == *new {
            return Ok(());
        }
        let place = Place::record(source, name);
        self.write(wire, &place, |cluster| {
            if old.resource_version.is_empty() {
                return cluster.create(&place, json!({"metadata": {"name": name, "namespace": RECORDS}, "spec": new}));
            }
            cluster.require(&place, "resourceVersion", &old.resource_version)?;
            cluster.update(&place, |record| record["spec"] = json!(new))
        })
    }

    /// When the daemon next has something to do, if nothing changes before.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        if !self.planned.is_empty() || !self.queue.lock().unwrap().is_empty() {
            return Some(now);
        }
        self.states
            .values()
            .filter_map(|state| state.wake)
            .chain(self.next_tuning_wake(now))
            .chain(self.next_drain_wake())
            .min()
    }
}
