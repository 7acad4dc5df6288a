//! Writes our own records. Each write to a `Tenancy`, the `Tuning`, the `Market` or the `Blocklist` names the version that it was
//! decided from, so a stale decision fails with 409.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    client::{ApiPath, KubeError, ResourceType},
    feed::Feed,
    handle::Cluster,
    index::Origin,
    source::WatchSource,
};
use crate::{
    base::identity::ObjectIdentity,
    builder::object::Kind,
    capacity::reservation::LedgerReservation,
    intake::change::RecordChange,
    lease::LeaseNamespace,
    record::{
        checkpoint::CHECKPOINT_ANNOTATION, identity::IdentityKey, reservation::ReservationSpec, status::TenancyStatus,
        tenancy::LeaseRecord,
    },
};

/// Builds a record that has only a name and a `spec`.
fn plain_record(resource: ResourceType, name: &str, spec: &impl Serialize) -> Value {
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, "spec": spec})
}

impl Cluster {
    /// The path of a collection in the manifests namespace.
    fn records_of(&self, resource: ResourceType) -> ApiPath {
        resource.collection(Some(&self.manifest_namespace))
    }

    fn tenancies(&self) -> ApiPath {
        self.records_of(ResourceType::TENANCY)
    }

    /// The path of the Secrets in the manifests namespace.
    pub(super) fn secrets(&self) -> ApiPath {
        self.records_of(Kind::Secret.into())
    }

    /// Tells the index of a `Tenancy` that the API server has just given us.
    fn note_tenancy(&self, tenancy: &Value) {
        self.index.put(WatchSource::Tenancies, tenancy, Origin::Read);
    }

    /// Stores a change to `old`, and gives the record's new generation.
    pub async fn store(&self, change: &RecordChange, old: Option<&LeaseRecord>) -> Result<i64, KubeError> {
        if let Some(revision) = &change.revision {
            self.store_revision(&revision.name, &revision.secret).await?;
        }
        let namespace = LeaseNamespace::of(&change.spec.lease);
        let tenancy = if let Some(old) = old {
            let path = self.tenancies().join(&namespace);
            self.client.patch_if_version(&path, &old.resource_version, &[("/spec", &json!(change.spec))]).await?
        } else {
            let new = change.new_tenancy(&self.index.lease(&namespace), &self.manifest_namespace);
            self.client.create(&self.tenancies(), &new).await?
        };
        self.note_tenancy(&tenancy);
        if old.is_none()
            && let Ok(record) = LeaseRecord::read(&tenancy)
            && let Some(checkpoint) = record.in_place_of_first_checkpoint()
        {
            // The change is stored whatever becomes of this, and the lease's reconcile makes up for a failure.
            let _ = self.write_checkpoint(&record, &checkpoint).await;
        }
        Ok(ObjectIdentity::read(&tenancy).generation)
    }

    async fn store_revision(&self, name: &str, secret: &Value) -> Result<(), KubeError> {
        let secrets = self.secrets();
        let stored = match self.client.create(&secrets, secret).await {
            // An earlier attempt wrote it: the name is a digest of the content.
            Err(error) if error.code() == Some(409) => self.client.get(&secrets.join(name)).await?.ok_or(error)?,
            reply => reply?,
        };
        self.index.put(WatchSource::Objects(Kind::Secret), &stored, Origin::Read);
        Ok(())
    }

    /// Writes a record's status. Gives the record as it then is, or `None` if it has changed or gone since it was read.
    pub async fn write_status(
        &self,
        record: &LeaseRecord,
        status: TenancyStatus,
    ) -> Result<Option<LeaseRecord>, KubeError> {
        let path = self.tenancies().join(&record.spec.lease.namespace()).join("status");
        let reply = self.client.patch_if_version(&path, &record.resource_version, &[("/status", &json!(status))]).await;
        let written = self.note_reply(reply)?;
        Ok(written.map(|resource_version| LeaseRecord { resource_version, status, ..record.clone() }))
    }

    /// Writes a record's checkpoint, and answers as [`Self::write_status`] does.
    pub async fn write_checkpoint(
        &self,
        record: &LeaseRecord,
        checkpoint: &str,
    ) -> Result<Option<LeaseRecord>, KubeError> {
        let path = self.tenancies().join(&record.spec.lease.namespace());
        let annotations = json!({CHECKPOINT_ANNOTATION: checkpoint});
        let patch = json!({"metadata": {"resourceVersion": record.resource_version, "annotations": annotations}});
        let written = self.note_reply(self.client.merge_patch(&path, &patch).await)?;
        Ok(written.map(|resource_version| LeaseRecord { resource_version, ..record.clone() }))
    }

    /// Takes in the reply to a write of a `Tenancy`. Gives its new resource version, or `None` if it had changed or gone.
    fn note_reply(&self, reply: Result<Value, KubeError>) -> Result<Option<String>, KubeError> {
        let tenancy = match reply {
            Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(None),
            reply => reply?,
        };
        self.note_tenancy(&tenancy);
        Ok(Some(ObjectIdentity::read(&tenancy).resource_version))
    }

    /// Reads one lease's record straight from the API server, after a write whose outcome is unknown.
    pub async fn refresh_record(&self, namespace: &LeaseNamespace) -> Result<(), KubeError> {
        if let Some(tenancy) = self.client.get(&self.tenancies().join(namespace)).await? {
            self.note_tenancy(&tenancy);
        }
        Ok(())
    }

    /// Reads every record straight from the API server. A new leader must not act on records older than its
    /// predecessor's last write.
    pub async fn refresh_records(&self) -> Result<(), KubeError> {
        use WatchSource::{Blocklists, Markets, Reservations, Tenancies, Tunings};
        for source in [Tenancies, Reservations, Tunings, Markets, Blocklists] {
            // A watch that is broken has its own way back, and must not keep every replica from leading.
            let is_synced = self.index.sync_state.borrow().is_synced(source);
            if is_synced || source.is_essential() {
                match Feed::new(self, source).refresh().await {
                    Err(error) if error.is_forbidden() && !source.is_essential() => {}
                    refreshed => refreshed?,
                }
            }
        }
        Ok(())
    }

    /// Stores a record of which there is one, unless it has moved on from `version`, which is empty for a new one.
    /// Gives its new version.
    pub async fn store_singleton(
        &self,
        source: WatchSource,
        name: &str,
        version: &str,
        spec: &impl Serialize,
    ) -> Result<u64, KubeError> {
        let collection = self.records_of(source.resource());
        let stored = if version.is_empty() {
            self.client.create(&collection, &plain_record(source.resource(), name, spec)).await?
        } else {
            self.client.patch_if_version(&collection.join(name), version, &[("/spec", &json!(spec))]).await?
        };
        self.index.put(source, &stored, Origin::Read);
        Ok(ObjectIdentity::read(&stored).version())
    }

    /// Stores a new key for identity tokens.
    pub async fn store_identity_key(&self, key: &IdentityKey) -> Result<(), KubeError> {
        let stored = self.client.create(&self.secrets(), &key.to_secret()).await?;
        self.index.put(WatchSource::IdentityKeys, &stored, Origin::Read);
        Ok(())
    }

    pub async fn delete_identity_key(&self, key: &IdentityKey) -> Result<(), KubeError> {
        self.client.delete_with(&self.secrets().join(&key.secret_name()), &json!({})).await
    }

    /// Creates or renews a reservation.
    pub async fn store_reservation(&self, name: &str, spec: &ReservationSpec) -> Result<(), KubeError> {
        let path = self.records_of(ResourceType::RESERVATION).join(name);
        let stored = self.client.apply(&path, &plain_record(ResourceType::RESERVATION, name, spec)).await?;
        self.index.put(WatchSource::Reservations, &stored, Origin::Read);
        Ok(())
    }

    /// Deletes a reservation, unless it has been renewed meanwhile.
    pub async fn delete_reservation(&self, reservation: &LedgerReservation) -> Result<(), KubeError> {
        let LedgerReservation { name, uid, resource_version, .. } = reservation;
        let path = self.records_of(ResourceType::RESERVATION).join(name);
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}});
        self.client.delete_with(&path, &options).await?;
        self.index.forget(WatchSource::Reservations, name, resource_version);
        Ok(())
    }
}
