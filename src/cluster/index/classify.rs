//! Decodes a watched object, and says where in the index it belongs.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node as ApiNode;
use serde::Deserialize;
use serde_json::Value;

use super::versions::NamespacedName;
use crate::{
    base::decode,
    builder::object::Kind,
    capacity::{ledger_object::LedgerObject, reservation::LedgerReservation},
    cluster::{environment::Discovered, source::WatchSource},
    lease::LeaseNamespace,
    observed::{
        lease::{Observed, StoredRevision},
        limit_range::LimitRange,
        metadata::labelled_lease,
        node::Node,
        object::LiveObject,
        pod::Pod,
    },
    record::{error::RecordError, revision, tenancy::LeaseRecord},
    settings::Settings,
};

/// An object in the compact form that the index keeps.
pub(super) enum Classified {
    /// It belongs to the lease with this namespace.
    Lease(LeaseNamespace, LeaseEntry),
    /// It belongs to no lease, and adds to the settings, to the ledger, or to both.
    Cluster(Option<Discovered>, Option<LedgerObject>),
}

/// One object of a lease.
pub(super) enum LeaseEntry {
    Record(Result<Arc<LeaseRecord>, RecordError>),
    Revision(Box<StoredRevision>),
    Object(Kind, Box<LiveObject>),
    Pod(Box<Pod>),
    LimitRange(Box<LimitRange>),
}

/// Decodes an object from `source`. Gives `None` if it is none of our business.
pub(super) fn classify(
    source: WatchSource,
    key: &NamespacedName,
    object: &Value,
    settings: &Settings,
) -> Option<Classified> {
    let is_with_records = key.namespace == settings.manifest_namespace;
    let Some(lease) = lease_of(source, key, object, is_with_records) else {
        return classify_cluster_wide(source, key, object, settings);
    };
    let entry = match source {
        WatchSource::Objects(Kind::Secret) if is_with_records => {
            LeaseEntry::Revision(StoredRevision::read(object).into())
        }
        WatchSource::Objects(Kind::Pod) => LeaseEntry::Pod(Pod::read(object).into()),
        WatchSource::Objects(kind) => LeaseEntry::Object(kind, LiveObject::read(kind, object).into()),
        WatchSource::LimitRanges => LeaseEntry::LimitRange(LimitRange::read(object).into()),
        // The only other source that has a lease is `Tenancies`.
        _ => LeaseEntry::Record(LeaseRecord::read(object).map(Arc::new)),
    };
    Some(Classified::Lease(lease, entry))
}

/// The namespace of the lease that an object would belong to. `is_with_records` says that it is in the manifests
/// namespace.
fn lease_of(
    source: WatchSource,
    key: &NamespacedName,
    object: &Value,
    is_with_records: bool,
) -> Option<LeaseNamespace> {
    let by_labels = || labelled_lease(object).map(|lease| LeaseNamespace::of(&lease));
    match source {
        WatchSource::Tenancies | WatchSource::Objects(Kind::Namespace | Kind::Manifest) => {
            LeaseNamespace::parse(&key.name)
        }
        WatchSource::Objects(Kind::Secret) if is_with_records => {
            if is_revision(object) {
                by_labels()
            } else {
                None
            }
        }
        WatchSource::Objects(kind) if kind.is_claim() => by_labels(),
        WatchSource::Objects(_) | WatchSource::LimitRanges => LeaseNamespace::parse(&key.namespace),
        _ => None,
    }
}

/// A Secret without its data, which can be large.
#[derive(Default, Deserialize)]
struct SecretType {
    r#type: Option<String>,
}

fn is_revision(secret: &Value) -> bool {
    decode::whole::<SecretType>(secret).value.r#type.as_deref() == Some(revision::SECRET_TYPE)
}

fn classify_cluster_wide(
    source: WatchSource,
    key: &NamespacedName,
    object: &Value,
    settings: &Settings,
) -> Option<Classified> {
    match source {
        WatchSource::Nodes => {
            let node = decode::whole::<ApiNode>(object);
            let discovered = Discovered::of_node(&node.value, settings);
            Some(Classified::Cluster(discovered, Some(LedgerObject::Node(Node::of(node).into()))))
        }
        WatchSource::Reservations => {
            let supply = match LedgerReservation::read(object, settings) {
                Some(reservation) => LedgerObject::Reservation(reservation.into()),
                None => LedgerObject::UnreadableReservation(key.name.clone()),
            };
            Some(Classified::Cluster(None, Some(supply)))
        }
        _ => match (Discovered::read(source, object, settings), LedgerObject::read(source.resource().kind, object)) {
            (None, None) => None,
            (discovered, supply) => Some(Classified::Cluster(discovered, supply)),
        },
    }
}

impl LeaseEntry {
    /// Whether this tells `lease` anything new. Most events only change fields that we do not keep.
    pub fn changes(&self, lease: &Observed, name: &str) -> bool {
        match self {
            Self::Record(new) => lease.record.as_ref().is_none_or(|old| old != new),
            Self::Revision(new) => lease.revisions.get(name).is_none_or(|old| old.uid != new.uid),
            Self::Object(kind, new) => lease.objects.get(&(*kind, name.into())).is_none_or(|old| **old != **new),
            Self::Pod(new) => lease.pods.get(name).is_none_or(|old| **old != **new),
            Self::LimitRange(new) => lease.limit_ranges.get(name).is_none_or(|old| **old != **new),
        }
    }

    /// Stores the entry in `lease`, in place of any that has this name.
    pub fn put_in(self, lease: &mut Observed, name: String) {
        match self {
            Self::Record(record) => lease.record = Some(record),
            Self::Revision(revision) => {
                lease.revisions.insert(name, revision.into());
            }
            Self::Object(kind, live) => {
                lease.objects.insert((kind, name), live.into());
            }
            Self::Pod(pod) => {
                let pod = Arc::<Pod>::from(pod);
                if pod.evicted {
                    lease.last_evicted = Some(pod.clone());
                }
                lease.pods.insert(name, pod);
            }
            Self::LimitRange(range) => {
                lease.limit_ranges.insert(name, range.into());
            }
        }
    }
}

/// Removes the entry of this source and name from `lease`.
pub(super) fn take_out(lease: &mut Observed, source: WatchSource, name: &str) {
    match source {
        WatchSource::Objects(Kind::Pod) => {
            lease.pods.remove(name);
        }
        WatchSource::Objects(Kind::Secret) if lease.revisions.contains_key(name) => {
            lease.revisions.remove(name);
        }
        WatchSource::Objects(kind) => {
            lease.objects.remove(&(kind, name.into()));
        }
        WatchSource::LimitRanges => {
            lease.limit_ranges.remove(name);
        }
        _ => lease.record = None,
    }
}
