//! The simulated daemon. Every decision is the production code's, and so is the index. These files only stand in for
//! the I/O around them: storing requests, reconciling leases, executing plans and driving a change of commit levels.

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

use super::model::{Cluster, api_server::WatchEvent};
use crate::{
    cluster::index::{Index, Origin},
    lease::LeaseNamespace,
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
}

impl Daemon {
    /// Starts a daemon, whose index has listed everything in `cluster`.
    pub fn start(settings: Settings, cluster: &mut Cluster) -> Self {
        let queue = Arc::<Mutex<BTreeSet<LeaseNamespace>>>::default();
        let changed = queue.clone();
        let index = Index::new(settings, move |lease| {
            changed.lock().unwrap().insert(lease.clone());
        });
        for (source, object) in cluster.list_everything() {
            index.put(source, &object, Origin::List);
        }
        Self { index, started: cluster.now, queue, states: BTreeMap::new(), planned: Vec::new() }
    }

    pub fn receive_watch_events(&self, cluster: &mut Cluster) {
        for (source, change) in cluster.take_changes() {
            match change {
                WatchEvent::Put(object) => self.index.put(source, &object, Origin::Watch),
                WatchEvent::Deleted(object) => self.index.delete(source, &object),
            }
        }
    }

    /// When the daemon next has something to do, if nothing changes before.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        if !self.planned.is_empty() || !self.queue.lock().unwrap().is_empty() {
            return Some(now);
        }
        self.states.values().filter_map(|state| state.wake).chain(self.next_tuning_wake(now)).min()
    }
}
