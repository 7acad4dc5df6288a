//! Admits a pod's call, and lets it read its lease and wait for changes.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Uri};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    answer::EncodedAnswer,
    authentication::UNKNOWN_POD_WAIT,
    connection::PodConnection,
    error::MetadataError,
    files,
    identity::IssuedToken,
    query::{BAD_AUDIENCE, Question},
    routes::Route,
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
    /// The lease as it was when the call began, or when it last woke.
    observed: Arc<Observed>,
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
        let observed = service.reader.index().lease(&claims.namespace);
        if !lease.usage.admit_request(service.settings.rate_limit, observed.pods.len(), began.into_std()) {
            return Err(MetadataError::OverLimit("requests a second"));
        }
        let mut call = Self { service: service.clone(), claims, lease, observed, waiting: None };
        call.wait_for_own_pod(began).await?;
        Ok(call)
    }

    /// Waits until the index has the calling pod, and for a while longer if it has no address or rank yet.
    async fn wait_for_own_pod(&mut self, began: Instant) -> Result<(), MetadataError> {
        loop {
            if let Some(pod) = self.own_pod() {
                if pod.has_ended {
                    return Err(POD_GONE);
                }
                if !self.is_being_set_up(pod) || !self.wait_for_change(began + NEW_POD_WAIT).await? {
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

    /// The calling pod, if the lease has it and it belongs to a service.
    fn own_pod(&self) -> Option<&Pod> {
        let pod = self.observed.pods.get(&self.claims.pod)?;
        (pod.uid == self.claims.uid && pod.service.is_some()).then_some(pod)
    }

    /// Reads the lease, and the caller in it. A caller that has gone while it waited learns nothing more.
    pub fn read_lease(&self) -> Result<(Arc<LeaseSnapshot>, &Pod), MetadataError> {
        let pod = self.own_pod().filter(|pod| !pod.has_ended).ok_or(POD_GONE)?;
        Ok((self.lease.snapshot(&self.observed, &self.service.reader), pod))
    }

    /// The caller's identity token for `audience`.
    pub fn identity(&self, audience: &str) -> Result<IssuedToken, MetadataError> {
        let (snapshot, pod) = self.read_lease()?;
        self.lease.tokens.token(pod, audience, &snapshot.observed, &self.service.reader.environment(), Timestamp::now())
    }

    /// Answers what `uri` asks for, and says whether the caller has that answer, which `is_known` tells. Within the time
    /// that `uri` allows, it waits for one that the caller does not have.
    pub async fn fetch(
        &mut self,
        uri: &Uri,
        is_known: impl Fn(&EncodedAnswer) -> bool,
    ) -> Result<(EncodedAnswer, bool), MetadataError> {
        let (question, wait) = Question::parse(uri, self.own_pod().ok_or(POD_GONE)?)?;
        let deadline = (!wait.is_zero()).then(|| Instant::now() + wait);
        loop {
            let (answer, renewed) = self.answer(&question);
            let is_unchanged = answer.as_ref().is_ok_and(&is_known);
            let should_wait = is_unchanged || answer.as_ref().is_err_and(MetadataError::is_worth_waiting_out);
            let Some(deadline) = deadline.filter(|deadline| should_wait && Instant::now() < *deadline) else {
                return Ok((answer?, is_unchanged));
            };
            let time_to_renewal = renewed.map(|time| Timestamp::now().duration_until(time).unsigned_abs());
            let next_look = time_to_renewal.map_or(deadline, |time| deadline.min(Instant::now() + time));
            // The future of a wait is large, and most calls never need one.
            Box::pin(self.wait_for_change(next_look)).await?;
        }
    }

    /// The answer to `question` now, and when it changes by itself, as one with a token does.
    fn answer(&self, question: &Question) -> (Result<EncodedAnswer, MetadataError>, Option<Timestamp>) {
        let token = question.audience.as_deref().map(|audience| self.identity(audience));
        let renewed = token.iter().flatten().map(|token| token.renewed).next();
        let answer = self.read_lease().and_then(|(snapshot, pod)| match question.route {
            Route::Identity => Ok(EncodedAnswer::of(&token.ok_or(BAD_AUDIENCE)??.text.into())),
            Route::Files => {
                files::answer(question, &snapshot, pod, token.iter().flatten().next().map(|token| &*token.text))
            }
            _ => snapshot.answer(question, pod),
        });
        (answer, renewed)
    }

    /// Returns true when the lease may have changed since it was last read, and false at the deadline.
    pub async fn wait_for_change(&mut self, deadline: Instant) -> Result<bool, MetadataError> {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let may_have_changed = if let Some((_, changes)) = &mut self.waiting {
            let changed =
                self.service.reader.shutdown().run_until_cancelled(timeout_at(deadline, changes.changed())).await;
            changed.ok_or(MetadataError::NotYet("this replica is shutting down"))?.is_ok()
        } else {
            self.subscribe()?;
            // A change before the subscription would be missed, so the caller reads the lease once more.
            true
        };
        self.observed = self.service.reader.index().lease(&self.claims.namespace);
        Ok(may_have_changed)
    }

    /// Counts the call among the lease's waiting requests, and subscribes it to the lease's changes.
    fn subscribe(&mut self) -> Result<(), MetadataError> {
        let slot = self.lease.usage.admit_waiter(self.service.settings.max_waiters, self.observed.pods.len());
        let slot = slot.ok_or(MetadataError::OverLimit("waiting requests"))?;
        self.waiting = Some((slot, self.service.reader.index().subscribe(&self.claims.namespace)));
        Ok(())
    }
}

/// Whether a time in Unix seconds is at most [`RECENT_SECONDS`] ago.
fn is_recent(time: i64) -> bool {
    Timestamp::now().as_second() - time <= RECENT_SECONDS
}
