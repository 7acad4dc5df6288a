//! The gateway's two certificates, the choice between them, and the request for a client's.

use std::{
    fs, io,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use jiff::Timestamp;
use tokio_rustls::rustls::{
    self, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use super::own_certificate::OwnCertificate;
use crate::{base::document::text, lease::Address, net::tls::crypto, settings::Settings};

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
    Configured { setting: &'static str, source: PemPairError },
    #[error(transparent)]
    MakeFallback(rcgen::Error),
    #[error(transparent)]
    LoadFallback(PemPairError),
}

/// Why a certificate and its key cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PemPairError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("its key is not an unencrypted key in PEM")]
    NoKey,
    #[error("it has no certificate in PEM")]
    NoCertificate,
    #[error("the certificate does not go with its key: {0}")]
    Mismatch(#[source] rustls::Error),
}

/// The contents of a certificate's file and of its key's.
#[derive(Default, PartialEq)]
struct PemPair {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl PemPair {
    fn read(certificate_path: &str, key_path: &str) -> Result<Self, PemPairError> {
        let read = |path: &str| fs::read(path).map_err(|source| PemPairError::Unreadable { path: path.into(), source });
        Ok(Self { certificate: read(certificate_path)?, key: read(key_path)? })
    }

    fn parse(&self) -> Result<Arc<CertifiedKey>, PemPairError> {
        let certificate = text::decode(&self.certificate).unwrap_or_default();
        let key = text::decode(&self.key).unwrap_or_default();
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| PemPairError::NoKey)?;
        if chain.is_empty() {
            return Err(PemPairError::NoCertificate);
        }
        CertifiedKey::from_der(chain, key, &crypto()).map(Arc::new).map_err(PemPairError::Mismatch)
    }
}

/// A certificate and its key, from two files that may be replaced while the gateway runs.
struct CertificateFiles {
    /// The setting that names the certificate's file.
    setting: &'static str,
    certificate_path: String,
    key_path: String,
    loaded: RwLock<LoadedCertificate>,
}

/// What [`CertificateFiles`] has read so far.
struct LoadedCertificate {
    /// The latest pair that was usable, if there has been one.
    in_use: Option<Arc<CertifiedKey>>,
    /// The bytes that were last read, whether they were usable or not.
    last_read: PemPair,
}

impl CertificateFiles {
    /// Loads the two files. Returns `None` if no certificate is configured.
    ///
    /// If `may_come_later` is true, a missing file is not an error, as cert-manager may still be issuing the certificate.
    fn open(
        setting: &'static str,
        certificate_path: &str,
        key_path: &str,
        may_come_later: bool,
    ) -> Result<Option<Self>, ServerCertificateError> {
        if certificate_path.is_empty() {
            return Ok(None);
        }
        let unusable = |source| ServerCertificateError::Configured { setting, source };
        let (in_use, last_read) = match PemPair::read(certificate_path, key_path) {
            Ok(pair) => (Some(pair.parse().map_err(unusable)?), pair),
            Err(PemPairError::Unreadable { path, source })
                if may_come_later && source.kind() == io::ErrorKind::NotFound =>
            {
                tracing::warn!(path, "a file of {setting} does not exist; gateway-chain-cert is served until it does");
                (None, PemPair::default())
            }
            Err(error) => return Err(unusable(error)),
        };
        Ok(Some(Self {
            setting,
            certificate_path: certificate_path.into(),
            key_path: key_path.into(),
            loaded: RwLock::new(LoadedCertificate { in_use, last_read }),
        }))
    }

    /// Loads the files again if they have changed. Between the writes of the two they do not match, and the old pair
    /// stays.
    fn reload(&self) {
        let Ok(pair) = PemPair::read(&self.certificate_path, &self.key_path) else { return };
        let mut loaded = self.loaded.write().unwrap_or_else(PoisonError::into_inner);
        if pair == loaded.last_read {
            return;
        }
        match pair.parse() {
            Ok(certified) => {
                tracing::info!("reloaded {}", self.setting);
                loaded.in_use = Some(certified);
            }
            Err(error) => {
                let cause = error.to_string();
                tracing::warn!(cause, "{} has changed and cannot be used; the old one stays", self.setting);
            }
        }
        loaded.last_read = pair;
    }

    fn current(&self) -> Option<Arc<CertifiedKey>> {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner).in_use.clone()
    }
}

/// The certificates that the gateway can show to a client.
pub(super) struct ServerCertificates {
    public_hostname: String,
    /// The certificate that a CA has issued for the public hostname.
    issued: Option<CertificateFiles>,
    /// The self-signed certificate that the provider has published on chain.
    on_chain: Option<CertificateFiles>,
    /// A certificate that is made at the start, for a gateway that was given neither of the others.
    fallback: Arc<CertifiedKey>,
    crypto: Arc<CryptoProvider>,
}

impl ServerCertificates {
    /// Loads the configured certificates, and makes the fallback in the name of `owner`.
    pub fn open(settings: &Settings, owner: &Address) -> Result<Self, ServerCertificateError> {
        let gateway = &settings.gateway;
        let on_chain = CertificateFiles::open("gateway-chain-cert", &gateway.chain_cert, &gateway.chain_key, false)?;
        let issued =
            CertificateFiles::open("gateway-tls-cert", &gateway.tls_cert, &gateway.tls_key, on_chain.is_some())?;
        if issued.is_none() && on_chain.is_none() {
            tracing::warn!(
                "the gateway has no certificate, so clients that check one will refuse it; give gateway-tls-cert, or run `leasehold cert`"
            );
        }
        let own = OwnCertificate::new(owner, &[], Timestamp::now(), FALLBACK_LIFETIME)
            .map_err(ServerCertificateError::MakeFallback)?;
        let pair = PemPair { certificate: own.certificate.into(), key: own.key.into() };
        let fallback = pair.parse().map_err(ServerCertificateError::LoadFallback)?;
        let public_hostname = settings.pods.public_hostname.clone();
        Ok(Self { public_hostname, issued, on_chain, fallback, crypto: crypto() })
    }

    /// Loads the configured certificates again if their files have changed.
    pub fn reload(&self) {
        for files in [&self.issued, &self.on_chain].into_iter().flatten() {
            files.reload();
        }
    }

    /// The TLS configuration for a client that has asked for `server_name` on `port`.
    pub fn config(&self, server_name: Option<&str>, port: GatewayPort) -> Result<Arc<ServerConfig>, rustls::Error> {
        let on_chain = self.on_chain.as_ref().and_then(CertificateFiles::current);
        let issued = self.issued.as_ref().and_then(CertificateFiles::current);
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

fn is_valid_now(certified: &CertifiedKey) -> bool {
    let parsed = certified.cert.first().and_then(|der| X509Certificate::from_der(der).ok());
    parsed.is_some_and(|(_, certificate)| certificate.validity().is_valid())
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
