//! The metadata service: tells a pod about its own lease, from the index alone.
//!
//! ```text
//! server ─▶ http or grpc ─▶ authentication ─▶ call (limits, waiting) ─▶ snapshot (cache) ─▶ answer ─▶ documents
//!                                               └▶ identity (signed tokens)
//! ```

mod answer;
mod authentication;
mod call;
mod connection;
mod documents;
mod error;
mod files;
#[cfg(test)]
mod files_tests;
mod grpc;
mod http;
mod identity;
mod query;
mod routes;
pub(crate) mod server;
mod service;
mod signing_key;
mod snapshot;
#[cfg(test)]
mod tests;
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

/// Reads `url` as a pod's question, and drops it.
#[cfg(any(fuzzing, test))]
pub(crate) fn read_question(url: &str) {
    if let Ok(uri) = url.parse() {
        drop(query::Question::parse(&uri, &crate::observed::pod::Pod::read(&serde_json::Value::Null)));
    }
}

/// All that a lease's pods can be told about it, for a test that searches it.
#[cfg(test)]
pub(crate) fn all_documents(observed: &Observed, settings: &Settings) -> String {
    let Some(documents) = documents::LeaseDocuments::of(observed, settings) else { return String::new() };
    let peers = documents.peers(&documents::PeerFilter::default());
    format!("{:?} {peers:?} {:?}", documents.lease, crate::status::notices::of_lease(observed))
}
