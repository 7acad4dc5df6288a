//! The two Secrets in which the leader keeps the gateway's certificates, and from which every replica serves them.
//!
//! They are in the manifests namespace. If one is lost, the leader gets a new certificate.

use crate::cluster::{client::KubeClient, text_secret::TextSecret};

const LABEL: &str = "leasehold.dev/gateway-certificate";
/// The entry with the certificate chain in use, in PEM.
pub(crate) const CERTIFICATE_KEY: &str = "tls.crt";
/// The entry with its private key.
pub(crate) const PRIVATE_KEY: &str = "tls.key";
/// The entry of the ACME Secret with the answer to the challenge in progress: its token, a dot, and the account's thumbprint.
pub(crate) const CHALLENGE_KEY: &str = "challenge";

/// The Secret of the self-signed certificate that is on chain.
pub(crate) fn chain(client: KubeClient, manifest_namespace: &str) -> TextSecret {
    TextSecret::new(client, manifest_namespace, "leasehold-gateway-chain".into(), LABEL)
}

/// The Secret of the certificate from an ACME authority, which also has the account.
pub(crate) fn acme(client: KubeClient, manifest_namespace: &str) -> TextSecret {
    TextSecret::new(client, manifest_namespace, "leasehold-gateway-acme".into(), LABEL)
}
