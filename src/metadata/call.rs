//! Admits a pod's call, and lets it read its lease and wait for changes.

use std::{sync::Arc, time::Duration};

use http::HeaderMap;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    connection::PodConnection,
    error::MetadataError,
    identity::UNKNOWN_POD_WAIT,
    service::{MetadataService, PENALTY},
    snapshot::{LeaseSnapshot, ServedLease},
    token::PodClaims,
};
use crate::{
    net::limits::Slot,
    observed::{lease::Observed, pod::Pod},
};

/// A token this new may belong to a pod that the watch has not reported yet.
const RECENT_SECONDS: i64 = 30;
/// How long a new pod's call is held for its own address and rank, which are reported only after it has started.
const NEW_POD_WAIT: Duration = Duration::from_secs(10);
const POD_GONE: MetadataError = MetadataError::Unauthenticated("the calling pod no longer exists");

/// A call by a known pod.
pub(super) struct PodCall {
    service: Arc<MetadataService>,
    claims: Arc<PodClaims>,
    lease: Arc<ServedLease>,
    /// What the call holds once it has had to wait: a slot among its lease's waiting requests, and a subscription to the lease.
    waiting: Option<(Slot, watch::Receiver<()>)>,
}

impl PodCall {
    /// Identifies the caller, and counts its call against the limits. A refusal for going over one is delayed.
    pub async fn admit(
        service: &Arc<MetadataService>,
        headers: &HeaderMap,
        connection: &PodConnection,
    ) -> Result<Self, MetadataError> {
        let admitted = match service.identify(headers, connection.source).await {
            Ok(claims) => Self::open(service, claims, connection).await,
            Err(error) => {
                // Only failures count against a source: behind NAT it may stand for many tenants.
                let is_within_limit = service.admit_stranger(connection.source);
                Err(if is_within_limit { error } else { MetadataError::OverLimit("refused requests") })
            }
        };
        if matches!(admitted, Err(MetadataError::OverLimit(_))) {
            sleep(PENALTY).await;
        }
        admitted
    }

    /// Counts an identified pod's connection and request against its lease, and waits until it can be answered.
    async fn open(
        service: &Arc<MetadataService>,
        claims: Arc<PodClaims>,
        connection: &PodConnection,
    ) -> Result<Self, MetadataError> {
        if !service.count_against_lease(connection, &claims.namespace) {
            return Err(MetadataError::OverLimit("connections"));
        }
        let lease = service.leases.get(&claims.namespace);
        let began = Instant::now();
        let pods = service.reader.index().lease(&claims.namespace).pods.len();
        if !lease.usage.admit_request(service.settings.rate_limit, pods, began.into_std()) {
            return Err(MetadataError::OverLimit("requests a second"));
        }
        let mut call = Self { service: service.clone(), claims, lease, waiting: None };
        call.wait_for_own_pod(began).await?;
        Ok(call)
    }

    /// Waits until the index has the calling pod, and for a while longer if it has no address or rank yet.
    async fn wait_for_own_pod(&mut self, began: Instant) -> Result<(), MetadataError> {
        loop {
            let pod = self.own_pod(&self.observed());
            if let Some(pod) = pod {
                if pod.has_ended {
                    return Err(POD_GONE);
                }
                if !self.is_being_set_up(&pod) || !self.wait_for_change(began + NEW_POD_WAIT).await? {
                    return Ok(());
                }
            } else {
                if self.service.reader.index().was_pod_just_deleted(&self.claims.uid) || !is_recent(self.claims.issued)
                {
                    return Err(POD_GONE);
                }
                if !self.wait_for_change(began + UNKNOWN_POD_WAIT).await? {
                    return Err(MetadataError::NotYet("the calling pod is not known yet"));
                }
            }
        }
    }

    /// Whether the calling pod lacks an address or a rank that it may be about to get.
    fn is_being_set_up(&self, pod: &Pod) -> bool {
        if pod.deleting {
            return false;
        }
        pod.ip.is_none() || (pod.rank().is_none() && is_recent(pod.progressed.as_second().max(self.claims.issued)))
    }

    pub fn pod_name(&self) -> &str {
        &self.claims.pod
    }

    fn observed(&self) -> Arc<Observed> {
        self.service.reader.index().lease(&self.claims.namespace)
    }

    /// The calling pod in `observed`, if it is there and belongs to a service.
    fn own_pod(&self, observed: &Observed) -> Option<Arc<Pod>> {
        observed.pods.get(&self.claims.pod).filter(|pod| pod.uid == self.claims.uid && pod.service.is_some()).cloned()
    }

    /// Reads the lease as it is now, and the caller in it. A caller that has gone while it waited learns nothing more.
    pub fn read_lease(&self) -> Result<(Arc<LeaseSnapshot>, Arc<Pod>), MetadataError> {
        let observed = self.observed();
        let pod = self.own_pod(&observed).filter(|pod| !pod.has_ended).ok_or(POD_GONE)?;
        Ok((self.lease.snapshot(&observed, &self.service.reader), pod))
    }

    /// Returns true when the lease may have changed since it was last read, and false at the deadline.
    pub async fn wait_for_change(&mut self, deadline: Instant) -> Result<bool, MetadataError> {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let Some((_, changes)) = &mut self.waiting else {
            self.subscribe()?;
            // A change before the subscription would be missed, so the caller reads the lease once more.
            return Ok(true);
        };
        let shutdown = self.service.reader.shutdown();
        match shutdown.run_until_cancelled(timeout_at(deadline, changes.changed())).await {
            Some(changed) => Ok(matches!(changed, Ok(Ok(())))),
            None => Err(MetadataError::NotYet("this replica is shutting down")),
        }
    }

    /// Counts the call among the lease's waiting requests, and subscribes it to the lease's changes.
    fn subscribe(&mut self) -> Result<(), MetadataError> {
        let slot = self.lease.usage.admit_waiter(self.service.settings.max_waiters, self.observed().pods.len());
        let slot = slot.ok_or(MetadataError::OverLimit("waiting requests"))?;
        self.waiting = Some((slot, self.service.reader.index().subscribe(&self.claims.namespace)));
        Ok(())
    }
}

/// Whether a time in Unix seconds is at most [`RECENT_SECONDS`] ago.
fn is_recent(time: i64) -> bool {
    Timestamp::now().as_second() - time <= RECENT_SECONDS
}
