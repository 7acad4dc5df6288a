//! The metadata service: tells a pod about its own lease, from the index alone.
//!
//! ```text
//! server ─▶ http or grpc ─▶ identity (token) ─▶ call (limits, waiting) ─▶ snapshot (cached answers) ─▶ documents
//! ```

mod call;
mod connection;
mod documents;
mod error;
mod exports;
mod grpc;
mod http;
mod identity;
mod query;
pub(crate) mod server;
mod service;
mod signing_key;
mod snapshot;
mod token;
mod upkeep;
#[allow(clippy::pedantic, reason = "generated")]
mod wire;

#[cfg(test)]
use crate::{observed::lease::Observed, settings::Settings};

/// Whether `text` passes every check of a token, against a key that has signed nothing.
#[cfg(any(fuzzing, test))]
pub(crate) fn admits_unsigned(text: &str) -> bool {
    let coordinate = "A".repeat(43);
    let key = serde_json::json!({"kty": "EC", "crv": "P-256", "kid": "k", "x": coordinate, "y": coordinate});
    let verifier = token::TokenVerifier::default();
    verifier.set_keys(&serde_json::json!({"keys": [key]}));
    verifier.verify(text, 0).is_ok()
}

/// All that a lease's pods can be told about it, for a test that searches it.
#[cfg(test)]
pub(crate) fn all_documents(observed: &Observed, settings: &Settings) -> String {
    let documents = documents::LeaseDocuments::of(observed, settings);
    documents.map(|documents| format!("{:?} {:?}", documents.lease, documents.peers)).unwrap_or_default()
}
