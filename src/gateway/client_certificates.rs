//! Checks a client's certificate against the chain, or against what the chain last said while it is down.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    certificate::Presented,
    connections::Connection,
    error::{CredentialsError, GatewayError},
    state::Gateway,
};
use crate::{
    base::time::has_passed,
    cluster::client::KubeError,
    daemon::known_certificates::{Confirmations, Fingerprint, is_worth_renewing},
    lease::Address,
};

/// How long a certificate is cached. A revocation takes effect within this time, and within twice that on a stream.
pub(super) const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30);
/// How long the absence of a key or a certificate is cached. A tenant publishes its certificate just before it first
/// calls.
pub(super) const ABSENCE_LIFETIME: Duration = Duration::from_secs(2);

/// A certificate that a client has proven to hold the key of.
struct Claimed {
    owner: Address,
    serial: String,
    fingerprint: Fingerprint,
}

/// Why a certificate is checked.
#[derive(Clone, Copy)]
pub(super) enum Occasion<'a> {
    /// A request has come on this connection. The look-up counts against its source.
    Request(&'a Connection),
    /// It was accepted for a stream that is still open. The look-up counts against no one, or the holder of a revoked
    /// certificate could put off the verdict by using up its source's look-ups.
    OpenStream,
}

impl Gateway {
    /// Returns the owner of the certificate that a client has `presented`, if it is valid on chain and valid now.
    pub(super) async fn verify_certificate(
        &self,
        presented: &[Vec<u8>],
        occasion: Occasion<'_>,
    ) -> Result<Address, GatewayError> {
        let [der] = presented else { return Err(CredentialsError::SeveralCertificates.into()) };
        let Presented { owner, serial } =
            Presented::read(der, Timestamp::now().as_second()).ok_or(CredentialsError::UnknownCertificate)?;
        let owner: Address = owner.parse().map_err(|_| CredentialsError::UnknownCertificate)?;
        let claimed = Claimed { owner, serial, fingerprint: Fingerprint::of_der(der) };
        let key = (claimed.owner.clone(), claimed.fingerprint.clone());
        if self.certificates.get(&key, Box::pin(self.judge(&claimed, occasion))).await? {
            Ok(claimed.owner)
        } else {
            Err(CredentialsError::UnknownCertificate.into())
        }
    }

    /// Says whether a certificate is accepted, and how long to cache that.
    async fn judge(&self, claimed: &Claimed, occasion: Occasion<'_>) -> Result<(bool, Duration), GatewayError> {
        let is_tenant = self.is_tenant(&claimed.owner).await;
        let has_grace = is_tenant && !self.settings.certificate_grace.is_zero();
        let admitted = match occasion {
            Occasion::Request(connection) => self.admit_look_up(&connection.source_usage.credential_look_ups),
            Occasion::OpenStream => Ok(()),
        };
        let verdict = match admitted {
            Ok(()) => self.look_up(claimed).await,
            Err(over_limit) if is_tenant => self.find_in_list(claimed).await.and_then(|found| found.ok_or(over_limit)),
            Err(over_limit) => Err(over_limit),
        };
        match verdict {
            Ok((is_valid, _)) if has_grace => {
                if let Err(error) = self.keep_verdict(claimed, is_valid).await {
                    tracing::warn!(%error, "cannot store what the chain says of a tenant's certificate");
                }
                verdict
            }
            Err(GatewayError::ChainUnavailable) if has_grace && self.is_within_grace(claimed).await? => {
                Ok((true, CERTIFICATE_LIFETIME))
            }
            verdict => verdict,
        }
    }

    /// Asks the chain for the certificate by its serial.
    async fn look_up(&self, claimed: &Claimed) -> Result<(bool, Duration), GatewayError> {
        let on_chain = self.chain.certificates(&claimed.owner, Some(&claimed.serial)).await?;
        let is_valid = Fingerprint::of_each_pem(&on_chain).contains(&claimed.fingerprint);
        Ok((is_valid, if is_valid { CERTIFICATE_LIFETIME } else { ABSENCE_LIFETIME }))
    }

    /// Looks for the certificate among its owner's. However many are made up in that owner's name, they cost the chain
    /// one request for each [`ABSENCE_LIFETIME`]. The list may be cut short, so a miss is no verdict.
    async fn find_in_list(&self, claimed: &Claimed) -> Result<Option<(bool, Duration)>, GatewayError> {
        let fetch = async {
            let asked_at = Instant::now();
            let listed = self.chain.certificates(&claimed.owner, None).await.map_err(GatewayError::from).ok();
            let fingerprints = listed.map(|listed| Arc::new(Fingerprint::of_each_pem(&listed)));
            // A slow answer and a failure are shared too, or those who have waited would each ask in turn.
            Ok::<_, GatewayError>((fingerprints, asked_at.elapsed() + ABSENCE_LIFETIME))
        };
        let listed =
            self.listed_certificates.get(&claimed.owner, fetch).await?.ok_or(GatewayError::ChainUnavailable)?;
        Ok(listed.contains(&claimed.fingerprint).then_some((true, ABSENCE_LIFETIME)))
    }

    /// Whether the chain has shown the certificate as valid within `gateway-certificate-grace`.
    async fn is_within_grace(&self, claimed: &Claimed) -> Result<bool, KubeError> {
        let confirmed_at = self.confirmations_of(&claimed.owner).await?.get(&claimed.fingerprint).copied();
        Ok(confirmed_at.is_some_and(|time| !has_passed(time, self.settings.certificate_grace, Timestamp::now())))
    }

    /// Stores the chain's verdict on a certificate, unless what is stored says the same.
    async fn keep_verdict(&self, claimed: &Claimed, is_valid: bool) -> Result<(), KubeError> {
        let now = Timestamp::now();
        let change = match self.confirmations_of(&claimed.owner).await?.get(&claimed.fingerprint) {
            Some(_) if !is_valid => None,
            Some(time) if is_worth_renewing(*time, self.settings.certificate_grace, now) => Some(now),
            None if is_valid => Some(now),
            Some(_) | None => return Ok(()),
        };
        let written =
            self.known_certificates.update(&claimed.owner, [(claimed.fingerprint.clone(), change)].into()).await;
        self.confirmations.forget(&claimed.owner).await;
        written
    }

    async fn confirmations_of(&self, owner: &Address) -> Result<Arc<Confirmations>, KubeError> {
        let fetch = async { Ok((Arc::new(self.known_certificates.of(owner).await?), CERTIFICATE_LIFETIME)) };
        self.confirmations.get(owner, fetch).await
    }
}
