//! The certificates that the leader keeps in Secrets, as each replica reads them.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::{
    cluster::{client::KubeClient, text_secret::TextSecret},
    daemon::certificate_secrets::{self, CERTIFICATE_KEY, CHALLENGE_KEY, PRIVATE_KEY},
    net::certificate_files::PemFiles,
    settings::Settings,
};

/// The least time between two reads of a Secret. Anyone can ask for a challenge, and must not reach the API server so.
const MIN_READ_PERIOD: Duration = Duration::from_secs(1);

/// The Secrets that the settings have turned on.
pub(super) struct StoredCertificates {
    chain: Option<SecretReader>,
    acme: Option<SecretReader>,
}

struct SecretReader {
    secret: TextSecret,
    contents: RwLock<Contents>,
    /// When the latest read began. The lock is held during a read, so that a crowd of callers makes only one.
    read_at: Mutex<Option<Instant>>,
}

#[derive(Clone, Default)]
struct Contents {
    certificate: Option<Arc<CertifiedKey>>,
    /// The answer to the ACME challenge in progress.
    challenge: Option<String>,
}

impl StoredCertificates {
    pub fn new(settings: &Settings, kube: &KubeClient) -> Self {
        let namespace = &settings.manifest_namespace;
        let reader = |secret| SecretReader { secret, contents: RwLock::default(), read_at: Mutex::default() };
        Self {
            chain: settings
                .provider
                .publishes_certificate
                .then(|| reader(certificate_secrets::chain(kube.clone(), namespace))),
            acme: settings.gateway.acme.is_on.then(|| reader(certificate_secrets::acme(kube.clone(), namespace))),
        }
    }

    /// The self-signed certificate that the leader has published.
    pub fn chain(&self) -> Option<Arc<CertifiedKey>> {
        self.chain.as_ref()?.contents().certificate
    }

    /// The certificate that the leader has got by ACME.
    pub fn acme(&self) -> Option<Arc<CertifiedKey>> {
        self.acme.as_ref()?.contents().certificate
    }

    /// Reads the Secrets again.
    pub async fn refresh(&self) {
        for reader in [&self.chain, &self.acme].into_iter().flatten() {
            reader.refresh().await;
        }
    }

    /// The answer to the HTTP-01 challenge with this token, if that is the one in progress.
    pub async fn challenge(&self, token: &str) -> Option<String> {
        let reader = self.acme.as_ref()?;
        let known = || reader.contents().challenge.filter(|answer| answer.split('.').next() == Some(token));
        if known().is_none() {
            reader.refresh().await;
        }
        known()
    }
}

impl SecretReader {
    fn contents(&self) -> Contents {
        self.contents.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Brings the contents up to the time of this call. If the Secret is gone or cannot be read, its certificate stays.
    async fn refresh(&self) {
        let asked_at = Instant::now();
        let mut read_at = self.read_at.lock().await;
        match *read_at {
            Some(latest) if latest >= asked_at => return,
            Some(latest) => sleep_until(latest + MIN_READ_PERIOD).await,
            None => {}
        }
        *read_at = Some(Instant::now());
        // The watches report an API server that cannot be reached.
        let Ok(mut entries) = self.secret.read().await else { return };
        let pair = entries.remove(CERTIFICATE_KEY).zip(entries.remove(PRIVATE_KEY));
        let certificate = pair.and_then(|(certificate, key)| PemFiles::pair(certificate, key).certified_key().ok());
        let mut contents = self.contents.write().unwrap_or_else(PoisonError::into_inner);
        contents.certificate = certificate.or(contents.certificate.take());
        contents.challenge = entries.remove(CHALLENGE_KEY);
    }
}
