//! Questions that the index answers across leases, and about the records that are no lease's.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use jiff::Timestamp;

use super::{host_users::HostUser, store::Index, versions::NamespacedName};
use crate::{
    builder::{
        object::{Kind, ObjectKey},
        service::SHARING_ANNOTATION,
    },
    capacity::{shortfall::Shortfall, successors::Replacement},
    cluster::{
        environment::{Discovered, SingletonRecord},
        source::WatchSource,
    },
    lease::LeaseNamespace,
    observed::{
        hostnames::HostnameConflict,
        lease::Observed,
        metadata::{Metadata, labelled_lease},
        pod::Pod,
    },
    plan::context::RestOfCluster,
    record::{
        blocks::{BLOCKLIST_NAME, BlocklistSpec},
        market::{MARKET_NAME, MarketSpec},
        tuning::{TUNING_NAME, TuningSpec},
    },
    settings::commit::CommitLevels,
};

impl Index {
    /// The `Tuning` record, if there is one.
    pub fn tuning(&self) -> Option<SingletonRecord<TuningSpec>> {
        match self.read().discovered.get(&(WatchSource::Tunings, self.record_key(TUNING_NAME)))? {
            Discovered::Tuning(stored) => Some(stored.clone()),
            _ => None,
        }
    }

    /// The `Market` record, if there is one.
    pub fn market(&self) -> Option<SingletonRecord<MarketSpec>> {
        match self.read().discovered.get(&(WatchSource::Markets, self.record_key(MARKET_NAME)))? {
            Discovered::Market(stored) => Some(stored.clone()),
            _ => None,
        }
    }

    /// The `Blocklist` record, if there is one.
    pub fn blocklist(&self) -> Option<SingletonRecord<BlocklistSpec>> {
        match self.read().discovered.get(&(WatchSource::Blocklists, self.record_key(BLOCKLIST_NAME)))? {
            Discovered::Blocklist(stored) => Some(stored.clone()),
            _ => None,
        }
    }

    /// Whether a `Reservation` with this name is stored, readable or not.
    pub fn has_reservation(&self, name: &str) -> bool {
        self.read().row(WatchSource::Reservations, &self.record_key(name)).is_some()
    }

    /// The resource version at which the index has an object. `namespace` is empty for one that is in none.
    pub(in crate::cluster) fn version_of(&self, source: WatchSource, namespace: &str, name: &str) -> Option<u64> {
        let key = NamespacedName { namespace: namespace.into(), name: name.into() };
        self.read().row(source, &key).map(|row| row.version)
    }

    /// The commit levels in the operator's settings, before the `Tuning` overrides any.
    pub fn configured_levels(&self) -> CommitLevels {
        self.settings.commit
    }

    /// The namespace of the lease that holds a ProviderHost or a ProviderLeasedIP.
    pub fn holder(&self, claim: &ObjectKey) -> Option<LeaseNamespace> {
        let (kind, name) = claim;
        self.read().row(WatchSource::Objects(*kind), &self.record_key(name))?.lease.clone()
    }

    /// The other leases that hold `host` or have a right to it. There are none if the lease in the namespace `own`
    /// holds it.
    pub fn hostname_conflicts(&self, host: &str, own: &LeaseNamespace) -> Vec<HostnameConflict> {
        let claim = (Kind::ProviderHost, host.to_owned());
        match self.holder(&claim) {
            Some(holder) if holder == *own => Vec::new(),
            Some(holder) => {
                let lease = self.lease(&holder).objects.get(&claim).and_then(|live| labelled_lease(&live.json()));
                lease.into_iter().map(|lease| HostnameConflict { lease, until: None }).collect()
            }
            None => {
                let contents = self.read();
                let others = contents.host_users.of(host).filter(|user| user.lease != *own);
                others.filter_map(|user| conflict_with(user, contents.leases.get(&user.lease)?, host)).collect()
            }
        }
    }

    /// Every lease that holds `host`, has a route for it, has reserved it or has released it.
    pub fn leases_with_host(&self, host: &str) -> Vec<Arc<Observed>> {
        let holder = self.holder(&(Kind::ProviderHost, host.to_owned()));
        let contents = self.read();
        let namespaces: BTreeSet<_> = contents.host_users.of(host).map(|user| &user.lease).chain(&holder).collect();
        namespaces.into_iter().filter_map(|namespace| contents.leases.get(namespace).cloned()).collect()
    }

    /// The live pod that has `address` and its lease's namespace, if there is exactly one.
    pub fn only_pod_at(&self, address: IpAddr) -> Option<(LeaseNamespace, Arc<Pod>)> {
        let contents = self.read();
        let [(lease, uid)] = contents.pods.at(address) else { return None };
        let pod = contents.leases.get(lease)?.pods.values().find(|pod| pod.uid == *uid && pod.is_live())?;
        Some((lease.clone(), pod.clone()))
    }

    /// The names of the nodes that have a maintenance annotation.
    pub fn nodes_with_maintenance(&self) -> Vec<String> {
        self.read().nodes_with_maintenance.iter().cloned().collect()
    }

    /// The resource version at which the index has a node.
    pub fn version_of_node(&self, name: &str) -> Option<u64> {
        self.version_of(WatchSource::Nodes, "", name)
    }

    /// Whether the pod with this uid was seen deleted in the last minutes.
    pub fn was_pod_just_deleted(&self, uid: &str) -> bool {
        self.read().pods.has_just_gone(uid)
    }
}

impl RestOfCluster for Index {
    fn shortfall_of(&self, replacement: &Replacement<'_>, now: Timestamp) -> Option<Shortfall> {
        replacement.shortfall(&self.ledger(), &self.environment().settings, now)
    }

    fn shared_address(&self, sharing_key: &str) -> Option<String> {
        let contents = self.read();
        // A sharing key starts with its owner's address.
        let is_owners = |lease: &&Arc<Observed>| {
            lease.readable_record().is_some_and(|record| sharing_key.starts_with(record.spec.lease.owner().as_str()))
        };
        let services =
            contents.leases.values().filter(is_owners).flat_map(|lease| lease.of_kind(|kind| kind == Kind::Service));
        let sharing = services.map(|(_, live)| live).filter(|live| {
            !live.addresses.is_empty()
                && Metadata::read(&live.json()).annotation(SHARING_ANNOTATION) == Some(sharing_key)
        });
        sharing.min_by_key(|live| (live.created, &live.addresses))?.addresses.first().cloned()
    }
}

/// The right that one user of `host` has to it. Only a record can say that the right ends; a route's does not.
fn conflict_with(user: &HostUser, observed: &Observed, host: &str) -> Option<HostnameConflict> {
    let record = if user.source == WatchSource::Tenancies { observed.readable_record() } else { None };
    let released = record.and_then(|record| record.spec.released.iter().find(|released| released.host == host));
    Some(HostnameConflict { lease: observed.id()?, until: released.map(|released| released.until.0) })
}
