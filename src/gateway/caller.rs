//! Finds out who is calling, from a token or a client certificate.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    client_certificates::{ABSENCE_LIFETIME, CERTIFICATE_LIFETIME, Occasion},
    connections::Connection,
    error::{CallerLimit, CredentialsError, GatewayError},
    grants::Grants,
    limits::penalize,
    signature,
    state::{Gateway, TenantUsage},
    token::TenantClaims,
};
use crate::{lease::Address, net::bearer::bearer_token};

/// How long an account's key is cached. An address is a hash of its key, so a key never changes, and this only bounds
/// the memory.
const KEY_LIFETIME: Duration = Duration::from_hours(24);
/// How often the sender of a manifest is tried again, while its source has no look-up left.
const LOOK_UP_RETRY: Duration = Duration::from_secs(1);
/// How many checks of a stream's certificate in a row may end with no verdict. They take five minutes.
const MAX_FAILED_CHECKS: u32 = 10;

/// The other end of a connection, as the TLS handshake showed it.
#[derive(Clone)]
pub(super) struct TlsClient {
    pub connection: Arc<Connection>,
    /// The certificates that it presented, in DER.
    pub certificates: Vec<Vec<u8>>,
}

/// An authenticated tenant.
#[derive(Clone)]
pub(super) struct Caller {
    pub owner: Address,
    pub grants: Grants,
    pub usage: Arc<TenantUsage>,
    client: TlsClient,
}

/// What a request is for, as far as authenticating it goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It sends a manifest, whose lease may be too new for the daemon to know its owner.
    Manifest,
    Other,
}

/// Whether an Authorization header must have the word `Bearer` before its token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BearerScheme {
    Required,
    /// gRPC clients may send the token alone.
    Optional,
}

impl Gateway {
    /// Authenticates a request, and counts it against the rate limit. Returns `None` if it has no credentials.
    pub(super) async fn identify(
        &self,
        headers: &HeaderMap,
        client: &TlsClient,
        scheme: BearerScheme,
        purpose: Purpose,
    ) -> Result<Option<Caller>, GatewayError> {
        let started_at = Instant::now();
        let mut proven = self.authenticate(headers, client, scheme).await;
        // A flood may have used up the source's look-ups. The chain follower will soon show that the sender has a lease.
        while purpose == Purpose::Manifest
            && matches!(proven, Err(GatewayError::OverLimit(_)))
            && started_at.elapsed() < self.settings.manifest_wait
        {
            sleep(LOOK_UP_RETRY).await;
            proven = self.authenticate(headers, client, scheme).await;
        }
        match proven {
            Ok(Some((owner, grants))) => {
                let usage = self.tenants.get(&owner);
                // Accounts cost next to nothing, so only a tenant's connection stops counting as its source's.
                if self.is_tenant(&owner).await {
                    self.admit_connection(&client.connection, &usage.calls).await?;
                }
                self.admit_request(&usage.calls, CallerLimit::Requests).await?;
                Ok(Some(Caller { owner, grants, usage, client: client.clone() }))
            }
            Ok(None) => {
                self.admit_anonymous(client).await?;
                Ok(None)
            }
            Err(error) => {
                self.admit_anonymous(client).await?;
                match error {
                    // The look-up has released its cache entry, so the penalty holds up no one else.
                    GatewayError::OverLimit(limit) => Err(penalize(limit).await),
                    error => Err(error),
                }
            }
        }
    }

    /// Counts a request without valid credentials.
    async fn admit_anonymous(&self, client: &TlsClient) -> Result<(), GatewayError> {
        self.admit_request(client.connection.anonymous_calls(), CallerLimit::AnonymousRequests).await
    }

    /// Counts one look-up of a manifest's deployment against the caller, and against its source unless it is a tenant.
    pub(super) async fn admit_manifest_look_up(&self, caller: &Caller) -> Result<(), GatewayError> {
        self.admit_look_up(&caller.usage.manifests)?;
        if self.is_tenant(&caller.owner).await {
            return Ok(());
        }
        self.admit_look_up(&caller.client.connection.source_usage.manifests)
    }

    /// The owner and the grants that a request's credentials prove, or `None` if it has none.
    async fn authenticate(
        &self,
        headers: &HeaderMap,
        client: &TlsClient,
        scheme: BearerScheme,
    ) -> Result<Option<(Address, Grants)>, GatewayError> {
        let has_certificate = !client.certificates.is_empty();
        match token_in(headers, scheme)? {
            Some(_) if has_certificate => Err(CredentialsError::Ambiguous.into()),
            Some(token) => {
                let claims = self.verify_token(token, client).await?;
                Ok(Some((claims.owner, claims.grants)))
            }
            None if has_certificate => {
                let occasion = Occasion::Request(&client.connection);
                Ok(Some((self.verify_certificate(&client.certificates, occasion).await?, Grants::FULL)))
            }
            None => Ok(None),
        }
    }

    /// Returns a token's claims, if its issuer has signed it and it is valid now.
    async fn verify_token(&self, token: &str, client: &TlsClient) -> Result<TenantClaims, GatewayError> {
        let claims = TenantClaims::read(token)?;
        let owner = &claims.owner;
        // An address is the hash of its key, so the signature gives the key as surely as the chain does. Only tenants
        // are spared the chain, as anyone could otherwise make up accounts, each with limits of its own.
        let key = if self.is_tenant(owner).await {
            self.keys.get(owner, async { Ok::<_, GatewayError>(recover_key(token, owner)) }).await?
        } else {
            self.keys.get(owner, self.fetch_key(owner, client)).await?
        };
        if !key.is_some_and(|key| signature::is_signed(token, owner.as_str(), &key)) {
            return Err(CredentialsError::InvalidToken.into());
        }
        claims.check_time(Timestamp::now())?;
        Ok(claims)
    }

    /// Asks the chain for an account's key, and says how long to cache the answer.
    async fn fetch_key(
        &self,
        owner: &Address,
        client: &TlsClient,
    ) -> Result<(Option<Vec<u8>>, Duration), GatewayError> {
        self.admit_look_up(&client.connection.source_usage.credential_look_ups)?;
        // Not even the chain's node can name another key for an account.
        let key = self.chain.account_key(owner).await?.filter(|key| is_key_of(key, owner));
        let lifetime = if key.is_some() { KEY_LIFETIME } else { ABSENCE_LIFETIME };
        Ok((key, lifetime))
    }

    /// Returns when the caller's stream must end: at shutdown, or when its certificate is no longer accepted.
    ///
    /// A token is judged only at the start of a stream, as clients follow logs for longer than their tokens last.
    pub(super) async fn until_revoked(&self, caller: &Caller) {
        let certificates = &caller.client.certificates;
        let revoked = async {
            if certificates.is_empty() {
                return std::future::pending().await;
            }
            let mut failed_checks = 0;
            while failed_checks < MAX_FAILED_CHECKS {
                sleep(CERTIFICATE_LIFETIME).await;
                match self.verify_certificate(certificates, Occasion::OpenStream).await {
                    Ok(_) => failed_checks = 0,
                    Err(GatewayError::Credentials(_)) => return,
                    Err(_) => failed_checks += 1,
                }
            }
        };
        self.reader.shutdown().run_until_cancelled(Box::pin(revoked)).await;
    }
}

/// Computes the owner's key from a token, and says how long to cache it. A forged token says nothing of the key.
fn recover_key(token: &str, owner: &Address) -> (Option<Vec<u8>>, Duration) {
    let key = signature::possible_keys(token, owner.as_str()).into_iter().find(|key| is_key_of(key, owner));
    let lifetime = if key.is_some() { KEY_LIFETIME } else { Duration::ZERO };
    (key, lifetime)
}

fn is_key_of(key: &[u8], owner: &Address) -> bool {
    Address::of_key(key).as_ref() == Some(owner)
}

/// The token in the Authorization header, or `None` if that is absent or empty.
fn token_in(headers: &HeaderMap, scheme: BearerScheme) -> Result<Option<&str>, CredentialsError> {
    let values: Vec<_> = headers.get_all(AUTHORIZATION).iter().map(|value| value.to_str().map(str::trim)).collect();
    let token = match values[..] {
        [] | [Ok("")] => return Ok(None),
        [Ok(word)] if scheme == BearerScheme::Optional && !word.contains(char::is_whitespace) => Some(word),
        [Ok(header)] => bearer_token(header),
        _ => None,
    };
    token.map(Some).ok_or(CredentialsError::InvalidHeader)
}
