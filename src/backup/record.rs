//! One record on its way into a backup, and out of it.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::kind::RecordKind;
use crate::{
    base::json::{number_at, put, text_at},
    lease::LeaseNamespace,
    observed::metadata::labelled_lease,
    record::{
        checkpoint::CHECKPOINT_ANNOTATION,
        earnings,
        fleet::Release,
        format::{self, NewerFormat},
        identity::IdentityKey,
        revision::Revision,
        tenancy::LeaseRecord,
    },
};

/// The fields of `metadata` that mean the same in any cluster. An owner reference is not one: its uid would be
/// unknown, and Kubernetes would delete the record.
const PORTABLE_METADATA: [&str; 3] = ["name", "labels", "annotations"];

/// Names a record within the manifests namespace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct RecordKey {
    pub kind: RecordKind,
    pub name: String,
}

impl RecordKey {
    pub fn new(kind: RecordKind, record: &Value) -> Self {
        Self { kind, name: text_at(record, &["metadata", "name"]).unwrap_or_default().into() }
    }

    /// The namespace of the lease that `record`, which has this key, belongs to.
    pub fn lease(&self, record: &Value) -> Option<LeaseNamespace> {
        match self.kind {
            RecordKind::Tenancy | RecordKind::Manifest => LeaseNamespace::parse(&self.name),
            RecordKind::Revision | RecordKind::ProviderHost | RecordKind::ProviderLeasedIp => {
                labelled_lease(record).map(|lease| LeaseNamespace::of(&lease))
            }
            RecordKind::Tuning
            | RecordKind::Market
            | RecordKind::Reservation
            | RecordKind::Release
            | RecordKind::IdentityKey
            | RecordKind::Blocklist
            | RecordKind::Earnings => None,
        }
    }
}

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.as_str(), self.name)
    }
}

/// Turns a record that the API server gave into the form that a backup holds.
///
/// No create can set a status, so a `Tenancy` gets a checkpoint in place of its own. One that cannot be read keeps
/// both as they are.
pub(crate) fn to_saved(kind: RecordKind, mut record: Value) -> Value {
    if kind == RecordKind::Tenancy
        && let Ok(readable) = LeaseRecord::read(&record)
    {
        put(&mut record, &["metadata", "annotations", CHECKPOINT_ANNOTATION], readable.checkpoint_for_backup());
        drop_status(&mut record);
    }
    keep_portable_metadata(&mut record);
    record
}

/// Turns a backup's record into the object to create in `manifest_namespace`.
pub(super) fn to_restored(mut record: Value, manifest_namespace: &str) -> Value {
    drop_status(&mut record);
    keep_portable_metadata(&mut record);
    put(&mut record, &["metadata", "namespace"], manifest_namespace);
    record
}

fn drop_status(record: &mut Value) {
    if let Some(fields) = record.as_object_mut() {
        fields.remove("status");
    }
}

fn keep_portable_metadata(record: &mut Value) {
    if let Some(metadata) = record.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| PORTABLE_METADATA.contains(&field.as_str()));
    }
}

/// Refuses a record that a newer release wrote. One whose format cannot be read passes, as it is only damaged.
pub(crate) fn check_format(kind: RecordKind, record: &Value) -> Result<(), NewerFormat> {
    match kind {
        RecordKind::Tenancy
        | RecordKind::Tuning
        | RecordKind::Market
        | RecordKind::Reservation
        | RecordKind::Blocklist => format::check(number_at(record, &["spec", "format"])),
        RecordKind::Revision => Revision::newer(record).map_or(Ok(()), Err),
        RecordKind::Release => Release::check_format(record),
        RecordKind::Earnings => earnings::check_format(record),
        RecordKind::IdentityKey => IdentityKey::check_format(record),
        RecordKind::Manifest | RecordKind::ProviderHost | RecordKind::ProviderLeasedIp => Ok(()),
    }
}
