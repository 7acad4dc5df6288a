//! Writes a lease's `Tenancy` and revisions. Each write to a `Tenancy` names the version that it was decided
//! from, so a stale decision fails with 409.

use serde_json::{Value, json};

use super::{
    Cluster,
    client::{Error, Path, Resource},
    index::Origin,
    source::Source,
};
use crate::{
    builder::object::Kind,
    plan::{intake::Change, observed::Record, record::Status, revision::record_metadata},
};

impl Cluster {
    fn tenancies(&self) -> Path {
        Resource::TENANCY.of(Some(&self.manifest_namespace))
    }

    fn note_tenancy(&self, tenancy: &Value) {
        self.index.put(Source::Tenancies, tenancy, Origin::Read);
    }

    /// Stores a change to `old`, and gives the record's new generation.
    pub async fn store(&self, change: &Change, old: Option<&Record>) -> Result<i64, Error> {
        if let Some(revision) = &change.revision {
            let secrets = Resource::from(Kind::Secret).of(Some(&self.manifest_namespace));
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
            self.client.swap(&self.tenancies().join(&name), &old.resource_version, &[("/spec", &spec)]).await?
        } else {
            let Resource { api_version, kind, .. } = Resource::TENANCY;
            let metadata = record_metadata(lease, &self.manifest_namespace, &name);
            self.client
                .create(
                    &self.tenancies(),
                    &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
                )
                .await?
        };
        self.note_tenancy(&tenancy);
        Ok(tenancy.pointer("/metadata/generation").and_then(Value::as_i64).unwrap_or(0))
    }

    pub async fn write_status(&self, record: &Record, status: &Status) -> Result<(), Error> {
        let path = self.tenancies().join(&record.spec.lease.namespace()).join("status");
        self.note_tenancy(&self.client.swap(&path, &record.resource_version, &[("/status", &json!(status))]).await?);
        Ok(())
    }

    /// Reads one lease's record past the watch, after a write whose outcome is unknown.
    pub async fn refresh_record(&self, namespace: &str) -> Result<(), Error> {
        self.client.get(&self.tenancies().join(namespace)).await?.inspect(|tenancy| self.note_tenancy(tenancy));
        Ok(())
    }

    /// Reads every record past the watch. A new leader must not act on records older than its predecessor's
    /// last write.
    pub async fn refresh_records(&self) -> Result<(), Error> {
        let mut query = "limit=200".to_owned();
        loop {
            let (tenancies, next) = self.client.list(&self.tenancies(), &query).await?;
            for tenancy in &tenancies {
                self.note_tenancy(tenancy);
            }
            // The token is base64url, so it needs no escaping.
            let Some(token) = next else { return Ok(()) };
            query = format!("limit=200&continue={token}");
        }
    }
}
