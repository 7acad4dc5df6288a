//! What is watched, and where each object belongs in the index.

use std::sync::Arc;

use serde_json::Value;

use super::{client::ResourceType, environment::Discovered};
use crate::{
    base::json::{at, metadata, text_at},
    builder::{
        labels,
        metadata::{SLICE_MANAGER, SLICE_SERVICE},
        object::Kind,
    },
    capacity::{reservation::LedgerReservation, supply::Supply},
    lease::looks_like_namespace,
    observed::{
        lease::{Observed, StoredRevision},
        object::LiveObject,
        pod::Pod,
    },
    record::{revision, tenancy::LeaseRecord},
    settings::{Settings, metadata::ServiceAddress},
};

/// One watch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    Objects(Kind),
    Tenancies,
    Nodes,
    ApiServers,
    NodeLocalDns,
    PullSecret,
    /// The replicas that serve metadata from outside the cluster.
    MetadataReplicas,
    Tunings,
    Markets,
    Reservations,
    /// Those without the label that the watches of leases' objects select.
    OtherPods,
    OtherServices,
    StorageClasses,
    StorageCapacities,
    Volumes,
    RuntimeClasses,
    AddressPools,
}

pub(crate) struct WatchScope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Source {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let others = [
            Self::Tenancies,
            Self::Nodes,
            Self::ApiServers,
            Self::NodeLocalDns,
            Self::Tunings,
            Self::Markets,
            Self::Reservations,
            Self::OtherPods,
            Self::OtherServices,
            Self::StorageClasses,
            Self::StorageCapacities,
            Self::Volumes,
            Self::RuntimeClasses,
            Self::AddressPools,
        ];
        let pull_secret = (!settings.pods.pull_secret.is_empty()).then_some(Self::PullSecret);
        let replicas = ServiceAddress::of(&settings.pods.metadata_url)
            .filter(|_| settings.metadata.is_outside())
            .map(|_| Self::MetadataReplicas);
        Kind::ALL.map(Self::Objects).into_iter().chain(others).chain(pull_secret).chain(replicas).collect()
    }

    pub fn resource(self) -> ResourceType {
        match self {
            Self::Objects(kind) => kind.into(),
            Self::Tenancies => ResourceType::TENANCY,
            Self::Nodes => ResourceType::NODE,
            Self::ApiServers | Self::MetadataReplicas => ResourceType::ENDPOINT_SLICE,
            Self::NodeLocalDns => ResourceType::DAEMON_SET,
            Self::PullSecret => Kind::Secret.into(),
            Self::Tunings => ResourceType::TUNING,
            Self::Markets => ResourceType::MARKET,
            Self::Reservations => ResourceType::RESERVATION,
            Self::OtherPods => Kind::Pod.into(),
            Self::OtherServices => Kind::Service.into(),
            Self::StorageClasses => ResourceType::STORAGE_CLASS,
            Self::StorageCapacities => ResourceType::STORAGE_CAPACITY,
            Self::Volumes => ResourceType::VOLUME,
            Self::RuntimeClasses => ResourceType::RUNTIME_CLASS,
            Self::AddressPools => ResourceType::ADDRESS_POOL,
        }
    }

    /// Its CRD is another project's, and need not be installed.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Objects(Kind::HttpRoute | Kind::Certificate | Kind::ListenerSet) | Self::AddressPools)
    }

    pub fn scope(self, settings: &Settings) -> WatchScope {
        let records = Some(settings.manifest_namespace.as_str());
        let (namespace, labels) = match self {
            Self::Objects(kind) if kind.is_akash_resource() => (records, None),
            Self::Objects(_) => (None, Some("akash.network=true")),
            Self::Tenancies | Self::PullSecret | Self::Tunings | Self::Markets | Self::Reservations => (records, None),
            Self::OtherPods | Self::OtherServices => (None, Some("akash.network!=true")),
            Self::Nodes
            | Self::StorageClasses
            | Self::StorageCapacities
            | Self::Volumes
            | Self::RuntimeClasses
            | Self::AddressPools => (None, None),
            Self::MetadataReplicas => {
                let (namespace, name) =
                    ServiceAddress::of(&settings.pods.metadata_url).map(|a| (a.namespace, a.name)).unwrap_or_default();
                let labels = format!("{SLICE_SERVICE}={name},{}={}", SLICE_MANAGER.0, SLICE_MANAGER.1);
                return WatchScope { namespace: Some(namespace), labels: Some(labels), fields: None };
            }
            Self::ApiServers => (Some("default"), Some("kubernetes.io/service-name=kubernetes")),
            Self::NodeLocalDns => (Some("kube-system"), Some("k8s-app in (node-local-dns,nodelocaldns)")),
        };
        let fields = (self == Self::PullSecret).then(|| format!("metadata.name={}", settings.pods.pull_secret));
        WatchScope { namespace: namespace.map(Into::into), labels: labels.map(Into::into), fields }
    }

    /// `None` if the object is none of our business.
    pub(super) fn read(self, object: &Value, settings: &Settings) -> Option<Classified> {
        self.read_of_lease(object, &settings.manifest_namespace).or_else(|| {
            let (fact, supply) = (Discovered::read(self, object), self.supply(object, settings));
            (fact.is_some() || supply.is_some()).then_some(Classified::Cluster(fact, supply))
        })
    }

    fn supply(self, object: &Value, settings: &Settings) -> Option<Supply> {
        match self {
            Self::Reservations => {
                Some(LedgerReservation::read(object, settings).map_or_else(
                    || Supply::Unreadable(metadata(object, "name")),
                    |kept| Supply::Reservation(kept.into()),
                ))
            }
            _ => Supply::read(self.resource().kind, object),
        }
    }

    fn read_of_lease(self, object: &Value, manifest_namespace: &str) -> Option<Classified> {
        let (namespace, name) = (metadata(object, "namespace"), metadata(object, "name"));
        let labelled = || labels::read_lease_id(at(object, &["metadata", "labels"])).map(|id| id.namespace());
        let (lease, entry) = match self {
            Self::Tenancies => (name, LeaseEntry::Record(LeaseRecord::read(object).map(Arc::new))),
            Self::Objects(Kind::Secret) if namespace == manifest_namespace => {
                let is_revision = text_at(object, &["type"]) == Some(revision::SECRET_TYPE);
                (labelled().filter(|_| is_revision)?, LeaseEntry::Revision(Box::new(StoredRevision::read(object))))
            }
            Self::Objects(Kind::Pod) => (namespace, LeaseEntry::Pod(Pod::read(object).into())),
            Self::Objects(kind @ (Kind::Namespace | Kind::Manifest)) => {
                (name, LeaseEntry::Object(kind, LiveObject::read(kind, object).into()))
            }
            Self::Objects(kind) if kind.is_exclusive() => {
                (labelled()?, LeaseEntry::Object(kind, LiveObject::read(kind, object).into()))
            }
            Self::Objects(kind) => (namespace, LeaseEntry::Object(kind, LiveObject::read(kind, object).into())),
            _ => return None,
        };
        looks_like_namespace(&lease).then_some(Classified::Lease(lease, entry))
    }
}

pub(super) enum Classified {
    /// With the lease's namespace.
    Lease(String, LeaseEntry),
    Cluster(Option<Discovered>, Option<Supply>),
}

pub(super) enum LeaseEntry {
    Record(Result<Arc<LeaseRecord>, String>),
    Revision(Box<StoredRevision>),
    Object(Kind, Box<LiveObject>),
    Pod(Box<Pod>),
}

impl LeaseEntry {
    /// Whether this tells `lease` anything new. Most events only change fields that we do not keep.
    pub fn changes(&self, lease: &Observed, name: &str) -> bool {
        match self {
            Self::Record(new) => lease.record.as_ref().is_none_or(|old| old != new),
            Self::Revision(new) => lease.revisions.get(name).is_none_or(|old| old.uid != new.uid),
            Self::Object(kind, new) => lease.objects.get(&(*kind, name.into())).is_none_or(|old| **old != **new),
            Self::Pod(new) => lease.pods.get(name).is_none_or(|old| **old != **new),
        }
    }

    pub fn put_in(self, lease: &mut Observed, name: String) {
        match self {
            Self::Record(record) => lease.record = Some(record),
            Self::Revision(revision) => drop(lease.revisions.insert(name, revision.into())),
            Self::Object(kind, live) => drop(lease.objects.insert((kind, name), live.into())),
            Self::Pod(pod) => {
                let pod = Arc::<Pod>::from(pod);
                if pod.evicted {
                    lease.last_evicted = Some(pod.clone());
                }
                lease.pods.insert(name, pod);
            }
        }
    }
}

pub(super) fn take_out(lease: &mut Observed, source: Source, name: &str) {
    match source {
        Source::Objects(Kind::Pod) => drop(lease.pods.remove(name)),
        Source::Objects(Kind::Secret) if lease.revisions.remove(name).is_some() => {}
        Source::Objects(kind) => drop(lease.objects.remove(&(kind, name.into()))),
        _ => lease.record = None,
    }
}
