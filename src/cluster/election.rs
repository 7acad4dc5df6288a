//! Leader election on a Kubernetes Lease.
//!
//! Every write names the version that it read, a rival's silence is timed on our own clock, and a leader that
//! cannot renew steps down before a rival may step up. `kube-lease-manager` does none of the three.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    client::{ApiPath, KubeClient, KubeError, ResourceType},
    handle::Cluster,
    index::Index,
};
use crate::base::decode;

/// The name of the Lease, which is in the manifests namespace.
pub(crate) const LEASE_NAME: &str = "leasehold-leader";

const ADDRESS_ANNOTATION: &str = "leasehold.dev/peer-address";
const CERTIFICATE_ANNOTATION: &str = "leasehold.dev/peer-certificate";
/// The annotation in which the leader lists its broken watches, a line each, for `leasehold doctor`.
pub(crate) const BROKEN_WATCHES_ANNOTATION: &str = "leasehold.dev/broken-watches";

/// How other replicas reach a leader, and know that it is the leader they reached.
#[derive(Clone, PartialEq)]
pub(crate) struct Contact {
    pub address: String,
    /// Its certificate, in PEM.
    pub certificate: String,
}

/// What the election keeps of the Lease.
#[derive(Clone)]
struct SeenLease {
    resource_version: String,
    /// The identity of its holder. It is empty if the last one resigned.
    holder: String,
    duration: Duration,
    contact: Option<Contact>,
}

impl SeenLease {
    fn read(lease: &Value) -> Self {
        let Lease { metadata, spec } = decode::whole(lease).value;
        let spec = spec.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        let address = annotations.remove(ADDRESS_ANNOTATION);
        let certificate = annotations.remove(CERTIFICATE_ANNOTATION);
        Self {
            resource_version: metadata.resource_version.unwrap_or_default(),
            holder: spec.holder_identity.unwrap_or_default(),
            duration: Duration::from_secs(decode::count(spec.lease_duration_seconds).into()),
            contact: address.zip(certificate).map(|(address, certificate)| Contact { address, certificate }),
        }
    }
}

/// One replica's part in the election.
pub(crate) struct Election {
    contact: Contact,
    client: KubeClient,
    index: Arc<Index>,
    leases: ApiPath,
    identity: String,
    duration: Duration,
    /// The Lease, as we last saw it.
    seen: Option<SeenLease>,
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
            index: cluster.index.clone(),
            leases: ResourceType::LEASE.collection(Some(&cluster.manifest_namespace)),
            identity,
            duration,
            seen: None,
            rival_until: None,
        }
    }

    /// The identity that held the Lease when we last looked. It is empty if none did.
    fn holder(&self) -> &str {
        self.seen.as_ref().map_or("", |lease| &lease.holder)
    }

    /// The Lease as we last saw it, if another replica held it.
    fn rivals_lease(&self) -> Option<&SeenLease> {
        self.seen.as_ref().filter(|lease| !lease.holder.is_empty() && lease.holder != self.identity)
    }

    /// How to reach the other replica that held the Lease when we last looked, if one did.
    pub fn rival(&self) -> Option<Contact> {
        self.rivals_lease()?.contact.clone()
    }

    /// Takes in the Lease as the API server has just given it, or its absence. Any change restarts a rival's time.
    fn note(&mut self, lease: Option<&Value>) {
        let lease = lease.map(SeenLease::read);
        let version = lease.as_ref().map(|lease| &lease.resource_version);
        if version == self.seen.as_ref().map(|seen| &seen.resource_version) {
            return;
        }
        // Deleting the Lease does not stop its holder, who may have renewed it a moment before. So the rival's time is
        // taken from the last Lease that existed.
        if lease.is_some() {
            self.seen.clone_from(&lease);
        }
        self.rival_until = self.rivals_lease().map(|held| Instant::now() + held.duration);
        self.seen = lease;
    }

    /// Reads the Lease again.
    async fn refresh(&mut self) -> Result<(), KubeError> {
        let current = self.client.get(&self.leases.join(LEASE_NAME)).await?;
        self.note(current.as_ref());
        Ok(())
    }

    /// Takes or renews the Lease if it is ours to have. Gives whether we then hold it.
    pub async fn campaign(&mut self) -> Result<bool, KubeError> {
        if self.holder() == self.identity {
            match self.write(self.identity.clone()).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                reply => return reply.map(|()| true),
            }
        }
        self.refresh().await?;
        if self.rival_until.is_some_and(|until| Instant::now() < until) {
            return Ok(false);
        }
        match self.write(self.identity.clone()).await {
            Err(error) if error.code() == Some(409) => Ok(false),
            reply => reply.map(|()| true),
        }
    }

    /// Gives up the Lease, so that another replica can take over at once.
    pub async fn resign(&mut self) -> Result<(), KubeError> {
        while self.holder() == self.identity {
            match self.write(String::new()).await {
                // A renewal that the shutdown cut off has gone through.
                Err(error) if error.code() == Some(409) => self.refresh().await?,
                reply => return reply,
            }
        }
        Ok(())
    }

    /// Writes the Lease with this `holder`. Fails with 409 if it is no longer as we last saw it.
    async fn write(&mut self, holder: String) -> Result<(), KubeError> {
        let spec = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": self.duration.as_millis().div_ceil(1000),
            "renewTime": MicroTime(Timestamp::now()),
        });
        let broken: Vec<String> = self.index.sync_state.borrow().broken().map(|broken| broken.to_string()).collect();
        let annotations = json!({
            ADDRESS_ANNOTATION: self.contact.address,
            CERTIFICATE_ANNOTATION: self.contact.certificate,
            BROKEN_WATCHES_ANNOTATION: broken.join("\n"),
        });
        let written = if let Some(seen) = &self.seen {
            let fields = [("/spec", &spec), ("/metadata/annotations", &annotations)];
            self.client.patch_if_version(&self.leases.join(LEASE_NAME), &seen.resource_version, &fields).await?
        } else {
            let lease = json!({
                "apiVersion": ResourceType::LEASE.api_version,
                "kind": ResourceType::LEASE.kind,
                "metadata": {"name": LEASE_NAME, "annotations": annotations},
                "spec": spec,
            });
            self.client.create(&self.leases, &lease).await?
        };
        self.note(Some(&written));
        Ok(())
    }
}
