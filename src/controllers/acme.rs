//! Gets the certificate for the gateway's public hostname from an ACME authority, by HTTP-01, and renews it.
//!
//! The leader orders it. The account, the challenge and the certificate are kept in one Secret, so that any replica
//! answers the challenge and serves the certificate.

use std::{collections::BTreeMap, pin::Pin, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use jiff::Timestamp;
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use tokio::time::sleep;

use crate::{
    base::errors::root_cause,
    cluster::{client::KubeError, text_secret::TextSecret},
    daemon::{
        Daemon,
        certificate_secrets::{self, CERTIFICATE_KEY, CHALLENGE_KEY, PRIVATE_KEY},
        metrics::Metrics,
        supervisor::{Controller, RunsOn},
    },
    net::{
        backoff::Backoff,
        http_client::{HttpClient, HttpError},
    },
    provider::certificate::Certificate,
    settings::gateway::AcmeSettings,
};

/// The Secret's entry with the account's credentials, and that with the directory and the contact that it was made for.
const ACCOUNT_KEY: &str = "account.json";
const ACCOUNT_TERMS_KEY: &str = "account-for";
/// The Secret's entry with the directory that the certificate came from.
const DIRECTORY_KEY: &str = "directory";
/// The errors with which an authority refuses an account that it has lost or deactivated.
const LOST_ACCOUNT: [&str; 2] =
    ["urn:ietf:params:acme:error:accountDoesNotExist", "urn:ietf:params:acme:error:unauthorized"];
/// The longest time between two looks at the Secret, which someone may have deleted.
const CHECK_PERIOD: Duration = Duration::from_mins(10);
const RETRY: Backoff = Backoff { first: Duration::from_secs(5), max: Duration::from_hours(1) };
/// The least pause after the first challenge that fails, whose route may only have been new.
const PAUSE_AFTER_FIRST_CHALLENGE: Duration = Duration::from_mins(2);
/// The least pause after each further one. Let's Encrypt allows five failures an hour.
const PAUSE_AFTER_LATER_CHALLENGE: Duration = Duration::from_mins(15);
/// How long the authority may take to check a challenge, and to issue.
const MAX_ORDER_WAIT: Duration = Duration::from_mins(2);

/// Why no certificate was issued.
#[derive(Debug, thiserror::Error)]
enum AcmeError {
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("{}; check cert-issuer-ca-dir-url and cert-issuer-email", root_cause(.0))]
    Authority(#[from] instant_acme::Error),
    #[error("cannot make a key: {0}")]
    Key(#[from] rcgen::Error),
    #[error("the account cannot be stored: {0}")]
    Account(#[from] serde_json::Error),
    #[error("the authority offers no HTTP-01 challenge for this name")]
    NoHttpChallenge,
    #[error(
        "the challenge has failed ({0}); port 80 of cluster-public-hostname must lead to cert-issuer-http-challenge-port"
    )]
    ChallengeFailed(String),
    #[error("the authority has sent something that is no current certificate for this name")]
    Unusable,
}

/// The attempts that have failed since the last success.
#[derive(Default)]
struct Failures {
    count: u32,
    /// Whether one of them counts against the authority's limit on failed challenges.
    has_failed_challenge: bool,
}

impl Failures {
    /// Notes a failure, and gives the pause before the next attempt.
    fn pause_after(&mut self, error: &AcmeError) -> Duration {
        let pause = RETRY.pause(self.count);
        self.count += 1;
        if !matches!(error, AcmeError::ChallengeFailed(_) | AcmeError::Unusable) {
            return pause;
        }
        let least = if self.has_failed_challenge { PAUSE_AFTER_LATER_CHALLENGE } else { PAUSE_AFTER_FIRST_CHALLENGE };
        self.has_failed_challenge = true;
        pause.max(least)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// Lets the ACME library use the daemon's HTTP client, with its proxy settings and its limits.
struct AcmeTransport(HttpClient);

impl instant_acme::HttpClient for AcmeTransport {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let client = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let sent = client.send(http::Request::from_parts(head, body.to_bytes().into())).await;
            let reply = sent.map_err(|error| instant_acme::Error::Other(error.into()))?;
            Ok(reply.map(Full::<Bytes>::from).into())
        })
    }
}

/// Keeps the Secret's certificate current.
pub(super) struct AcmeController {
    secret: TextSecret,
    settings: AcmeSettings,
    hostname: String,
    metrics: Arc<Metrics>,
}

impl AcmeController {
    pub fn new(daemon: &Daemon) -> Self {
        let cluster = &daemon.fenced_cluster;
        let settings = &daemon.reader.environment().settings;
        Self {
            secret: certificate_secrets::acme(cluster.client.clone(), &cluster.manifest_namespace),
            settings: settings.gateway.acme.clone(),
            hostname: settings.pods.public_hostname.clone(),
            metrics: daemon.metrics.clone(),
        }
    }

    /// Orders a certificate unless the stored one will do. Gives the time of the next renewal.
    async fn keep_certificate(&self) -> Result<Timestamp, AcmeError> {
        let entries = self.secret.read().await?;
        let is_from_this_authority = entries.get(DIRECTORY_KEY) == Some(&self.settings.directory);
        if let Some(stored) = entries.get(CERTIFICATE_KEY).and_then(|pem| self.if_current(pem))
            && is_from_this_authority
            && entries.contains_key(PRIVATE_KEY)
        {
            return Ok(stored.renew_at());
        }

        let account = self.account(&entries).await?;
        let mut order = self.new_order(&account).await?;
        self.answer_challenges(&mut order).await?;
        let patience = RetryPolicy::new().timeout(MAX_ORDER_WAIT);
        let status =
            order.poll_ready(&patience).await.map_err(|error| AcmeError::ChallengeFailed(root_cause(&error)))?;
        if status != OrderStatus::Ready {
            return Err(AcmeError::ChallengeFailed(why_it_failed(&mut order).await));
        }
        let key = self.finalize(&mut order).await?;
        let pem = order.poll_certificate(&patience).await?;
        let issued = self.if_current(&pem).ok_or(AcmeError::Unusable)?;
        let entries = [
            (CERTIFICATE_KEY, Some(pem.as_str())),
            (PRIVATE_KEY, Some(key.as_str())),
            (DIRECTORY_KEY, Some(self.settings.directory.as_str())),
            (CHALLENGE_KEY, None),
        ];
        // The authority issues only a few for one name in a week, so this one is worth waiting for the API server.
        let mut failures = 0;
        while let Err(error) = self.secret.update(&entries).await {
            tracing::warn!(%error, "cannot store the gateway's new certificate yet");
            sleep(RETRY.pause(failures)).await;
            failures += 1;
        }
        tracing::info!(hostname = self.hostname, ends = %issued.not_after, "the gateway has a new certificate by ACME");
        Ok(issued.renew_at())
    }

    /// Asks for the certificate of a new key, and gives that key in PEM. It is on P-256, which every client has.
    async fn finalize(&self, order: &mut Order) -> Result<String, AcmeError> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut request = CertificateParams::new([self.hostname.clone()])?;
        request.distinguished_name = DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        Ok(key.serialize_pem())
    }

    /// Reads a certificate, unless it is due for renewal.
    fn if_current(&self, pem: &str) -> Option<Certificate> {
        Certificate::read(pem.as_bytes()).filter(|certificate| !certificate.is_due(&self.hostname, Timestamp::now()))
    }

    /// The stored account, or a new one if that is missing or was made with other settings.
    async fn account(&self, entries: &BTreeMap<String, String>) -> Result<Account, AcmeError> {
        let AcmeSettings { directory, email, .. } = &self.settings;
        let builder = Account::builder_with_http(Box::new(AcmeTransport(HttpClient::shared()?)));
        let terms = format!("{directory} {email}");
        if entries.get(ACCOUNT_TERMS_KEY) == Some(&terms)
            && let Some(credentials) = entries.get(ACCOUNT_KEY).and_then(|json| serde_json::from_str(json).ok())
        {
            return Ok(builder.from_credentials(credentials).await?);
        }
        let mailto = format!("mailto:{email}");
        let contact: &[&str] = if email.is_empty() { &[] } else { &[&mailto] };
        let request = NewAccount { contact, terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&request, directory.clone(), None).await?;
        let credentials = serde_json::to_string(&credentials)?;
        self.secret.update(&[(ACCOUNT_KEY, Some(&credentials)), (ACCOUNT_TERMS_KEY, Some(&terms))]).await?;
        Ok(account)
    }

    /// Orders a certificate. An account that the authority no longer accepts is forgotten, so the next attempt makes one.
    async fn new_order(&self, account: &Account) -> Result<Order, AcmeError> {
        let ordered = account.new_order(&NewOrder::new(&[Identifier::Dns(self.hostname.clone())])).await;
        if let Err(instant_acme::Error::Api(problem)) = &ordered
            && problem.r#type.as_deref().is_some_and(|kind| LOST_ACCOUNT.contains(&kind))
        {
            self.secret.update(&[(ACCOUNT_KEY, None)]).await?;
        }
        Ok(ordered?)
    }

    /// Stores the answer to the order's challenge, if it has one, and tells the authority to ask for it.
    async fn answer_challenges(&self, order: &mut Order) -> Result<(), AcmeError> {
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Pending {
                let mut challenge = authorization.challenge(ChallengeType::Http01).ok_or(AcmeError::NoHttpChallenge)?;
                self.secret.update(&[(CHALLENGE_KEY, Some(challenge.key_authorization().as_str()))]).await?;
                challenge.set_ready().await?;
            }
        }
        Ok(())
    }
}

/// The authority's words for why an order's challenge has failed.
async fn why_it_failed(order: &mut Order) -> String {
    let mut authorizations = order.authorizations();
    if let Some(Ok(mut authorization)) = authorizations.next().await
        && let Ok(state) = authorization.refresh().await
        && let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.as_ref())
    {
        return problem.to_string();
    }
    "the authority gives no reason".into()
}

impl Controller for AcmeController {
    const NAME: &'static str = "acme";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        let mut failures = Failures::default();
        loop {
            let outcome = self.keep_certificate().await;
            self.metrics.upkeep_failing.get_or_create(&[("task", "acme")]).set(outcome.is_err().into());
            let pause = match outcome {
                Ok(renew_at) => {
                    failures.clear();
                    Duration::try_from(renew_at.duration_since(Timestamp::now())).unwrap_or_default().min(CHECK_PERIOD)
                }
                Err(error) => {
                    tracing::warn!(%error, hostname = self.hostname, "cannot get the gateway's certificate by ACME");
                    failures.pause_after(&error)
                }
            };
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failed_challenge_of_each_renewal_has_the_short_pause() {
        let failed = AcmeError::ChallengeFailed(String::new());
        let mut failures = Failures::default();
        for _ in 0..2 {
            assert_eq!(failures.pause_after(&failed), PAUSE_AFTER_FIRST_CHALLENGE);
            assert_eq!(failures.pause_after(&failed), PAUSE_AFTER_LATER_CHALLENGE);
            failures.clear();
        }
    }
}
