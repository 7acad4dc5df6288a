//! Renews the gateway's on-chain certificate.
//!
//! A new one is stored beside the one in use, then published, and served only once the chain shows it. So a crash at any
//! point loses no key, and a renewal turns no client away.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::upkeep::{UpkeepController, UpkeepError};
use crate::{
    daemon::certificate_secrets::{CERTIFICATE_KEY, PRIVATE_KEY},
    provider::{
        certificate::{Certificate, LIFETIME_DAYS},
        own_certificate::OwnCertificate,
    },
};

/// The Secret's entries for the certificate that is not served yet, and for its key.
const NEXT_CERTIFICATE_KEY: &str = "next.crt";
const NEXT_PRIVATE_KEY: &str = "next.key";

/// A certificate in PEM, with its key.
struct KeyedCertificate {
    pem: String,
    key: String,
    parsed: Certificate,
}

/// How a certificate stands on chain.
#[derive(PartialEq)]
enum Standing {
    Absent,
    Valid,
    Revoked,
}

impl UpkeepController {
    /// Replaces the certificate in use if it is missing, revoked, for another name, or near its end.
    pub(super) async fn keep_certificate(&self) -> Result<(), UpkeepError> {
        let entries = self.certificate_secret.read().await?;
        if let Some(in_use) = self.usable(&entries, CERTIFICATE_KEY, PRIVATE_KEY) {
            match self.standing_of(&in_use.parsed).await? {
                Standing::Valid => return Ok(()),
                // The chain was replaced, or this node lags. Publishing the same one again harms nobody.
                Standing::Absent => return self.send(&in_use.parsed.publication()).await.map(drop),
                Standing::Revoked => {}
            }
        }

        let next = match self.usable(&entries, NEXT_CERTIFICATE_KEY, NEXT_PRIVATE_KEY) {
            Some(next) if self.standing_of(&next.parsed).await? != Standing::Revoked => next,
            _ => self.make_next().await?,
        };
        if self.standing_of(&next.parsed).await? == Standing::Absent {
            self.send(&next.parsed.publication()).await?;
        }
        let promotion = [
            (CERTIFICATE_KEY, Some(next.pem.as_str())),
            (PRIVATE_KEY, Some(next.key.as_str())),
            (NEXT_CERTIFICATE_KEY, None),
            (NEXT_PRIVATE_KEY, None),
        ];
        self.certificate_secret.update(&promotion).await?;
        tracing::info!(serial = next.parsed.serial, ends = %next.parsed.not_after, "published the gateway's certificate");
        Ok(())
    }

    /// The certificate in these two entries, if it is the provider's and is not due for renewal.
    fn usable(&self, entries: &BTreeMap<String, String>, certificate: &str, key: &str) -> Option<KeyedCertificate> {
        let pem = entries.get(certificate)?.clone();
        let parsed = Certificate::read(pem.as_bytes())?;
        let is_due = parsed.is_due(&self.reader.environment().settings.pods.public_hostname, Timestamp::now());
        if is_due || parsed.common_name != self.signer.chain.provider.as_str() {
            return None;
        }
        Some(KeyedCertificate { pem, key: entries.get(key)?.clone(), parsed })
    }

    async fn standing_of(&self, certificate: &Certificate) -> Result<Standing, UpkeepError> {
        let on_chain = self.signer.chain.own_certificates(Some(&certificate.serial)).await?;
        Ok(match certificate.find_in(&on_chain) {
            None => Standing::Absent,
            Some(published) if published.is_revoked => Standing::Revoked,
            Some(_) => Standing::Valid,
        })
    }

    /// Makes a certificate, and stores it as the next one.
    async fn make_next(&self) -> Result<KeyedCertificate, UpkeepError> {
        let hosts = [self.reader.environment().settings.pods.public_hostname.clone()];
        let lifetime = Duration::from_hours(24 * LIFETIME_DAYS);
        let OwnCertificate { certificate: pem, key, .. } =
            OwnCertificate::new(&self.signer.chain.provider, &hosts, Timestamp::now(), lifetime)?;
        let parsed = Certificate::read(pem.as_bytes()).ok_or(UpkeepError::Unreadable)?;
        self.certificate_secret.update(&[(NEXT_CERTIFICATE_KEY, Some(&pem)), (NEXT_PRIVATE_KEY, Some(&key))]).await?;
        Ok(KeyedCertificate { pem, key, parsed })
    }
}
