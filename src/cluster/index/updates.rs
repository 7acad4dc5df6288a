//! How lists, watch events and the replies to our own requests enter the index.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    classify::{Classified, LeaseEntry, classify},
    store::Index,
    versions::{NamespacedName, Origin},
};
use crate::{
    base::identity::ObjectIdentity,
    capacity::ledger_object::{BusyNodes, LedgerObject},
    cluster::source::WatchSource,
    lease::{LeaseId, LeaseNamespace},
    observed::{chain::ChainFacts, storage::ReportedStorage},
    record::domain::DomainStatus,
};

/// The key and the resource version of an object.
fn identify(object: &Value) -> (NamespacedName, u64) {
    let identity = ObjectIdentity::read(object);
    let version = identity.version();
    (NamespacedName { namespace: identity.namespace, name: identity.name }, version)
}

impl Index {
    /// Notes that a new list of `source` has been asked for.
    pub(in crate::cluster) fn begin_listing(&self, source: WatchSource) {
        self.write().table(source).begin_listing();
    }

    /// Drops what the listing did not have. `version` is the list's own resource version.
    pub(in crate::cluster) fn end_listing(&self, source: WatchSource, version: u64) {
        self.edit(|contents| {
            for gone in contents.table(source).end_listing(version) {
                contents.remove(source, &gone);
            }
        });
    }

    /// Stores an object, unless the index knows something later of it.
    pub(crate) fn put(&self, source: WatchSource, object: &Value, origin: Origin) {
        let (key, version) = identify(object);
        let classified = classify(source, &key, object, &self.settings);
        self.edit(|contents| {
            let table = contents.table(source);
            let is_old = table.is_past(&key, version, origin);
            if origin == Origin::Watch {
                table.watched_to = version;
            }
            match classified {
                // The watch was ahead of the reply, and could not know that the write was ours.
                Some(Classified::Lease(lease, LeaseEntry::Object(kind, live))) if is_old && origin == Origin::Write => {
                    contents.settle(&lease, &(kind, key.name), &live.body);
                }
                _ if is_old => {}
                None => contents.remove(source, &key),
                Some(classified) => contents.insert(source, &key, version, classified, origin),
            }
        });
    }

    /// Notes a watch event that told nothing new, and had this resource version.
    pub(in crate::cluster) fn note_watched(&self, source: WatchSource, version: u64) {
        self.write().table(source).watched_to = version;
    }

    /// Drops an object that the watch reports deleted.
    pub(crate) fn delete(&self, source: WatchSource, object: &Value) {
        let (key, version) = identify(object);
        self.edit(|contents| {
            contents.table(source).watched_to = version;
            // A newer row is a successor that we have just created.
            if contents.row(source, &key).is_some_and(|row| row.version <= version) {
                contents.remove(source, &key);
            }
        });
    }

    /// Drops a record that is no lease's, which we have deleted at this version.
    pub(in crate::cluster) fn forget(&self, source: WatchSource, name: &str, version: &str) {
        let key = self.record_key(name);
        self.edit(|contents| {
            if contents.row(source, &key).is_some_and(|row| version.parse() == Ok(row.version)) {
                contents.remove(source, &key);
            }
        });
    }

    /// Notes that we have deleted an object, so that no plan deletes it again before the watch reports it gone.
    pub(crate) fn mark_deleted(&self, lease: &LeaseNamespace, source: WatchSource, name: &str, uid: &str) {
        let WatchSource::Objects(kind) = source else { return };
        self.edit(|contents| {
            let Some(observed) = contents.leases.get_mut(lease).map(Arc::make_mut) else { return };
            if let Some(live) = observed.objects.get_mut(&(kind, name.into())).filter(|live| live.uid == uid) {
                Arc::make_mut(live).deleting = true;
            } else if let Some(pod) = observed.pods.get_mut(name).filter(|pod| pod.uid == uid) {
                Arc::make_mut(pod).deleting = true;
            } else {
                observed.revisions.retain(|_, stored| stored.uid != uid);
            }
            contents.ledger_backlog.leases.insert(lease.clone());
            contents.changed.push(lease.clone());
        });
    }

    /// Notes that we have given a pod these `seconds` to stop, so that no plan does it again before the watch reports it.
    pub(crate) fn mark_deleted_within(&self, lease: &LeaseNamespace, name: &str, uid: &str, seconds: u64) {
        let mut contents = self.write();
        let pod = contents.leases.get_mut(lease).and_then(|observed| Arc::make_mut(observed).pods.get_mut(name));
        if let Some(pod) = pod.filter(|pod| pod.uid == uid).map(Arc::make_mut) {
            pod.grace_seconds = seconds;
        }
    }

    /// Sets or removes what the chain says of a lease, and wakes its subscribers.
    ///
    /// The height in the facts moves at each poll. That is no reason to reconcile the lease, and a new notice is.
    pub(crate) fn set_chain_facts(&self, id: &LeaseId, facts: Option<Arc<ChainFacts>>) {
        let lease = LeaseNamespace::of(id);
        self.edit(|contents| {
            let old = match &facts {
                Some(facts) => contents.chain_facts.insert(lease.clone(), facts.clone()),
                None => contents.chain_facts.remove(&lease),
            };
            let Some(observed) = contents.leases.get_mut(&lease) else { return };
            let has_same_notices = old.zip(facts.as_ref()).is_some_and(|(old, new)| new.has_notices_of(&old, id));
            Arc::make_mut(observed).chain = facts;
            if !has_same_notices {
                contents.changed.push(lease);
            } else if let Some(subscribers) = contents.subscribers.get(&lease) {
                subscribers.send_replace(());
            }
        });
    }

    /// Replaces what look-ups have found of a lease's hosts. Only a change has the lease reconciled.
    pub(crate) fn set_domain_findings(&self, lease: &LeaseNamespace, findings: BTreeMap<String, DomainStatus>) {
        self.edit(|contents| {
            if let Some(observed) = contents.leases.get_mut(lease).filter(|old| old.domain_findings != findings) {
                Arc::make_mut(observed).domain_findings = findings;
                contents.changed.push(lease.clone());
            }
        });
    }

    /// Sets or removes what Akash's inventory operator says of the storage classes.
    pub(crate) fn set_reported_storage(&self, report: Option<ReportedStorage>) {
        self.write()
            .ledger_backlog
            .supplies
            .insert("reported storage".into(), report.map(LedgerObject::ReportedStorage));
    }

    /// Tells the ledger which nodes are too busy for new leases.
    pub(crate) fn set_busy_nodes(&self, busy: BusyNodes) {
        self.write().ledger_backlog.supplies.insert("busy nodes".into(), Some(LedgerObject::BusyNodes(busy)));
    }
}
