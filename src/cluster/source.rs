//! What is watched, and where each object belongs in the index.

use std::sync::Arc;

use serde_json::Value;

use super::{client::Resource, environment::Fact};
use crate::{
    base::json::{at, metadata, text_at},
    builder::{
        labels,
        metadata::{SLICE_MANAGER, SLICE_SERVICE},
        object::Kind,
    },
    capacity::{reservation::Reserved, supply::Supply},
    lease::looks_like_namespace,
    observed::{
        lease::{Observed, StoredRevision},
        object::Live,
        pod::Pod,
    },
    record::{revision, tenancy::Record},
    settings::{Settings, metadata::ServiceAddress},
};

/// One watch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    Objects(Kind),
    Tenancies,
    Nodes,
    ApiServers,
    Resolvers,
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

pub(crate) struct Scope {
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
            Self::Resolvers,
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

    pub fn resource(self) -> Resource {
        match self {
            Self::Objects(kind) => kind.into(),
            Self::Tenancies => Resource::TENANCY,
            Self::Nodes => Resource::NODE,
            Self::ApiServers | Self::MetadataReplicas => Resource::ENDPOINT_SLICE,
            Self::Resolvers => Resource::DAEMON_SET,
            Self::PullSecret => Kind::Secret.into(),
            Self::Tunings => Resource::TUNING,
            Self::Markets => Resource::MARKET,
            Self::Reservations => Resource::RESERVATION,
            Self::OtherPods => Kind::Pod.into(),
            Self::OtherServices => Kind::Service.into(),
            Self::StorageClasses => Resource::STORAGE_CLASS,
            Self::StorageCapacities => Resource::STORAGE_CAPACITY,
            Self::Volumes => Resource::VOLUME,
            Self::RuntimeClasses => Resource::RUNTIME_CLASS,
            Self::AddressPools => Resource::ADDRESS_POOL,
        }
    }

    /// Its CRD is another project's, and need not be installed.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Objects(Kind::HttpRoute | Kind::Certificate | Kind::ListenerSet) | Self::AddressPools)
    }

    pub fn scope(self, settings: &Settings) -> Scope {
        let records = Some(settings.manifest_namespace.as_str());
        let (namespace, labels) = match self {
            Self::Objects(kind) if kind.is_record() => (records, None),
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
                return Scope { namespace: Some(namespace), labels: Some(labels), fields: None };
            }
            Self::ApiServers => (Some("default"), Some("kubernetes.io/service-name=kubernetes")),
            Self::Resolvers => (Some("kube-system"), Some("k8s-app in (node-local-dns,nodelocaldns)")),
        };
        let fields = (self == Self::PullSecret).then(|| format!("metadata.name={}", settings.pods.pull_secret));
        Scope { namespace: namespace.map(Into::into), labels: labels.map(Into::into), fields }
    }

    /// `None` if the object is none of our business.
    pub(super) fn read(self, object: &Value, settings: &Settings) -> Option<Reading> {
        self.read_of_lease(object, &settings.manifest_namespace).or_else(|| {
            let (fact, supply) = (Fact::read(self, object), self.supply(object, settings));
            (fact.is_some() || supply.is_some()).then_some(Reading::Cluster(fact, supply))
        })
    }

    fn supply(self, object: &Value, settings: &Settings) -> Option<Supply> {
        match self {
            Self::Reservations => {
                Some(Reserved::read(object, settings).map_or_else(
                    || Supply::Unreadable(metadata(object, "name")),
                    |kept| Supply::Reservation(kept.into()),
                ))
            }
            _ => Supply::read(self.resource().kind, object),
        }
    }

    fn read_of_lease(self, object: &Value, manifest_namespace: &str) -> Option<Reading> {
        let (namespace, name) = (metadata(object, "namespace"), metadata(object, "name"));
        let labelled = || labels::read_lease_id(at(object, &["metadata", "labels"])).map(|id| id.namespace());
        let (lease, entry) = match self {
            Self::Tenancies => (name, Entry::Record(Record::read(object).map(Arc::new))),
            Self::Objects(Kind::Secret) if namespace == manifest_namespace => {
                let is_revision = text_at(object, &["type"]) == Some(revision::SECRET_TYPE);
                (labelled().filter(|_| is_revision)?, Entry::Revision(Box::new(StoredRevision::read(object))))
            }
            Self::Objects(Kind::Pod) => (namespace, Entry::Pod(Pod::read(object).into())),
            Self::Objects(kind @ (Kind::Namespace | Kind::Manifest)) => {
                (name, Entry::Object(kind, Live::read(kind, object).into()))
            }
            Self::Objects(kind) if kind.is_claim() => {
                (labelled()?, Entry::Object(kind, Live::read(kind, object).into()))
            }
            Self::Objects(kind) => (namespace, Entry::Object(kind, Live::read(kind, object).into())),
            _ => return None,
        };
        looks_like_namespace(&lease).then_some(Reading::Lease(lease, entry))
    }
}

pub(super) enum Reading {
    /// With the lease's namespace.
    Lease(String, Entry),
    Cluster(Option<Fact>, Option<Supply>),
}

pub(super) enum Entry {
    Record(Result<Arc<Record>, String>),
    Revision(Box<StoredRevision>),
    Object(Kind, Box<Live>),
    Pod(Box<Pod>),
}

impl Entry {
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
