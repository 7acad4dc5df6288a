//! Who is calling, and what it may use.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;

use super::{
    Allowance, Gateway, Refusal,
    certificate::Presented,
    grants::{Grants, Scope, Services},
    signature,
    token::{self, Claims},
};
use crate::{
    lease::{Address, LeaseId},
    net::{
        bearer::bearer_token,
        limits::{CallerUsage, Slot},
    },
    observed::lease::Observed,
    record::tenancy::DesiredState,
};

/// An address is a hash of its key, so a key never changes. This only bounds the memory.
const KEY_LIFETIME: Duration = Duration::from_hours(24);
/// A revocation takes effect within this time, and within twice that on a stream.
pub(super) const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30);
/// A tenant publishes its certificate just before it first calls.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(2);
/// Look-ups get this part of the rate limit.
const LOOK_UP_SHARE: usize = 4;
const MAX_STREAMS: usize = 4096;
/// An answer that is over a limit takes this long, so that a flood slows itself down.
const PENALTY: Duration = Duration::from_millis(500);
const LOOK_UPS: &str = "look-ups on chain";
const UNKNOWN_CERTIFICATE: Refusal =
    Refusal::Unauthenticated("the client certificate is expired, revoked, or not on chain");

/// A lease's dseq, gseq and oseq.
pub(super) type Sequence = (u64, u32, u32);

/// What a connection has shown.
#[derive(Clone)]
pub(super) struct Peer {
    pub address: IpAddr,
    pub certificates: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub owner: Address,
    pub grants: Grants,
    peer: Peer,
    allowance: Arc<Allowance>,
}

/// A caller's way into one lease.
pub(super) struct LeaseAccess {
    pub caller: Caller,
    pub namespace: String,
    pub services: Services,
}

/// Gives its places back when dropped.
pub(super) struct Streams(#[expect(dead_code, reason = "they are held, not read")] Vec<Slot>);

async fn within(is_within: bool, limit: &'static str) -> Result<(), Refusal> {
    if !is_within {
        tokio::time::sleep(PENALTY).await;
    }
    is_within.then_some(()).ok_or(Refusal::OverLimit(limit))
}

fn lifetime<T>(found: Option<T>, if_found: Duration) -> (Option<T>, Duration) {
    let lifetime = if found.is_some() { if_found } else { ABSENCE_LIFETIME };
    (found, lifetime)
}

/// With `bare`, as gRPC clients send it, the scheme may be left out.
fn bearer(headers: &HeaderMap, bare: bool) -> Result<Option<&str>, Refusal> {
    let values: Vec<_> = headers.get_all(AUTHORIZATION).iter().map(|value| value.to_str().map(str::trim)).collect();
    let token = match values[..] {
        [] | [Ok("")] => return Ok(None),
        [Ok(word)] if bare && !word.contains(char::is_whitespace) => Some(word),
        [Ok(header)] => bearer_token(header),
        _ => None,
    };
    token.map(Some).ok_or(Refusal::BadCredentials("invalid authorization header"))
}

impl Gateway {
    /// `None` for a caller with no credentials.
    pub(super) async fn identify(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        bare: bool,
    ) -> Result<Option<Caller>, Refusal> {
        let known = async {
            match (bearer(headers, bare)?, peer.certificates.is_empty()) {
                (None, true) => Ok(None),
                (None, false) => Ok(Some((self.certified(peer).await?, Grants::FULL))),
                (Some(token), true) => self.signed(token, peer).await.map(Some),
                (Some(_), false) => Err(Refusal::BadCredentials(
                    "auth: ambiguous authentication. may not use mTLS and JWT at the same time",
                )),
            }
        };
        let (known, rate) = (known.await, self.settings.rate_limit);
        let Ok(Some((owner, grants))) = known else {
            within(
                self.sources.get(&peer.address).usage.admit_request(rate, 0, Instant::now()),
                "requests without valid credentials",
            )
            .await?;
            within(!matches!(known, Err(Refusal::OverLimit(_))), LOOK_UPS).await?;
            return known.map(|_| None);
        };
        let allowance = self.tenants.get(&owner);
        within(allowance.usage.admit_request(rate, 0, Instant::now()), "requests a second").await?;
        Ok(Some(Caller { owner, grants, peer: peer.clone(), allowance }))
    }

    /// It does not wait, as a look-up holds its place in the cache against other callers.
    fn admit_look_up(&self, allowance: &Allowance) -> Result<(), Refusal> {
        let is_within =
            allowance.look_ups.admit_request(self.settings.rate_limit.div_ceil(LOOK_UP_SHARE), 0, Instant::now());
        is_within.then_some(()).ok_or(Refusal::OverLimit(LOOK_UPS))
    }

    /// For a call that will ask the chain something on the caller's behalf.
    pub(super) async fn admit_chain_call(&self, caller: &Caller) -> Result<(), Refusal> {
        let source = self.sources.get(&caller.peer.address);
        within(
            [&caller.allowance, &source].into_iter().all(|allowance| self.admit_look_up(allowance).is_ok()),
            LOOK_UPS,
        )
        .await
    }

    async fn signed(&self, token: &str, peer: &Peer) -> Result<(Address, Grants), Refusal> {
        let claims = Claims::read(token)?;
        let fetch = async {
            self.admit_look_up(&self.sources.get(&peer.address))?;
            // So not even the node can name another key for an account.
            let is_own = |key: &Vec<u8>| Address::of_key(key).as_ref() == Some(&claims.owner);
            Ok::<_, Refusal>(lifetime(self.chain.account_key(&claims.owner).await?.filter(is_own), KEY_LIFETIME))
        };
        let key = self.keys.get(&claims.owner, fetch).await?;
        key.filter(|key| signature::is_signed(token, claims.owner.as_str(), key)).ok_or(token::INVALID)?;
        claims.check_time(Timestamp::now())?;
        Ok((claims.owner, claims.grants))
    }

    async fn certified(&self, peer: &Peer) -> Result<Address, Refusal> {
        let [der] = peer.certificates.as_slice() else {
            return Err(Refusal::Unauthenticated("present exactly one client certificate"));
        };
        let presented = Presented::read(der, Timestamp::now().as_second()).ok_or(UNKNOWN_CERTIFICATE)?;
        let owner: Address = presented.owner.parse().map_err(|_| UNKNOWN_CERTIFICATE)?;
        let fetch = async {
            self.admit_look_up(&self.sources.get(&peer.address))?;
            Ok::<_, Refusal>(lifetime(
                self.chain.certificates(&owner, Some(&presented.serial)).await?.pop(),
                CERTIFICATE_LIFETIME,
            ))
        };
        let on_chain = self.certificates.get(&(owner.clone(), presented.serial.clone()), fetch).await?;
        on_chain.filter(|pem| presented.is(pem)).map(|_| owner).ok_or(UNKNOWN_CERTIFICATE)
    }

    /// Returns when a stream must end: at shutdown, or when the chain says that its certificate is revoked. A token is
    /// judged only at the start, as clients follow logs for longer than theirs last.
    pub(super) async fn until_revoked(&self, caller: &Caller) {
        let revoked = async {
            loop {
                tokio::time::sleep(CERTIFICATE_LIFETIME).await;
                if !caller.peer.certificates.is_empty()
                    && self.certified(&caller.peer).await == Err(UNKNOWN_CERTIFICATE)
                {
                    return;
                }
            }
        };
        self.reader.shutdown().run_until_cancelled(revoked).await;
    }

    /// Each pod whose output is followed counts as a stream.
    pub(super) fn open_streams(
        &self,
        usage: &CallerUsage,
        pool: &CallerUsage,
        count: usize,
    ) -> Result<Streams, Refusal> {
        let one = |_| [usage.admit_waiter(self.settings.max_streams, 0), pool.admit_waiter(MAX_STREAMS, 0)];
        (0..count.max(1)).flat_map(one).collect::<Option<_>>().map(Streams).ok_or(Refusal::OverLimit("open streams"))
    }

    pub(super) fn access(
        &self,
        caller: Option<Caller>,
        sequence: Sequence,
        scope: Scope,
    ) -> Result<LeaseAccess, Refusal> {
        let caller = caller.ok_or(Refusal::Unauthorized)?;
        let (dseq, gseq, oseq) = sequence;
        let lease: LeaseId = format!("{}/{dseq}/{gseq}/{oseq}/{}", caller.owner, self.chain.provider)
            .parse()
            .map_err(|error| Refusal::BadRequest(format!("{error}")))?;
        Ok(LeaseAccess { services: caller.grants.for_lease(scope, &lease)?, namespace: lease.namespace(), caller })
    }

    /// The lease, if it has a record and is not closed.
    pub(super) async fn observe(&self, access: &LeaseAccess) -> Result<Arc<Observed>, Refusal> {
        self.reader.wait_until_synced().await?;
        let observed = self.reader.index().lease(&access.namespace);
        observed
            .readable_record()
            .filter(|record| record.spec.state != DesiredState::Closed)
            .ok_or_else(Refusal::no_lease)?;
        Ok(observed)
    }
}

impl LeaseAccess {
    pub fn narrowed(self, asked: Vec<String>) -> Result<Self, Refusal> {
        Ok(Self { services: self.services.narrowed(asked)?, ..self })
    }

    pub fn open_streams(&self, gateway: &Gateway, count: usize) -> Result<Streams, Refusal> {
        gateway.open_streams(&self.caller.allowance.usage, &gateway.all_streams, count)
    }
}
