//! Lists every record for a backup, and creates the records of a restore.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::{
    client::{KubeError, ResourceType},
    handle::Cluster,
    index::Origin,
    source::WatchSource,
};
use crate::{
    backup::kind::RecordKind,
    base::json::put,
    builder::object::Kind,
    observed::metadata::Metadata,
    record::{earnings, fleet::RELEASE_SECRET_TYPE, identity::KEY_SECRET_TYPE},
};

/// How many times a create is sent again while the API server is busy, or does not yet serve a new CRD.
const MAX_CREATE_RETRIES: usize = 50;
const CREATE_RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The watch whose resource holds the records of `kind`.
fn source_of(kind: RecordKind) -> WatchSource {
    match kind {
        RecordKind::Tenancy => WatchSource::Tenancies,
        RecordKind::Revision | RecordKind::Release | RecordKind::Earnings => WatchSource::Objects(Kind::Secret),
        RecordKind::Manifest => WatchSource::Objects(Kind::Manifest),
        RecordKind::ProviderHost => WatchSource::Objects(Kind::ProviderHost),
        RecordKind::ProviderLeasedIp => WatchSource::Objects(Kind::ProviderLeasedIp),
        RecordKind::IdentityKey => WatchSource::IdentityKeys,
        RecordKind::Tuning => WatchSource::Tunings,
        RecordKind::Market => WatchSource::Markets,
        RecordKind::Blocklist => WatchSource::Blocklists,
        RecordKind::Reservation => WatchSource::Reservations,
    }
}

impl Cluster {
    /// Calls `visit` with each record of `kind`, holding one page at a time. There are none if its CRD is missing.
    pub async fn each_record(&self, kind: RecordKind, mut visit: impl FnMut(Value)) -> Result<(), KubeError> {
        let resource = source_of(kind).resource();
        let labels = match kind {
            RecordKind::Release => RELEASE_SECRET_TYPE,
            RecordKind::IdentityKey => KEY_SECRET_TYPE,
            RecordKind::Earnings => earnings::SECRET_TYPE,
            _ => "",
        };
        let visit_if_record = |mut object: Value| {
            // The items in a list of Secrets do not say what they are.
            put(&mut object, &["apiVersion"], resource.api_version);
            put(&mut object, &["kind"], resource.kind);
            if RecordKind::of(&object) == Some(kind) {
                visit(object);
            }
        };
        let collection = resource.collection(Some(&self.manifest_namespace));
        match self.client.list_each(&collection, labels, visit_if_record).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            listed => listed,
        }
    }

    /// Whether the manifests namespace is being deleted, and so takes no new record.
    pub async fn is_manifest_namespace_terminating(&self) -> Result<bool, KubeError> {
        let path = ResourceType::from(Kind::Namespace).collection(None).join(&self.manifest_namespace);
        let namespace = self.client.get(&path).await?;
        Ok(namespace.is_some_and(|namespace| Metadata::read(&namespace).deletion_timestamp.is_some()))
    }

    /// Puts a record in the index alone, to see how the cluster would look with it.
    pub fn assume_record(&self, kind: RecordKind, record: &Value) {
        self.index.put(source_of(kind), record, Origin::List);
    }

    /// Creates a record. Fails with 409 if its name is taken.
    pub async fn create_record(&self, kind: RecordKind, record: &Value) -> Result<(), KubeError> {
        let collection = source_of(kind).resource().collection(Some(&self.manifest_namespace));
        for _ in 0..MAX_CREATE_RETRIES {
            match self.client.create(&collection, record).await {
                Err(error) if matches!(error.code(), Some(404 | 429 | 503)) => sleep(CREATE_RETRY_PAUSE).await,
                created => return created.map(drop),
            }
        }
        self.client.create(&collection, record).await.map(drop)
    }
}
