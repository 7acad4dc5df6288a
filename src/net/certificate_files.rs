//! A server's certificate, from files that are replaced while the daemon runs when it is renewed.

use std::{
    fs, io,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{VerifierBuilderError, WebPkiClientVerifier},
        sign::{CertifiedKey, SingleCertAndKey},
    },
    server::TlsStream,
};

use super::tls::crypto;
use crate::base::document::text;

/// How long the files are taken to be unchanged after they were read.
const REREAD_AFTER: Duration = Duration::from_secs(2);

/// Why a certificate and its key cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PemError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("its key is not an unencrypted key in PEM")]
    NoKey,
    #[error("it has no certificate in PEM")]
    NoCertificate,
    #[error("the certificate does not go with its key: {0}")]
    Mismatch(#[source] rustls::Error),
    #[error("the clients' authority cannot be used: {0}")]
    ClientAuthority(#[from] VerifierBuilderError),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// The paths of a server's PEM files.
pub(crate) struct PemPaths {
    /// The setting that names the certificate, for the log.
    pub setting: &'static str,
    pub certificate: String,
    pub key: String,
    /// The authority that clients' certificates come from. It is empty if there is none.
    pub client_authority: String,
}

/// The contents of a server's PEM files.
#[derive(Default, PartialEq)]
pub(crate) struct PemFiles {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    client_authority: Option<Vec<u8>>,
}

impl PemPaths {
    pub fn new(setting: &'static str, certificate: &str, key: &str) -> Self {
        Self { setting, certificate: certificate.into(), key: key.into(), client_authority: String::new() }
    }

    pub fn read(&self) -> Result<PemFiles, PemError> {
        let read = |path: &str| fs::read(path).map_err(|source| PemError::Unreadable { path: path.into(), source });
        let client_authority =
            if self.client_authority.is_empty() { None } else { Some(read(&self.client_authority)?) };
        Ok(PemFiles { certificate: read(&self.certificate)?, key: read(&self.key)?, client_authority })
    }
}

impl PemFiles {
    pub fn pair(certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), client_authority: None }
    }

    /// The certificate chain with its key, which must go together.
    pub fn certified_key(&self) -> Result<Arc<CertifiedKey>, PemError> {
        let key = text::decode(&self.key).unwrap_or_default();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| PemError::NoKey)?;
        let chain = certificates(&self.certificate);
        if chain.is_empty() {
            return Err(PemError::NoCertificate);
        }
        CertifiedKey::from_der(chain, key, &crypto()).map(Arc::new).map_err(PemError::Mismatch)
    }

    /// The configuration of a server that speaks HTTP/2 and HTTP/1.1. It verifies a client's certificate if there is an
    /// authority for that, and lets in a client with none.
    pub fn server_config(&self) -> Result<Arc<ServerConfig>, PemError> {
        let builder = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_authority {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem));
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
                builder.with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(self.certified_key()?)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

/// The certificates in a PEM file. There are none if one is damaged.
fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    let text = text::decode(pem).unwrap_or_default();
    CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().unwrap_or_default()
}

/// Makes a `T` of a server's PEM files.
type Parser<T> = fn(&PemFiles) -> Result<Arc<T>, PemError>;

/// What is made of a server's PEM files, and made again when they change.
pub(crate) struct CertificateFiles<T> {
    paths: PemPaths,
    parse: Parser<T>,
    loaded: Mutex<Loaded<T>>,
}

struct Loaded<T> {
    /// What was made of the latest files that were usable, if any were.
    in_use: Option<Arc<T>>,
    /// The bytes that were last read, whether they were usable or not.
    last_read: PemFiles,
    read_at: Instant,
}

impl<T> CertificateFiles<T> {
    /// Loads the files, which must be usable.
    pub fn open(paths: PemPaths, parse: Parser<T>) -> Result<Self, PemError> {
        let last_read = paths.read()?;
        let loaded = Loaded { in_use: Some(parse(&last_read)?), last_read, read_at: Instant::now() };
        Ok(Self { paths, parse, loaded: Mutex::new(loaded) })
    }

    /// Watches for files that do not exist yet.
    pub fn awaited(paths: PemPaths, parse: Parser<T>) -> Self {
        let loaded = Loaded { in_use: None, last_read: PemFiles::default(), read_at: Instant::now() };
        Self { paths, parse, loaded: Mutex::new(loaded) }
    }

    /// What the files hold now. Between the writes of a certificate and of its key they do not match, and the old pair
    /// stays.
    pub fn current(&self) -> Option<Arc<T>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.read_at.elapsed() >= REREAD_AFTER {
            loaded.read_at = Instant::now();
            if let Ok(files) = self.paths.read()
                && files != loaded.last_read
            {
                let setting = self.paths.setting;
                match (self.parse)(&files) {
                    Ok(parsed) => {
                        tracing::info!("reloaded {setting}");
                        loaded.in_use = Some(parsed);
                    }
                    Err(cause) => tracing::warn!(%cause, "{setting} has changed and cannot be used; the old one stays"),
                }
                loaded.last_read = files;
            }
        }
        loaded.in_use.clone()
    }
}

impl CertificateFiles<ServerConfig> {
    /// Shakes hands with a client, with the certificate that is current.
    pub async fn accept(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        Box::pin(TlsAcceptor::from(self.current()?).accept(stream)).await.ok()
    }
}
