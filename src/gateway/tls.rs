//! The gateway's two certificates, the choice between them, and the request for a client's.

use std::{
    fs,
    sync::{Arc, PoisonError, RwLock},
};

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
use crate::{lease::Address, net::tls::crypto, settings::Settings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Rest,
    Grpc,
}

/// A certificate and its key, from two files that may be replaced.
struct Pair {
    setting: &'static str,
    paths: [String; 2],
    /// With the bytes that were last read, whether they were usable or not.
    loaded: RwLock<(Arc<CertifiedKey>, [Vec<u8>; 2])>,
}

fn read(paths: &[String; 2]) -> Result<[Vec<u8>; 2], String> {
    let [certificate, key] =
        paths.each_ref().map(|path| fs::read(path).map_err(|error| format!("cannot read {path}: {error}")));
    Ok([certificate?, key?])
}

fn certified(files: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>, String> {
    let [certificate, key] =
        files.each_ref().map(|bytes| crate::base::document::text::decode(bytes).unwrap_or_default());
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "its key is not an unencrypted key in PEM")?;
    if chain.is_empty() {
        return Err("it has no certificate in PEM".into());
    }
    CertifiedKey::from_der(chain, key, &crypto())
        .map(Arc::new)
        .map_err(|error| format!("the certificate does not go with its key: {error}"))
}

impl Pair {
    fn open(setting: &'static str, certificate: &str, key: &str) -> Result<Option<Self>, String> {
        if certificate.is_empty() {
            return Ok(None);
        }
        let paths = [certificate.into(), key.into()];
        let loaded = read(&paths)
            .and_then(|files| Ok((certified(&files)?, files)))
            .map_err(|cause| format!("cannot use --{setting}: {cause}"))?;
        Ok(Some(Self { setting, paths, loaded: RwLock::new(loaded) }))
    }

    /// Between the writes of its two files a pair does not match, and the old one stays.
    fn reload(&self) {
        let Ok(files) = read(&self.paths) else { return };
        let mut loaded = self.loaded.write().unwrap_or_else(PoisonError::into_inner);
        if files != loaded.1 {
            match certified(&files) {
                Ok(new) => {
                    tracing::info!("reloaded {}", self.setting);
                    loaded.0 = new;
                }
                Err(cause) => {
                    tracing::warn!(cause, "{} has changed and cannot be used; the old one stays", self.setting);
                }
            }
            loaded.1 = files;
        }
    }

    fn current(&self) -> Arc<CertifiedKey> {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}

pub(super) struct Certificates {
    hostname: String,
    issued: Option<Pair>,
    on_chain: Option<Pair>,
    /// For a gateway that was given neither.
    makeshift: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
}

impl Certificates {
    pub fn open(settings: &Settings, owner: &Address) -> Result<Self, String> {
        let (gateway, hostname) = (&settings.gateway, settings.pods.public_hostname.clone());
        let issued = Pair::open("gateway-tls-cert", &gateway.tls_cert, &gateway.tls_key)?;
        let on_chain = Pair::open("gateway-chain-cert", &gateway.chain_cert, &gateway.chain_key)?;
        if issued.is_none() && on_chain.is_none() {
            tracing::warn!(
                "the gateway has no certificate, so clients that check one will refuse it; give gateway-tls-cert, or run `leasehold cert`"
            );
        }
        let own = OwnCertificate::new(owner, &[], jiff::Timestamp::now(), std::time::Duration::from_hours(24 * 365))
            .map_err(|error| error.to_string())?;
        let makeshift = certified(&[own.certificate.into(), own.key.into()])?;
        Ok(Self { hostname, issued, on_chain, makeshift, provider: crypto() })
    }

    pub fn reload(&self) {
        self.issued.iter().chain(&self.on_chain).for_each(Pair::reload);
    }

    /// A browser that is asked for a certificate shows a dialog, so REST under the public name asks for none.
    pub fn config(&self, server_name: Option<&str>, protocol: Protocol) -> Result<Arc<ServerConfig>, rustls::Error> {
        let is_public =
            self.issued.is_some() && server_name.is_some_and(|name| name.eq_ignore_ascii_case(&self.hostname));
        let pair = self.on_chain.as_ref().filter(|_| !is_public).or(self.issued.as_ref());
        let builder = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        let builder = if is_public && protocol == Protocol::Rest {
            builder.with_no_client_auth()
        } else {
            builder.with_client_cert_verifier(Arc::new(AnyKeyHolder(self.provider.clone())))
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(
            pair.map_or_else(|| self.makeshift.clone(), Pair::current),
        )));
        config.alpn_protocols = vec![if protocol == Protocol::Rest { b"http/1.1".into() } else { b"h2".into() }];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// Checks only that the client holds its certificate's key. Whose certificate it is, is asked of the chain for each
/// request, which a handshake could neither wait for nor repeat.
#[derive(Debug)]
struct AnyKeyHolder(Arc<CryptoProvider>);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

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

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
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
