//! Leader election on a Kubernetes Lease.
//!
//! Every write names the version that it read, a rival's silence is timed on our own clock, and a leader that
//! cannot renew steps down before a rival may step up. `kube-lease-manager` does none of the three.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Cluster,
    client::{KubeClient, KubeError, Path, ResourceType},
};
use crate::base::json::{metadata, number_at, text_at};

pub(crate) const NAME: &str = "leasehold-leader";

const ADDRESS: &str = "leasehold.dev/peer-address";
const CERTIFICATE: &str = "leasehold.dev/peer-certificate";

/// How other replicas reach a leader, and know that it is the leader they reached.
#[derive(Clone, PartialEq)]
pub(crate) struct Contact {
    pub address: String,
    /// In PEM.
    pub certificate: String,
}

pub(crate) struct Election {
    contact: Contact,
    client: KubeClient,
    leases: Path,
    identity: String,
    duration: Duration,
    /// The Lease, as we last saw it.
    seen: Option<Value>,
    /// The time, on our own clock, until which another replica may still be leading.
    rival_until: Option<Instant>,
}

impl Election {
    pub fn new(cluster: &Cluster, identity: String, contact: Contact, duration: Duration) -> Self {
        // A backlog of other requests must not cost us the lead.
        let client = cluster.client.with_own_slots(1);
        Self {
            contact,
            client,
            leases: ResourceType::LEASE.of(Some(&cluster.manifest_namespace)),
            identity,
            duration,
            seen: None,
            rival_until: None,
        }
    }

    fn holder(&self) -> &str {
        self.seen.as_ref().and_then(|lease| text_at(lease, &["spec", "holderIdentity"])).unwrap_or_default()
    }

    fn is_held_by_rival(&self) -> bool {
        !self.holder().is_empty() && self.holder() != self.identity
    }

    /// Whoever else held the Lease when we last looked.
    pub fn rival(&self) -> Option<Contact> {
        if !self.is_held_by_rival() {
            return None;
        }
        let lease = self.seen.as_ref()?;
        let annotation = |key| text_at(lease, &["metadata", "annotations", key]).map(String::from);
        Some(Contact { address: annotation(ADDRESS)?, certificate: annotation(CERTIFICATE)? })
    }

    fn note(&mut self, lease: Option<Value>) {
        let version = |lease: &Value| metadata(lease, "resourceVersion");
        if lease.as_ref().map(version) == self.seen.as_ref().map(version) {
            return;
        }
        // Deleting the Lease does not stop its holder, who may have renewed it a moment before.
        if lease.is_some() {
            self.seen.clone_from(&lease);
        }
        self.rival_until = None;
        if let Some(held) = &self.seen
            && self.is_held_by_rival()
        {
            let seconds = number_at(held, &["spec", "leaseDurationSeconds"]);
            self.rival_until = Some(Instant::now() + Duration::from_secs(seconds.into()));
        }
        self.seen = lease;
    }

    /// Takes or renews the Lease if it is ours to have. True if we hold it now.
    pub async fn campaign(&mut self) -> Result<bool, KubeError> {
        if self.holder() == self.identity {
            match self.write(self.identity.clone()).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                reply => return reply.map(|()| true),
            }
        }
        let current = self.client.get(&self.leases.join(NAME)).await?;
        self.note(current);
        if self.rival_until.is_some_and(|until| Instant::now() < until) {
            return Ok(false);
        }
        match self.write(self.identity.clone()).await {
            Err(error) if error.code() == Some(409) => Ok(false),
            reply => reply.map(|()| true),
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&mut self) -> Result<(), KubeError> {
        while self.holder() == self.identity {
            match self.write(String::new()).await {
                // A renewal that the shutdown cut off has gone through.
                Err(error) if error.code() == Some(409) => {
                    let current = self.client.get(&self.leases.join(NAME)).await?;
                    self.note(current);
                }
                reply => return reply,
            }
        }
        Ok(())
    }

    async fn write(&mut self, holder: String) -> Result<(), KubeError> {
        let seconds = self.duration.as_millis().div_ceil(1000);
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())});
        let annotations = json!({ADDRESS: self.contact.address, CERTIFICATE: self.contact.certificate});
        let written = if let Some(lease) = &self.seen {
            self.client
                .patch_if_version(
                    &self.leases.join(NAME),
                    &metadata(lease, "resourceVersion"),
                    &[("/spec", &spec), ("/metadata/annotations", &annotations)],
                )
                .await?
        } else {
            let lease = json!({"apiVersion": ResourceType::LEASE.api_version, "kind": "Lease", "metadata": {"name": NAME, "annotations": annotations}, "spec": spec});
            self.client.create(&self.leases, &lease).await?
        };
        self.note(Some(written));
        Ok(())
    }
}
