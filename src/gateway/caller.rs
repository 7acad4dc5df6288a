//! Finds out who is calling, from a token or a client certificate.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;

use super::{
    certificate::Presented,
    error::{CallerLimit, CredentialsError, GatewayError},
    grants::Grants,
    limits::penalize,
    signature,
    state::{Gateway, GatewayUsage},
    token::TenantClaims,
};
use crate::{lease::Address, net::bearer::bearer_token};

/// How long an account's key is cached. An address is a hash of its key, so a key never changes, and this only bounds
/// the memory.
const KEY_LIFETIME: Duration = Duration::from_hours(24);
/// How long a certificate is cached. A revocation takes effect within this time, and within twice that on a stream.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30);
/// How long the absence of a key or a certificate is cached. A tenant publishes its certificate just before it first
/// calls.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(2);

/// The other end of a connection, as the TLS handshake showed it.
#[derive(Clone)]
pub(super) struct TlsClient {
    /// The source address that its limits are counted by.
    pub address: IpAddr,
    /// The certificates that it presented, in DER.
    pub certificates: Vec<Vec<u8>>,
}

/// An authenticated tenant.
#[derive(Clone)]
pub(super) struct Caller {
    pub owner: Address,
    pub grants: Grants,
    pub usage: Arc<GatewayUsage>,
    client: TlsClient,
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
    ) -> Result<Option<Caller>, GatewayError> {
        match self.authenticate(headers, client, scheme).await {
            Ok(Some((owner, grants))) => {
                let usage = self.tenants.get(&owner);
                self.admit_request(&usage, CallerLimit::Requests).await?;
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

    /// Counts a request without valid credentials against its source address.
    async fn admit_anonymous(&self, client: &TlsClient) -> Result<(), GatewayError> {
        self.admit_request(&self.sources.get(&client.address), CallerLimit::AnonymousRequests).await
    }

    /// Counts a call that will ask the chain something, against both the tenant and its source address.
    pub(super) async fn admit_chain_call(&self, caller: &Caller) -> Result<(), GatewayError> {
        let source = self.sources.get(&caller.client.address);
        let admitted = self.admit_look_up(&caller.usage).and_then(|()| self.admit_look_up(&source));
        if admitted.is_err() {
            return Err(penalize(CallerLimit::LookUps).await);
        }
        Ok(())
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
            None if has_certificate => Ok(Some((self.verify_certificate(client).await?, Grants::FULL))),
            None => Ok(None),
        }
    }

    /// Returns a token's claims, if its issuer's key on chain has signed it and it is valid now.
    async fn verify_token(&self, token: &str, client: &TlsClient) -> Result<TenantClaims, GatewayError> {
        let claims = TenantClaims::read(token)?;
        let key = self.keys.get(&claims.owner, self.fetch_key(&claims.owner, client)).await?;
        if !key.is_some_and(|key| signature::is_signed(token, claims.owner.as_str(), &key)) {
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
        self.admit_look_up(&self.sources.get(&client.address))?;
        let key = self.chain.account_key(owner).await?;
        // The key must hash to the address, so not even the chain's node can name another key for an account.
        let key = key.filter(|key| Address::of_key(key).as_ref() == Some(owner));
        Ok(with_lifetime(key, KEY_LIFETIME))
    }

    /// Returns the owner of the client's certificate, if the chain has that very certificate and it is valid now.
    async fn verify_certificate(&self, client: &TlsClient) -> Result<Address, GatewayError> {
        let [der] = client.certificates.as_slice() else {
            return Err(CredentialsError::SeveralCertificates.into());
        };
        let presented =
            Presented::read(der, Timestamp::now().as_second()).ok_or(CredentialsError::UnknownCertificate)?;
        let owner: Address = presented.owner.parse().map_err(|_| CredentialsError::UnknownCertificate)?;
        let fetch = self.fetch_certificate(&owner, &presented.serial, client);
        let on_chain = self.certificates.get(&(owner.clone(), presented.serial.clone()), fetch).await?;
        if !on_chain.is_some_and(|pem| presented.is(&pem)) {
            return Err(CredentialsError::UnknownCertificate.into());
        }
        Ok(owner)
    }

    /// Asks the chain for a valid certificate, and says how long to cache the answer.
    async fn fetch_certificate(
        &self,
        owner: &Address,
        serial: &str,
        client: &TlsClient,
    ) -> Result<(Option<Vec<u8>>, Duration), GatewayError> {
        self.admit_look_up(&self.sources.get(&client.address))?;
        let pem = self.chain.certificates(owner, Some(serial)).await?.pop();
        Ok(with_lifetime(pem, CERTIFICATE_LIFETIME))
    }

    /// Returns when the caller's stream must end: at shutdown, or when the chain says that its certificate is revoked.
    ///
    /// A token is judged only at the start of a stream, as clients follow logs for longer than their tokens last.
    pub(super) async fn until_revoked(&self, caller: &Caller) {
        let revoked = async {
            loop {
                tokio::time::sleep(CERTIFICATE_LIFETIME).await;
                if self.is_revoked(&caller.client).await {
                    return;
                }
            }
        };
        self.reader.shutdown().run_until_cancelled(revoked).await;
    }

    /// Whether the client's certificate is known to be valid no longer. A look-up that fails does not show that.
    async fn is_revoked(&self, client: &TlsClient) -> bool {
        !client.certificates.is_empty()
            && matches!(
                self.verify_certificate(client).await,
                Err(GatewayError::Credentials(CredentialsError::UnknownCertificate))
            )
    }
}

/// Pairs the result of a look-up with the time to cache it for.
fn with_lifetime<T>(found: Option<T>, if_found: Duration) -> (Option<T>, Duration) {
    let lifetime = if found.is_some() { if_found } else { ABSENCE_LIFETIME };
    (found, lifetime)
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
