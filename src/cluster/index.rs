//! What the cluster holds, by lease. The watches and our own writes feed it; every read comes from it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem::take,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    environment::{Discovered, SingletonRecord},
    pod_directory::PodDirectory,
    source::{self, Classified, LeaseEntry, Source},
};
use crate::{
    base::json::metadata,
    builder::object::{Kind, ObjectKey},
    capacity::{lease_allocation, ledger::Ledger, supply::Supply},
    observed::{hostnames::HostnameConflict, lease::Observed},
    record::{
        market::{MARKET_NAME, MarketSpec},
        tuning,
    },
    settings::{Settings, commit::CommitLevels},
};

pub(crate) use crate::cluster::environment::Environment;

/// How far the index can be trusted.
#[derive(Clone, Default)]
pub(crate) struct SyncState {
    /// The watches that are listing or broken.
    pub unsynced: BTreeSet<Source>,
    /// Every watch has listed once.
    pub has_synced: bool,
    /// Timeouts count from this time at the earliest.
    pub timeouts_start_at: Timestamp,
}

pub(crate) struct Index {
    pub(super) settings: Settings,
    state: RwLock<Contents>,
    /// Locked before `state`, never after.
    ledger: Mutex<Ledger>,
    pub sync_state: watch::Sender<SyncState>,
    /// Called with the namespace of each lease that needs another look.
    on_change: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Default)]
struct Contents {
    leases: HashMap<String, Arc<Observed>>,
    tables: HashMap<Source, SourceTable>,
    facts: BTreeMap<(Source, String), Discovered>,
    environment: OnceLock<Arc<Environment>>,
    /// By host, the leases that have a route for it or whose records name it. A route outlives a lost claim.
    host_users: HashMap<String, BTreeSet<(Source, String)>>,
    pods: PodDirectory,
    subscribers: HashMap<String, watch::Sender<()>>,
    /// The leases changed under the lock that is held now.
    changed: Vec<String>,
    /// What the ledger has not been told yet. Summing is left to its readers, so that it never holds up the watches.
    new_supplies: HashMap<String, Option<Supply>>,
    unsummed: HashSet<String>,
    forgotten_assumptions: Vec<String>,
}

/// One source's objects, by namespace and name.
#[derive(Default)]
struct SourceTable {
    rows: HashMap<(String, String), Row>,
    /// The version of the last listing, or of the watch's last event since. No reply up to it is news.
    watched_to: u64,
    /// Counts the listings. A row that the latest one did not touch is gone.
    listing: u32,
}

struct Row {
    /// `None` for a fact about the cluster.
    lease: Option<String>,
    version: u64,
    listing: u32,
    origin: Origin,
}

impl SourceTable {
    /// Whether the table knows this version of an object already, or something later.
    fn is_past(&self, place: &(String, String), version: u64, origin: Origin) -> bool {
        let row = self.rows.get(place);
        match origin {
            // The watch has told us of this version already, and perhaps of the object's deletion.
            Origin::Read | Origin::Write => version <= self.watched_to || row.is_some_and(|row| version <= row.version),
            // A listing overrules every row from before it, since versions go back when etcd is restored.
            Origin::List | Origin::Watch => row.is_some_and(|row| row.listing == self.listing && version < row.version),
        }
    }

    /// Whether the listing that has just ended shows that the row's object is gone.
    fn has_lost(&self, row: &Row) -> bool {
        let is_newer_than_listing = row.version > self.watched_to;
        row.listing != self.listing || (row.origin != Origin::List && !is_newer_than_listing)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    List,
    Watch,
    /// The answer to a request of ours that read it.
    Read,
    /// The answer to our apply.
    Write,
}

fn place(object: &Value) -> ((String, String), u64) {
    (
        (metadata(object, "namespace"), metadata(object, "name")),
        metadata(object, "resourceVersion").parse().unwrap_or(0),
    )
}

impl Index {
    pub fn new(settings: Settings, on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let sync_state = SyncState {
            unsynced: Source::all(&settings).into_iter().collect(),
            has_synced: false,
            timeouts_start_at: Timestamp::now(),
        };
        Self {
            settings,
            state: RwLock::default(),
            ledger: Mutex::default(),
            sync_state: watch::Sender::new(sync_state),
            on_change: Box::new(on_change),
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn edit(&self, edit: impl FnOnce(&mut Contents)) {
        let mut state = self.write();
        edit(&mut state);
        let changed = take(&mut state.changed);
        for lease in &changed {
            if state.subscribers.get(lease).is_some_and(|subscribers| subscribers.send(()).is_err()) {
                state.subscribers.remove(lease);
            }
        }
        drop(state);
        for lease in &changed {
            (self.on_change)(lease);
        }
    }

    /// Empty if nothing of the lease is known.
    pub fn lease(&self, namespace: &str) -> Arc<Observed> {
        self.read().leases.get(namespace).cloned().unwrap_or_default()
    }

    pub fn leases(&self) -> Vec<(String, Arc<Observed>)> {
        self.read().leases.iter().map(|(namespace, lease)| (namespace.clone(), lease.clone())).collect()
    }

    /// Wakes whenever the lease changes.
    pub fn subscribe(&self, namespace: &str) -> watch::Receiver<()> {
        if let Some(subscribers) = self.read().subscribers.get(namespace) {
            return subscribers.subscribe();
        }
        let mut state = self.write();
        if state.subscribers.len() > 2 * state.leases.len() {
            state.subscribers.retain(|_, subscribers| subscribers.receiver_count() > 0);
        }
        state.subscribers.entry(namespace.into()).or_default().subscribe()
    }

    pub fn environment(&self) -> Arc<Environment> {
        let state = self.read();
        state.environment.get_or_init(|| Arc::new(Environment::new(&self.settings, state.facts.values()))).clone()
    }

    /// Up to date. Whoever decides on room holds it until the room is promised. It may block for some milliseconds.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let (supplies, mut leases, withdrawn) = {
            let mut state = self.write();
            (take(&mut state.new_supplies), take(&mut state.unsummed), take(&mut state.forgotten_assumptions))
        };
        for key in withdrawn {
            ledger.forget_assumed(&key);
            ledger.supply(&key, None);
        }
        for (key, supply) in supplies {
            leases.extend(ledger.supply(&key, supply));
        }
        // With the tuned commit levels, as admission has them.
        let environment = self.environment();
        for namespace in leases {
            let allocation =
                lease_allocation::of(&self.lease(&namespace), ledger.claims_of(&namespace), &environment.settings);
            ledger.set_allocation(&namespace, allocation);
        }
        ledger
    }

    /// Does not wait for the ledger, so it suits an async thread.
    pub fn forget_assumed(&self, key: String) {
        self.write().forgotten_assumptions.push(key);
    }

    /// The error says why it cannot be read.
    pub fn tuning(&self) -> Option<SingletonRecord<tuning::TuningSpec>> {
        match self.read().facts.get(&(Source::Tunings, tuning::TUNING_NAME.into()))? {
            Discovered::Tuning(stored) => Some(stored.clone()),
            _ => None,
        }
    }

    pub fn market(&self) -> Option<SingletonRecord<MarketSpec>> {
        match self.read().facts.get(&(Source::Markets, MARKET_NAME.into()))? {
            Discovered::Market(stored) => Some(stored.clone()),
            _ => None,
        }
    }

    pub fn has_reservation(&self, name: &str) -> bool {
        let place = (self.settings.manifest_namespace.clone(), name.to_owned());
        self.read().tables.get(&Source::Reservations).is_some_and(|table| table.rows.contains_key(&place))
    }

    /// The commit levels without those that the cluster has.
    pub fn flag_levels(&self) -> CommitLevels {
        self.settings.commit
    }

    /// The namespace of the lease that holds a claim.
    pub fn holder(&self, (kind, name): &ObjectKey) -> Option<String> {
        let place = (self.settings.manifest_namespace.clone(), name.clone());
        self.read().tables.get(&Source::Objects(*kind))?.rows.get(&place)?.lease.clone()
    }

    /// The leases other than `own` that hold `host` or have been promised it; none if `own` holds it.
    pub fn hostname_conflicts(&self, host: &str, own: &str) -> Vec<HostnameConflict> {
        let key = (Kind::ProviderHost, host.to_owned());
        if let Some(holder) = self.holder(&key) {
            let labels = self.lease(&holder).objects.get(&key).filter(|_| holder != own).map(|live| live.json());
            let id = labels.and_then(|claim| crate::builder::labels::read_lease_id(claim.pointer("/metadata/labels")?));
            return id.into_iter().map(|lease| HostnameConflict { lease, until: None }).collect();
        }
        let state = self.read();
        let users = state.host_users.get(host).into_iter().flatten().filter(|(_, lease)| lease != own);
        let conflict = |(source, lease): &(Source, String)| {
            let observed = state.leases.get(lease)?;
            let released = observed
                .readable_record()
                .and_then(|record| record.spec.released.iter().find(|released| released.host == host));
            Some(HostnameConflict {
                lease: observed.id()?,
                until: released.filter(|_| *source == Source::Tenancies).map(|released| released.until.0),
            })
        };
        users.filter_map(conflict).collect()
    }

    /// The live pod that has `address` and its lease's namespace, if there is exactly one.
    pub fn only_pod_at(&self, address: std::net::IpAddr) -> Option<(String, Arc<crate::observed::pod::Pod>)> {
        let state = self.read();
        let [(lease, uid)] = state.pods.at(address) else { return None };
        let pod = state.leases.get(lease)?.pods.values().find(|pod| pod.uid == *uid && pod.is_live())?;
        Some((lease.clone(), pod.clone()))
    }

    /// Whether the pod with this uid was seen deleted in the last minutes.
    pub fn has_just_lost(&self, uid: &str) -> bool {
        self.read().pods.has_just_gone(uid)
    }

    pub(super) fn begin_listing(&self, source: Source) {
        let mut state = self.write();
        state.tables.entry(source).or_default().listing += 1;
    }

    /// Drops what the listing did not have. `version` is the list's own resource version.
    pub(super) fn end_listing(&self, source: Source, version: u64) {
        self.edit(|state| {
            let table = state.tables.entry(source).or_default();
            table.watched_to = version;
            let gone: Vec<_> =
                table.rows.iter().filter(|(_, row)| table.has_lost(row)).map(|(place, _)| place.clone()).collect();
            for place in gone {
                state.remove(source, &place);
            }
        });
    }

    pub(crate) fn put(&self, source: Source, object: &Value, origin: Origin) {
        let ((place, version), reading) = (place(object), source.read(object, &self.settings));
        self.edit(|state| {
            let table = state.tables.entry(source).or_default();
            let is_old = table.is_past(&place, version, origin);
            if origin == Origin::Watch {
                table.watched_to = version;
            }
            match reading {
                Some(Classified::Lease(lease, LeaseEntry::Object(kind, live))) if is_old && origin == Origin::Write => {
                    state.settle(&lease, &(kind, place.1), &live.body);
                }
                _ if is_old => {}
                None => state.remove(source, &place),
                Some(reading) => state.insert(source, &place, version, reading, origin),
            }
        });
    }

    pub(crate) fn delete(&self, source: Source, object: &Value) {
        let (place, version) = place(object);
        self.edit(|state| {
            let table = state.tables.entry(source).or_default();
            table.watched_to = version;
            // A newer row is a successor that we have just created.
            if table.rows.get(&place).is_some_and(|row| row.version <= version) {
                state.remove(source, &place);
            }
        });
    }

    /// Drops an object that is no lease's, which we have deleted at this version.
    pub(super) fn forget(&self, source: Source, name: &str, version: &str) {
        let place = (self.settings.manifest_namespace.clone(), name.to_owned());
        self.edit(|state| {
            if state
                .tables
                .get(&source)
                .and_then(|table| table.rows.get(&place))
                .is_some_and(|row| Ok(row.version) == version.parse())
            {
                state.remove(source, &place);
            }
        });
    }

    /// Notes that we have deleted an object, so that no plan deletes it again before the watch reports it gone.
    pub(crate) fn mark_deleted(&self, lease: &str, source: Source, name: &str, uid: &str) {
        self.edit(|state| {
            let Some(observed) = state.leases.get_mut(lease).map(Arc::make_mut) else { return };
            let Source::Objects(kind) = source else { return };
            if let Some(live) = observed.objects.get_mut(&(kind, name.into())).filter(|live| live.uid == uid) {
                Arc::make_mut(live).deleting = true;
            } else if let Some(pod) = observed.pods.get_mut(name).filter(|pod| pod.uid == uid) {
                Arc::make_mut(pod).deleting = true;
            } else {
                observed.revisions.retain(|_, stored| stored.uid != uid);
            }
            state.changed.push(lease.into());
        });
    }
}

impl Contents {
    fn insert(&mut self, source: Source, place: &(String, String), version: u64, reading: Classified, origin: Origin) {
        let lease = match &reading {
            Classified::Lease(lease, _) => Some(lease.clone()),
            Classified::Cluster(..) => None,
        };
        if self.tables.get(&source).and_then(|table| table.rows.get(place)).is_some_and(|row| row.lease != lease) {
            self.remove(source, place);
        }
        let (table, name) = (self.tables.entry(source).or_default(), place.1.clone());
        table.rows.insert(place.clone(), Row { lease, version, listing: table.listing, origin });
        match reading {
            Classified::Cluster(fact, supply) => self.set_shared(source, place, fact, supply),
            Classified::Lease(lease, mut entry) => {
                let old = self.leases.entry(lease.clone()).or_default();
                if let LeaseEntry::Object(kind, new) = &mut entry {
                    let old = old.objects.get(&(*kind, name.clone()));
                    new.settled = origin == Origin::Write || old.is_some_and(|old| old.settled && old.body == new.body);
                }
                if entry.changes(old, &name) {
                    if let LeaseEntry::Pod(new) = &entry {
                        self.pods.replace(&lease, old.pods.get(&name).map(|pod| &**pod), Some(new));
                    }
                    self.change_lease(&lease, (source, &name), |observed| entry.put_in(observed, name.clone()));
                }
            }
        }
    }

    fn remove(&mut self, source: Source, place: &(String, String)) {
        let Some(row) = self.tables.get_mut(&source).and_then(|table| table.rows.remove(place)) else { return };
        let Some(lease) = row.lease else { return self.set_shared(source, place, None, None) };
        if let Some(pod) = self
            .leases
            .get(&lease)
            .and_then(|observed| observed.pods.get(&place.1))
            .filter(|_| source == Source::Objects(Kind::Pod))
        {
            self.pods.replace(&lease, Some(pod), None);
        }
        self.change_lease(&lease, (source, &place.1), |observed| source::take_out(observed, source, &place.1));
        // Another lease may be waiting for the claim.
        match source {
            Source::Objects(Kind::ProviderHost) => {
                self.changed
                    .extend(self.host_users.get(&place.1).into_iter().flatten().map(|(_, lease)| lease.clone()));
            }
            Source::Objects(Kind::ProviderLeasedIp) => {
                let same_owner = |observed: &Observed| {
                    observed.readable_record().is_some_and(|r| place.1.starts_with(r.spec.lease.owner().as_str()))
                };
                self.changed.extend(
                    self.leases.iter().filter(|(_, observed)| same_owner(observed)).map(|(lease, _)| lease.clone()),
                );
            }
            _ => {}
        }
    }

    fn change_lease(&mut self, lease: &str, (source, name): (Source, &str), change: impl FnOnce(&mut Observed)) {
        let hosts = |observed: &Observed| match source {
            Source::Tenancies => {
                let spec = observed.readable_record().map(|record| &record.spec).into_iter();
                spec.flat_map(|spec| spec.hosts.iter().chain(spec.released.iter().map(|released| &released.host)))
                    .cloned()
                    .collect()
            }
            Source::Objects(kind) if kind.is_route() && observed.objects.contains_key(&(kind, name.into())) => {
                vec![name.into()]
            }
            _ => Vec::new(),
        };
        let (observed, user) =
            (Arc::make_mut(self.leases.entry(lease.into()).or_default()), (source, lease.to_owned()));
        for host in hosts(observed) {
            if self.host_users.get_mut(&host).is_some_and(|users| users.remove(&user) && users.is_empty()) {
                self.host_users.remove(&host);
            }
        }
        change(observed);
        for host in hosts(observed) {
            self.host_users.entry(host).or_default().insert(user.clone());
        }
        if observed.is_empty() {
            self.leases.remove(lease);
        }
        self.unsummed.insert(lease.into());
        self.changed.push(lease.into());
    }

    fn settle(&mut self, lease: &str, key: &ObjectKey, body: &str) {
        let live = self.leases.get_mut(lease).and_then(|observed| Arc::make_mut(observed).objects.get_mut(key));
        if let Some(live) = live.filter(|live| *live.body == *body) {
            Arc::make_mut(live).settled = true;
        }
    }

    fn set_shared(
        &mut self,
        source: Source,
        (namespace, name): &(String, String),
        fact: Option<Discovered>,
        supply: Option<Supply>,
    ) {
        self.new_supplies.insert(format!("{source:?}/{namespace}/{name}"), supply);
        let key = (source, name.clone());
        let is_same = match (self.facts.get(&key), &fact) {
            (Some(old), Some(new)) => old.has_effect_of(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        match fact {
            Some(fact) => self.facts.insert(key, fact),
            None => self.facts.remove(&key),
        };
        // The room for a job that is still to start follows the commit levels.
        if !is_same && source == Source::Tunings {
            self.unsummed.extend(self.leases.keys().cloned());
        }
        // Until someone has read the environment again, every lease is already due for another look.
        if !is_same && self.environment.take().is_some() {
            self.changed.extend(self.leases.keys().cloned());
        }
    }
}

#[cfg(test)]
mod tests;
