//! The cryptography that every TLS connection uses.

use std::sync::Arc;

use tokio_rustls::rustls::{
    RootCertStore,
    crypto::{self, CryptoProvider},
};

/// The `ring` provider for rustls.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that kube and tonic link")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// The root certificates that this machine trusts.
pub(crate) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
