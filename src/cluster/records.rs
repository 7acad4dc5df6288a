//! Writes our own records. Each write to a `Tenancy`, the `Tuning` or the `Market` names the version that it was decided
//! from, so a stale decision fails with 409.

use serde_json::{Value, json};

use super::{
    Cluster,
    client::{KubeError, Path, ResourceType},
    index::Origin,
    source::Source,
};
use crate::{
    base::json::metadata,
    builder::object::Kind,
    capacity::reservation::LedgerReservation,
    intake::change::RecordChange,
    record::{reservation::ReservationSpec, revision::record_metadata, status::TenancyStatus, tenancy::LeaseRecord},
};

impl Cluster {
    fn tenancies(&self) -> Path {
        ResourceType::TENANCY.of(Some(&self.manifest_namespace))
    }

    pub(super) fn secrets(&self) -> Path {
        ResourceType::from(Kind::Secret).of(Some(&self.manifest_namespace))
    }

    fn note_tenancy(&self, tenancy: &Value) {
        self.index.put(Source::Tenancies, tenancy, Origin::Read);
    }

    /// Stores a change to `old`, and gives the record's new generation.
    pub async fn store(&self, change: &RecordChange, old: Option<&LeaseRecord>) -> Result<i64, KubeError> {
        if let Some(revision) = &change.revision {
            let secrets = self.secrets();
            let stored = match self.client.create(&secrets, &revision.secret).await {
                // An earlier attempt wrote it: the name is a digest of the content.
                Err(error) if error.code() == Some(409) => {
                    self.client.get(&secrets.join(&revision.name)).await?.ok_or(error)?
                }
                reply => reply?,
            };
            self.index.put(Source::Objects(Kind::Secret), &stored, Origin::Read);
        }
        let (lease, spec) = (&change.spec.lease, json!(change.spec));
        let name = lease.namespace();
        let tenancy = if let Some(old) = old {
            self.client
                .patch_if_version(&self.tenancies().join(&name), &old.resource_version, &[("/spec", &spec)])
                .await?
        } else {
            let ResourceType { api_version, kind, .. } = ResourceType::TENANCY;
            let own = record_metadata(lease, &self.manifest_namespace, &name);
            self.client
                .create(
                    &self.tenancies(),
                    &json!({"apiVersion": api_version, "kind": kind, "metadata": own, "spec": spec}),
                )
                .await?
        };
        self.note_tenancy(&tenancy);
        Ok(tenancy.pointer("/metadata/generation").and_then(Value::as_i64).unwrap_or(0))
    }

    /// Gives the record as it then is, or `None` if it has changed or gone since it was read.
    pub async fn write_status(
        &self,
        record: &LeaseRecord,
        status: TenancyStatus,
    ) -> Result<Option<LeaseRecord>, KubeError> {
        let path = self.tenancies().join(&record.spec.lease.namespace()).join("status");
        let tenancy =
            match self.client.patch_if_version(&path, &record.resource_version, &[("/status", &json!(status))]).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(None),
                reply => reply?,
            };
        self.note_tenancy(&tenancy);
        Ok(Some(LeaseRecord { resource_version: metadata(&tenancy, "resourceVersion"), status, ..record.clone() }))
    }

    /// Reads one lease's record past the watch, after a write whose outcome is unknown.
    pub async fn refresh_record(&self, namespace: &str) -> Result<(), KubeError> {
        self.client.get(&self.tenancies().join(namespace)).await?.inspect(|tenancy| self.note_tenancy(tenancy));
        Ok(())
    }

    /// Reads every record past the watch. A new leader must not act on records older than its predecessor's
    /// last write.
    pub async fn refresh_records(&self) -> Result<(), KubeError> {
        for source in [Source::Tenancies, Source::Reservations, Source::Tunings, Source::Markets] {
            let collection = source.resource().of(Some(&self.manifest_namespace));
            self.client.list_each(&collection, "", |record| self.index.put(source, &record, Origin::Read)).await?;
        }
        Ok(())
    }

    fn singleton_collection(&self, resource: ResourceType, name: &str, spec: &impl serde::Serialize) -> (Path, Value) {
        let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, "spec": spec});
        (resource.of(Some(&self.manifest_namespace)), object)
    }

    /// Stores a record of which there is one, unless it has moved on from `version`. Gives its new version.
    pub async fn store_singleton(
        &self,
        source: Source,
        name: &str,
        version: &str,
        spec: &impl serde::Serialize,
    ) -> Result<u64, KubeError> {
        let (collection, object) = self.singleton_collection(source.resource(), name, spec);
        let stored = if version.is_empty() {
            self.client.create(&collection, &object).await?
        } else {
            self.client.patch_if_version(&collection.join(name), version, &[("/spec", &json!(spec))]).await?
        };
        self.index.put(source, &stored, Origin::Read);
        Ok(metadata(&stored, "resourceVersion").parse().unwrap_or(0))
    }

    pub async fn store_reservation(&self, name: &str, spec: &ReservationSpec) -> Result<(), KubeError> {
        let (collection, object) = self.singleton_collection(ResourceType::RESERVATION, name, spec);
        self.index.put(Source::Reservations, &self.client.apply(&collection.join(name), &object).await?, Origin::Read);
        Ok(())
    }

    /// Unless it has been renewed meanwhile.
    pub async fn delete_reservation(
        &self,
        LedgerReservation { name, uid, resource_version, .. }: &LedgerReservation,
    ) -> Result<(), KubeError> {
        let path = ResourceType::RESERVATION.of(Some(&self.manifest_namespace)).join(name);
        self.client
            .delete_with(&path, &json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}}))
            .await?;
        self.index.forget(Source::Reservations, name, resource_version);
        Ok(())
    }
}
