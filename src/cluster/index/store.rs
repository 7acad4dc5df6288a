//! The index itself: its locks, its subscribers, and the values that are derived from its contents on demand.

use std::{
    collections::BTreeSet,
    mem::take,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{contents::Contents, versions::NamespacedName};
use crate::{
    capacity::{lease_allocation, ledger::Ledger},
    cluster::{environment::Environment, source::WatchSource},
    lease::LeaseNamespace,
    observed::lease::Observed,
    settings::Settings,
};

/// How far the index can be trusted.
#[derive(Clone, Default)]
pub(crate) struct SyncState {
    /// The watches that are listing or broken.
    pub unsynced: BTreeSet<WatchSource>,
    /// Whether every watch has been synced at the same time, at least once.
    pub has_synced: bool,
    /// The earliest time from which timeouts count. After an outage it is in the future.
    pub timeouts_start_at: Timestamp,
}

/// The daemon's cache of the cluster.
pub(crate) struct Index {
    /// The settings as the operator gave them; see [`Self::environment`] for those in force.
    pub(in crate::cluster) settings: Settings,
    contents: RwLock<Contents>,
    /// The running sums of capacity. It is locked before `contents`, never after.
    ledger: Mutex<Ledger>,
    pub sync_state: watch::Sender<SyncState>,
    /// The callback that gets the namespace of each lease that needs another look.
    on_change: Box<dyn Fn(&LeaseNamespace) + Send + Sync>,
}

impl Index {
    pub fn new(settings: Settings, on_change: impl Fn(&LeaseNamespace) + Send + Sync + 'static) -> Self {
        let sync_state = SyncState {
            unsynced: WatchSource::all(&settings).into_iter().collect(),
            has_synced: false,
            timeouts_start_at: Timestamp::now(),
        };
        Self {
            settings,
            contents: RwLock::default(),
            ledger: Mutex::default(),
            sync_state: watch::Sender::new(sync_state),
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
        let changed = take(&mut contents.changed);
        for lease in &changed {
            let Some(subscribers) = contents.subscribers.get(lease) else { continue };
            if subscribers.send(()).is_err() {
                contents.subscribers.remove(lease);
            }
        }
        drop(contents);
        for lease in &changed {
            (self.on_change)(lease);
        }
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
