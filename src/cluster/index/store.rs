//! The index itself: its locks, its subscribers, and the values that are derived from its contents on demand.

use std::{
    mem::take,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use tokio::sync::{broadcast, watch};

use super::{contents::Contents, versions::NamespacedName};
use crate::{
    capacity::{lease_allocation, ledger::Ledger},
    cluster::{environment::Environment, source::WatchSource, sync_state::SyncState},
    lease::LeaseNamespace,
    observed::{lease::Observed, priority::Priority},
    settings::Settings,
};

/// How many changes a subscriber to all leases may fall behind, before it must look at every lease again.
const MAX_UNREAD_CHANGES: usize = 1024;

/// A lease that needs another look.
pub(crate) struct LeaseChange {
    pub namespace: LeaseNamespace,
    pub priority: Priority,
}

/// The daemon's cache of the cluster.
pub(crate) struct Index {
    /// The settings as the operator gave them; see [`Self::environment`] for those in force.
    pub(in crate::cluster) settings: Settings,
    contents: RwLock<Contents>,
    /// The running sums of capacity. It is locked before `contents`, never after.
    ledger: Mutex<Ledger>,
    pub sync_state: watch::Sender<SyncState>,
    all_changes: broadcast::Sender<LeaseNamespace>,
    on_change: Box<dyn Fn(LeaseChange) + Send + Sync>,
}

impl Index {
    pub fn new(settings: Settings, on_change: impl Fn(LeaseChange) + Send + Sync + 'static) -> Self {
        let sync_state = SyncState::new(&WatchSource::all(&settings));
        Self {
            settings,
            contents: RwLock::default(),
            ledger: Mutex::default(),
            sync_state: watch::Sender::new(sync_state),
            all_changes: broadcast::Sender::new(MAX_UNREAD_CHANGES),
            on_change: Box::new(on_change),
        }
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the contents for a change that no lease needs to hear of.
    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the contents, and then reports each lease that the change touched.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut Contents)) {
        let mut contents = self.write();
        edit(&mut contents);
        let mut changes = Vec::new();
        for namespace in take(&mut contents.changed) {
            let priority = contents.leases.get(&namespace).map_or(Priority::Repair, |lease| Priority::of(lease));
            changes.push(LeaseChange { namespace, priority });
        }
        if take(&mut contents.has_new_environment) {
            let all = contents.leases.keys().cloned();
            changes.extend(all.map(|namespace| LeaseChange { namespace, priority: Priority::Sweep }));
        }
        for LeaseChange { namespace, .. } in &changes {
            let Some(subscribers) = contents.subscribers.get(namespace) else { continue };
            if subscribers.send(()).is_err() {
                contents.subscribers.remove(namespace);
            }
        }
        drop(contents);
        if self.all_changes.receiver_count() > 0 {
            for LeaseChange { namespace, .. } in &changes {
                let _ = self.all_changes.send(namespace.clone());
            }
        }
        changes.into_iter().for_each(&self.on_change);
    }

    /// The key of the object called `name` in the manifests namespace.
    pub(super) fn record_key(&self, name: &str) -> NamespacedName {
        NamespacedName { namespace: self.settings.manifest_namespace.clone(), name: name.into() }
    }

    /// What is known of the lease in `namespace`. It is empty if nothing is.
    pub fn lease(&self, namespace: &LeaseNamespace) -> Arc<Observed> {
        self.read().leases.get(namespace).cloned().unwrap_or_default()
    }

    /// Every lease of which anything is known, with its namespace.
    pub fn leases(&self) -> Vec<(LeaseNamespace, Arc<Observed>)> {
        self.read().leases.iter().map(|(namespace, lease)| (namespace.clone(), lease.clone())).collect()
    }

    /// Gives a receiver that wakes whenever the lease changes.
    pub fn subscribe(&self, namespace: &LeaseNamespace) -> watch::Receiver<()> {
        if let Some(subscribers) = self.read().subscribers.get(namespace) {
            return subscribers.subscribe();
        }
        let mut contents = self.write();
        if contents.subscribers.len() > 2 * contents.leases.len() {
            contents.subscribers.retain(|_, subscribers| subscribers.receiver_count() > 0);
        }
        contents.subscribers.entry(namespace.clone()).or_default().subscribe()
    }

    /// Gives a receiver of the namespace of each lease that changes.
    pub fn subscribe_to_all(&self) -> broadcast::Receiver<LeaseNamespace> {
        self.all_changes.subscribe()
    }

    /// The settings in force: the operator's, with what was discovered in the cluster.
    pub fn environment(&self) -> Arc<Environment> {
        let contents = self.read();
        let build = || Arc::new(Environment::new(&self.settings, contents.discovered.values()));
        contents.environment.get_or_init(build).clone()
    }

    /// Locks the ledger and brings it up to date, which may block for some milliseconds. Whoever decides on room holds
    /// the lock until the allocation is assumed.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        ledger.unknown = self.sync_state.borrow().unknown_supplies();
        let backlog = take(&mut self.write().ledger_backlog);
        for key in backlog.forgotten_assumptions {
            ledger.forget_assumed(&key);
            ledger.set_object(&key, None);
        }
        let mut leases = backlog.leases;
        for (key, supply) in backlog.supplies {
            leases.extend(ledger.set_object(&key, supply));
        }
        // The environment has the tuned commit levels, which admission uses too.
        let environment = self.environment();
        for namespace in leases {
            let allocation =
                lease_allocation::of(&self.lease(&namespace), ledger.claims_of(&namespace), &environment.settings);
            ledger.set_allocation(&namespace, allocation);
        }
        ledger
    }

    /// Gives up the room that was assumed under `key`. It does not wait for the ledger, so it suits an async thread.
    pub fn forget_assumed(&self, key: String) {
        self.write().ledger_backlog.forgotten_assumptions.push(key);
    }
}
