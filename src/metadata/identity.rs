//! Who is calling. The lease always comes from the caller, never from the request.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Refusal, Service,
    connection::Connection,
    tenant::{Snapshot, Tenant},
    token::Claims,
};
use crate::{
    lease::looks_like_namespace,
    net::{bearer::bearer_token, limits::Slot},
    observed::pod::Pod,
};

/// A token this new may belong to a pod that the watch has not reported yet.
const YOUNG_SECONDS: i64 = 30;
/// How long an unknown caller is held.
const HOLD_UNKNOWN: Duration = Duration::from_secs(3);
/// How long a new pod is held for its own address and rank, which are reported only after it has started.
const HOLD_NEW: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);
/// An answer that is over a limit takes this long, so that a flood slows itself down.
const PENALTY: Duration = Duration::from_millis(500);
/// A request with one of these went through a proxy, perhaps the tenant's own, made to fetch a stranger's URL.
const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"];
const GONE: Refusal = Refusal::Unauthenticated("the calling pod no longer exists");

/// A call by a known pod.
pub(super) struct Call {
    service: Arc<Service>,
    claims: Arc<Claims>,
    tenant: Arc<Tenant>,
    waiting: Option<(Slot, watch::Receiver<()>)>,
}

impl Service {
    fn admit_stranger(&self, source: IpAddr) -> bool {
        self.sources.get(&source).usage.admit_request(self.settings.rate_limit, 0, std::time::Instant::now())
    }

    /// Slows down a flood of the requests that need no token.
    pub(super) async fn pace_stranger(&self, source: IpAddr) {
        if !self.admit_stranger(source) {
            sleep(PENALTY).await;
        }
    }

    pub(super) async fn admit(self: &Arc<Self>, headers: &HeaderMap, connection: &Connection) -> Result<Call, Refusal> {
        let admitted = match self.identify(headers, connection.source).await {
            Ok(claims) if connection.join(self, &claims.namespace) => self.open(claims).await,
            Ok(_) => Err(Refusal::OverLimit("connections")),
            // Only failures count against a source: behind NAT it may stand for many tenants.
            Err(_) if !self.admit_stranger(connection.source) => Err(Refusal::OverLimit("refused requests")),
            Err(refusal) => Err(refusal),
        };
        if matches!(admitted, Err(Refusal::OverLimit(_))) {
            sleep(PENALTY).await;
        }
        admitted
    }

    async fn identify(&self, headers: &HeaderMap, source: IpAddr) -> Result<Arc<Claims>, Refusal> {
        if !self.reader.index().sync_state.borrow().has_synced {
            return Err(Refusal::NotYet("the provider is starting"));
        }
        let Some(header) = headers.get(AUTHORIZATION) else { return self.identify_by_address(headers, source).await };
        let token = header
            .to_str()
            .ok()
            .and_then(bearer_token)
            .ok_or(Refusal::Unauthenticated("the Authorization header is not `Bearer TOKEN`"))?;
        let claims = self.verifier.verify(token, Timestamp::now().as_second())?;
        if looks_like_namespace(&claims.namespace) {
            Ok(claims)
        } else {
            Err(Refusal::Unauthenticated("the calling pod belongs to no lease"))
        }
    }

    async fn identify_by_address(&self, headers: &HeaderMap, source: IpAddr) -> Result<Arc<Claims>, Refusal> {
        if !self.settings.source_identity {
            return Err(Refusal::Unauthenticated("the request has no token"));
        }
        if headers.get("metadata-flavor").is_none_or(|flavor| flavor != "Akash") {
            return Err(Refusal::Unauthenticated("a request with no token needs the header `Metadata-Flavor: Akash`"));
        }
        if FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            return Err(Refusal::Unauthenticated("a forwarded request needs a token"));
        }
        let (index, deadline) = (self.reader.index(), Instant::now() + HOLD_UNKNOWN);
        while Instant::now() < deadline {
            // Unseen, the address could have passed to another tenant's pod.
            if let Some((namespace, pod)) =
                index.only_pod_at(source).filter(|_| index.sync_state.borrow().unsynced.is_empty())
            {
                return Ok(Arc::new(Claims {
                    namespace,
                    pod: pod.name.clone(),
                    uid: pod.uid.clone(),
                    issued: 0,
                    expires: i64::MAX,
                }));
            }
            sleep(POLL).await;
        }
        Err(Refusal::NotYet("this address is not known to be that of exactly one pod"))
    }

    async fn open(self: &Arc<Self>, claims: Arc<Claims>) -> Result<Call, Refusal> {
        let index = self.reader.index();
        let mut call =
            Call { service: self.clone(), tenant: self.tenants.get(claims.namespace.as_str()), claims, waiting: None };
        let (began, pods) = (Instant::now(), index.lease(&call.claims.namespace).pods.len());
        if !call.tenant.usage.admit_request(self.settings.rate_limit, pods, began.into_std()) {
            return Err(Refusal::OverLimit("requests a second"));
        }
        loop {
            let is_young = |since: i64| Timestamp::now().as_second() - since <= YOUNG_SECONDS;
            match call.pod() {
                Some(pod) if pod.has_ended => return Err(GONE),
                Some(pod) if pod.deleting || (pod.ip.is_some() && pod.rank().is_some()) => return Ok(call),
                Some(pod) if !is_young(pod.progressed.as_second().max(call.claims.issued)) && pod.ip.is_some() => {
                    return Ok(call);
                }
                Some(_) if call.changed(began + HOLD_NEW).await? => {}
                Some(_) => return Ok(call),
                None if index.has_just_lost(&call.claims.uid) || !is_young(call.claims.issued) => return Err(GONE),
                None if call.changed(began + HOLD_UNKNOWN).await? => {}
                None => return Err(Refusal::NotYet("the calling pod is not known yet")),
            }
        }
    }
}

impl Call {
    pub fn pod_name(&self) -> &str {
        &self.claims.pod
    }

    fn own_pod(&self, observed: &crate::observed::lease::Observed) -> Option<Arc<Pod>> {
        observed.pods.get(&self.claims.pod).filter(|pod| pod.uid == self.claims.uid && pod.service.is_some()).cloned()
    }

    fn pod(&self) -> Option<Arc<Pod>> {
        self.own_pod(&self.service.reader.index().lease(&self.claims.namespace))
    }

    /// The lease now, and the caller in it. A caller that has gone while it waited learns nothing more.
    pub fn look(&self) -> Result<(Arc<Snapshot>, Arc<Pod>), Refusal> {
        let reader = &self.service.reader;
        let observed = reader.index().lease(&self.claims.namespace);
        let pod = self.own_pod(&observed).filter(|pod| !pod.has_ended).ok_or(GONE)?;
        Ok((self.tenant.snapshot(&observed, reader), pod))
    }

    /// True if the lease may have changed since the last look; false at the deadline.
    pub async fn changed(&mut self, deadline: Instant) -> Result<bool, Refusal> {
        let reader = &self.service.reader;
        if Instant::now() >= deadline {
            return Ok(false);
        }
        let Some((_, changes)) = &mut self.waiting else {
            let index = reader.index();
            let slot = self
                .tenant
                .usage
                .admit_waiter(self.service.settings.max_waiters, index.lease(&self.claims.namespace).pods.len());
            self.waiting =
                Some((slot.ok_or(Refusal::OverLimit("waiting requests"))?, index.subscribe(&self.claims.namespace)));
            // A change before the subscription would be missed, so the caller looks once more.
            return Ok(true);
        };
        let changed = reader.shutdown().run_until_cancelled(timeout_at(deadline, changes.changed())).await;
        changed.map(|changed| matches!(changed, Ok(Ok(())))).ok_or(Refusal::NotYet("this replica is shutting down"))
    }
}
