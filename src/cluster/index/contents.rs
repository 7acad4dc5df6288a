//! What the index holds under its lock, and how one object's change reaches each part of that.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use tokio::sync::watch;

use super::{
    classify::{Classified, LeaseEntry, take_out},
    host_users::{HostUser, HostUsers, hosts_used},
    pod_directory::PodDirectory,
    versions::{NamespacedName, Origin, Row, SourceTable},
};
use crate::{
    builder::object::{Kind, ObjectKey},
    capacity::ledger_object::LedgerObject,
    cluster::{
        environment::{Discovered, Environment},
        source::WatchSource,
    },
    lease::LeaseNamespace,
    observed::{
        chain::ChainFacts,
        lease::Observed,
        node::{Node, NodeTraits, NodeTrouble},
        priority::Priority,
    },
};

/// Everything that the index holds under one lock.
#[derive(Default)]
pub(super) struct Contents {
    /// Each lease, by its namespace.
    pub leases: HashMap<LeaseNamespace, Arc<Observed>>,
    tables: HashMap<WatchSource, SourceTable>,
    /// What the cluster adds to the settings, by the source and the name of the object that says it.
    pub discovered: BTreeMap<(WatchSource, NamespacedName), Discovered>,
    /// The settings with `discovered` added. It is emptied when that changes, and filled by its next reader.
    pub environment: OnceLock<Arc<Environment>>,
    pub host_users: HostUsers,
    /// What is wrong with each node that is not well, by its name. Each lease has a copy of the part that is about its pods.
    pub troubled_nodes: BTreeMap<String, NodeTrouble>,
    /// The traits of each node that has some, by its name. Each lease has a copy of the part that is about its pods.
    node_traits: BTreeMap<String, Arc<NodeTraits>>,
    /// What the chain says of each lease, even of one that the cluster has nothing of yet.
    pub chain_facts: HashMap<LeaseNamespace, Arc<ChainFacts>>,
    /// The nodes that have a maintenance annotation, even one that is over.
    pub nodes_with_maintenance: HashSet<String>,
    pub pods: PodDirectory,
    /// The channel that wakes each lease's subscribers, by its namespace.
    pub subscribers: HashMap<LeaseNamespace, watch::Sender<()>>,
    /// The leases changed under the lock that is held now.
    pub changed: Vec<LeaseNamespace>,
    /// Whether a change under the lock that is held now gives every lease another environment.
    pub has_new_environment: bool,
    pub ledger_backlog: LedgerBacklog,
}

/// What the ledger has not been told yet. Summing is left to its readers, so that it never holds up the watches.
#[derive(Default)]
pub(super) struct LedgerBacklog {
    /// The supplies that have changed, by their key in the ledger. `None` removes one.
    pub supplies: HashMap<String, Option<LedgerObject>>,
    /// The namespaces of the leases whose allocation must be worked out again.
    pub leases: HashSet<LeaseNamespace>,
    pub forgotten_assumptions: Vec<String>,
}

impl Contents {
    pub fn table(&mut self, source: WatchSource) -> &mut SourceTable {
        self.tables.entry(source).or_default()
    }

    pub fn row(&self, source: WatchSource, key: &NamespacedName) -> Option<&Row> {
        self.tables.get(&source)?.rows.get(key)
    }

    /// Stores an object. The caller has checked that this version is news.
    pub fn insert(
        &mut self,
        source: WatchSource,
        key: &NamespacedName,
        version: u64,
        object: Classified,
        origin: Origin,
    ) {
        let lease = match &object {
            Classified::Lease(lease, _) => Some(lease.clone()),
            Classified::Cluster(..) => None,
        };
        let has_changed_hands = self.row(source, key).is_some_and(|row| row.lease != lease);
        if has_changed_hands {
            self.remove(source, key);
        }
        self.table(source).insert(key.clone(), lease, version, origin);
        match object {
            Classified::Cluster(discovered, supply) => self.set_cluster_wide(source, key, discovered, supply),
            Classified::Lease(lease, entry) => self.insert_in_lease(&lease, source, &key.name, entry, origin),
        }
    }

    fn insert_in_lease(
        &mut self,
        lease: &LeaseNamespace,
        source: WatchSource,
        name: &str,
        mut entry: LeaseEntry,
        origin: Origin,
    ) {
        let observed = self.leases.entry(lease.clone()).or_default();
        if let LeaseEntry::Object(kind, new) = &mut entry {
            let old = observed.objects.get(&(*kind, name.into()));
            new.settled = origin == Origin::Write || old.is_some_and(|old| old.settled && old.body == new.body);
        }
        if !entry.changes(observed, name) {
            return;
        }
        if let LeaseEntry::Pod(new) = &entry {
            self.pods.replace(lease, observed.pods.get(name).map(Arc::as_ref), Some(new));
        }
        self.change_lease(lease, source, name, |observed| entry.put_in(observed, name.into()));
    }

    /// Drops an object, if the index has it.
    pub fn remove(&mut self, source: WatchSource, key: &NamespacedName) {
        let Some(row) = self.table(source).rows.remove(key) else { return };
        let Some(lease) = row.lease else { return self.set_cluster_wide(source, key, None, None) };
        let name = &key.name;
        if source == WatchSource::Objects(Kind::Pod)
            && let Some(pod) = self.leases.get(&lease).and_then(|observed| observed.pods.get(name))
        {
            self.pods.replace(&lease, Some(pod), None);
        }
        self.change_lease(&lease, source, name, |observed| take_out(observed, source, name));
        self.wake_those_waiting_for(source, name);
    }

    /// Reports the leases that may be waiting for a ProviderHost or a ProviderLeasedIP that has just gone.
    fn wake_those_waiting_for(&mut self, source: WatchSource, name: &str) {
        match source {
            WatchSource::Objects(Kind::ProviderHost) => {
                self.changed.extend(self.host_users.of(name).map(|user| user.lease.clone()));
            }
            WatchSource::Objects(Kind::ProviderLeasedIp) => {
                for (lease, observed) in &self.leases {
                    let owner = observed.readable_record().map(|record| record.spec.lease.owner());
                    if owner.is_some_and(|owner| name.starts_with(owner.as_str())) {
                        self.changed.push(lease.clone());
                    }
                }
            }
            _ => {}
        }
    }

    /// Makes a `change` to a lease's object of this source and name, and keeps what is derived from the lease in step.
    fn change_lease(
        &mut self,
        lease: &LeaseNamespace,
        source: WatchSource,
        name: &str,
        change: impl FnOnce(&mut Observed),
    ) {
        let observed = Arc::make_mut(self.leases.entry(lease.clone()).or_default());
        let old_hosts = hosts_used(observed, source, name);
        change(observed);
        if source == WatchSource::Objects(Kind::Pod) {
            observed.troubled_nodes = for_nodes_of(observed, &self.troubled_nodes);
            observed.node_traits = for_nodes_of(observed, &self.node_traits);
        }
        observed.chain = self.chain_facts.get(lease).cloned();
        let user = HostUser { source, lease: lease.clone() };
        self.host_users.replace(&user, &old_hosts, hosts_used(observed, source, name));
        if observed.is_empty() {
            self.leases.remove(lease);
        }
        self.ledger_backlog.leases.insert(lease.clone());
        self.changed.push(lease.clone());
    }

    /// Marks an object as settled if it has the `body` that our write was answered with.
    pub fn settle(&mut self, lease: &LeaseNamespace, key: &ObjectKey, body: &str) {
        let live = self.leases.get_mut(lease).and_then(|observed| Arc::make_mut(observed).objects.get_mut(key));
        if let Some(live) = live.filter(|live| *live.body == *body) {
            Arc::make_mut(live).settled = true;
        }
    }

    /// Notes the state of the node called `name`. If that has changed, it reports the leases that have pods there, and those
    /// whose update, or whose way back from one, may be waiting for room.
    fn note_node(&mut self, name: &str, node: Option<&Node>) {
        if node.is_some_and(|node| node.stored_maintenance.is_some()) {
            self.nodes_with_maintenance.insert(name.into());
        } else {
            self.nodes_with_maintenance.remove(name);
        }
        let trouble = node.and_then(Node::trouble);
        let old = match trouble {
            Some(trouble) => self.troubled_nodes.insert(name.into(), trouble),
            None => self.troubled_nodes.remove(name),
        };
        if old == trouble {
            return;
        }
        for (lease, observed) in &mut self.leases {
            if observed.has_pod_on(name) {
                Arc::make_mut(observed).troubled_nodes = for_nodes_of(observed, &self.troubled_nodes);
                self.ledger_backlog.leases.insert(lease.clone());
                self.changed.push(lease.clone());
            } else if Priority::of(observed) == Priority::Command || is_held_up(observed) {
                self.changed.push(lease.clone());
            }
        }
    }

    /// Notes the traits of the node called `name`. If they have changed, it reports the leases that have pods there.
    fn note_node_traits(&mut self, name: &str, traits: Option<NodeTraits>) {
        if self.node_traits.get(name).map(Arc::as_ref) == traits.as_ref() {
            return;
        }
        match traits {
            Some(traits) => self.node_traits.insert(name.into(), traits.into()),
            None => self.node_traits.remove(name),
        };
        for (lease, observed) in &mut self.leases {
            if observed.has_pod_on(name) {
                Arc::make_mut(observed).node_traits = for_nodes_of(observed, &self.node_traits);
                self.changed.push(lease.clone());
            }
        }
    }

    /// Sets or removes what an object that is no lease's adds to the settings and to the ledger.
    fn set_cluster_wide(
        &mut self,
        source: WatchSource,
        key: &NamespacedName,
        discovered: Option<Discovered>,
        supply: Option<LedgerObject>,
    ) {
        let NamespacedName { namespace, name } = key;
        if source == WatchSource::Nodes {
            let node = if let Some(LedgerObject::Node(node)) = &supply { Some(&**node) } else { None };
            self.note_node(name, node);
            self.note_node_traits(name, node.and_then(Node::traits));
        }
        self.ledger_backlog.supplies.insert(format!("{source:?}/{namespace}/{name}"), supply);
        let key = (source, key.clone());
        let has_same_effect = match (self.discovered.get(&key), &discovered) {
            (Some(old), Some(new)) => old.has_effect_of(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        match discovered {
            Some(discovered) => self.discovered.insert(key, discovered),
            None => self.discovered.remove(&key),
        };
        if has_same_effect {
            return;
        }
        // The room for a job that is still to start follows the commit levels.
        if source == WatchSource::Tunings {
            self.ledger_backlog.leases.extend(self.leases.keys().cloned());
        }
        // Until someone has read the environment again, every lease is already due for another look.
        self.has_new_environment |= self.environment.take().is_some();
    }
}

/// Whether the lease's last reconcile could not do all that it should.
fn is_held_up(lease: &Observed) -> bool {
    lease.readable_record().is_some_and(|record| record.status.held_up().is_some())
}

/// The entries of `by_node` for the nodes on which the lease has a pod.
fn for_nodes_of<T: Clone>(lease: &Observed, by_node: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    let nodes = lease.pods.values().filter_map(|pod| by_node.get_key_value(pod.usage.node.as_ref()?));
    nodes.map(|(name, entry)| (name.clone(), entry.clone())).collect()
}
