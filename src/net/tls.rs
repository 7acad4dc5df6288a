//! The cryptography that every TLS connection uses.

use std::sync::Arc;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that kube and tonic link")]
pub(crate) fn crypto() -> Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}
