//! The gateway's two certificates, the choice between them, and the request for a client's.

use std::{io, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio_rustls::rustls::{
    self, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{
    certificate::{Validity, X509Certificate},
    prelude::FromDer,
};

use super::stored_certificates::StoredCertificates;
use crate::{
    cluster::client::KubeClient,
    lease::Address,
    net::{
        certificate_files::{CertificateFiles, PemError, PemFiles, PemPaths},
        tls::crypto,
    },
    provider::own_certificate::OwnCertificate,
    settings::{Settings, value::Bidding},
};

const FALLBACK_LIFETIME: Duration = Duration::from_hours(24 * 365);

/// One of the gateway's two listeners.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GatewayPort {
    Rest,
    Grpc,
}

/// Why the gateway has no certificates to start with.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ServerCertificateError {
    #[error("cannot use --{setting}: {source}")]
    Configured { setting: &'static str, source: PemError },
    #[error(transparent)]
    MakeFallback(rcgen::Error),
    #[error(transparent)]
    LoadFallback(PemError),
}

/// Loads a certificate's two files. Returns `None` if none is configured.
///
/// If `may_come_later` is true, a missing file is not an error, as cert-manager may still be issuing the certificate.
fn open_files(
    setting: &'static str,
    certificate: &str,
    key: &str,
    may_come_later: bool,
) -> Result<Option<CertificateFiles<CertifiedKey>>, ServerCertificateError> {
    if certificate.is_empty() {
        return Ok(None);
    }
    let paths = || PemPaths::new(setting, certificate, key);
    match CertificateFiles::open(paths(), PemFiles::certified_key) {
        Ok(files) => Ok(Some(files)),
        Err(PemError::Unreadable { path, source }) if may_come_later && source.kind() == io::ErrorKind::NotFound => {
            tracing::warn!(
                path,
                "a file of {setting} does not exist; the on-chain certificate is served until it does"
            );
            Ok(Some(CertificateFiles::awaited(paths(), PemFiles::certified_key)))
        }
        Err(source) => Err(ServerCertificateError::Configured { setting, source }),
    }
}

/// The certificates that the gateway can show to a client.
pub(super) struct ServerCertificates {
    public_hostname: String,
    /// The certificate that a CA has issued for the public hostname.
    issued: Option<CertificateFiles<CertifiedKey>>,
    /// The self-signed certificate that the provider has published on chain.
    on_chain: Option<CertificateFiles<CertifiedKey>>,
    /// The certificates of both kinds that the daemon gets by itself. They come before those of the files.
    pub stored: StoredCertificates,
    /// A certificate that is made at the start, for a gateway that has none of the others.
    fallback: Arc<CertifiedKey>,
    crypto: Arc<CryptoProvider>,
}

impl ServerCertificates {
    /// Loads the configured certificates, and makes the fallback in the name of `owner`.
    pub fn open(settings: &Settings, owner: &Address, kube: &KubeClient) -> Result<Self, ServerCertificateError> {
        let gateway = &settings.gateway;
        let on_chain = open_files("gateway-chain-cert", &gateway.chain_cert, &gateway.chain_key, false)?;
        let has_one_on_chain =
            on_chain.is_some() || (settings.provider.publishes_certificate && settings.market.bidding == Bidding::On);
        let issued = open_files("gateway-tls-cert", &gateway.tls_cert, &gateway.tls_key, has_one_on_chain)?;
        if issued.is_none() && !has_one_on_chain && !gateway.acme.is_on {
            tracing::warn!(
                "the gateway has no certificate, so clients that check one will refuse it; turn publish-certificate and bidding on, or give gateway-chain-cert"
            );
        }
        let own = OwnCertificate::new(owner, &[], Timestamp::now(), FALLBACK_LIFETIME)
            .map_err(ServerCertificateError::MakeFallback)?;
        let fallback =
            PemFiles::pair(own.certificate, own.key).certified_key().map_err(ServerCertificateError::LoadFallback)?;
        let public_hostname = settings.pods.public_hostname.clone();
        let stored = StoredCertificates::new(settings, kube);
        Ok(Self { public_hostname, issued, on_chain, stored, fallback, crypto: crypto() })
    }

    fn issued(&self) -> Option<Arc<CertifiedKey>> {
        stored_or_file(self.stored.acme(), self.issued.as_ref())
    }

    fn on_chain(&self) -> Option<Arc<CertifiedKey>> {
        stored_or_file(self.stored.chain(), self.on_chain.as_ref())
    }

    /// When each certificate in use ends, in Unix seconds, by the word that its metric has.
    pub fn expiries(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let in_use = [("public", self.issued()), ("chain", self.on_chain())];
        in_use.into_iter().filter_map(|(kind, certified)| Some((kind, validity(&*certified?)?.not_after.timestamp())))
    }

    /// The TLS configuration for a client that has asked for `server_name` on `port`.
    pub fn config(&self, server_name: Option<&str>, port: GatewayPort) -> Result<Arc<ServerConfig>, rustls::Error> {
        let on_chain = self.on_chain();
        let issued = self.issued();
        let has_public_name = server_name.is_some_and(|name| name.eq_ignore_ascii_case(&self.public_hostname));
        // Clients refuse one that has expired, and most also take the one on chain.
        let is_public =
            has_public_name && issued.as_ref().is_some_and(|issued| on_chain.is_none() || is_valid_now(issued));
        let chosen = if is_public { issued } else { on_chain.or(issued) };
        let certified = chosen.unwrap_or_else(|| self.fallback.clone());

        let builder = ServerConfig::builder_with_provider(self.crypto.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        // A browser that is asked for a certificate shows a dialog, so REST under the public name asks for none.
        let builder = if is_public && port == GatewayPort::Rest {
            builder.with_no_client_auth()
        } else {
            builder.with_client_cert_verifier(Arc::new(AnyKeyHolder(self.crypto.clone())))
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        config.alpn_protocols = match port {
            GatewayPort::Rest => vec![b"http/1.1".into()],
            GatewayPort::Grpc => vec![b"h2".into()],
        };
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// The `stored` certificate, unless it is missing or has expired and the `files` have one.
fn stored_or_file(
    stored: Option<Arc<CertifiedKey>>,
    files: Option<&CertificateFiles<CertifiedKey>>,
) -> Option<Arc<CertifiedKey>> {
    match (stored, files.and_then(CertificateFiles::current)) {
        (Some(stored), Some(file)) => Some(if is_valid_now(&stored) { stored } else { file }),
        (stored, file) => stored.or(file),
    }
}

fn validity(certified: &CertifiedKey) -> Option<Validity> {
    let (_, certificate) = X509Certificate::from_der(certified.cert.first()?).ok()?;
    Some(certificate.validity().clone())
}

fn is_valid_now(certified: &CertifiedKey) -> bool {
    validity(certified).is_some_and(|validity| validity.is_valid())
}

/// A verifier that checks only that the client holds its certificate's key.
///
/// The chain is asked whose certificate it is for each request. A handshake could neither wait for that nor repeat it.
#[derive(Debug)]
struct AnyKeyHolder(Arc<CryptoProvider>);

type SignatureCheck = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for AnyKeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> SignatureCheck {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> SignatureCheck {
        let (_, parsed) = X509Certificate::from_der(certificate).map_err(|_| rustls::CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(
            message,
            &parsed.public_key().raw.into(),
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
