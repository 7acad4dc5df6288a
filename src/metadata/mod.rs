//! The metadata service: tells a pod about its own lease, from the index alone.
//!
//! ```text
//! server ─▶ http or grpc ─▶ identity (token) ─▶ tenant (limits, cached answers) ─▶ documents
//! ```

mod connection;
mod documents;
mod exports;
mod grpc;
mod http;
mod identity;
mod query;
pub(crate) mod server;
mod tenant;
mod token;
mod upkeep;

#[allow(clippy::pedantic, reason = "generated")]
mod wire {
    tonic::include_proto!("leasehold.metadata.v1");
}

use std::net::IpAddr;

use tenant::Tenant;
use token::Verifier;

use crate::{daemon::reader::Reader, net::limits::CallerTable, settings::metadata::MetadataSettings};

struct Service {
    reader: Reader,
    settings: MetadataSettings,
    verifier: Verifier,
    /// By the lease's namespace.
    tenants: CallerTable<String, Tenant>,
    /// For callers that have not shown a lease.
    sources: CallerTable<IpAddr, connection::Source>,
}

/// Why a call gets no answer. No text quotes the request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    BadRequest(&'static str),
    #[error(
        "{0}. From a pod of the lease, this works:\n\
         wget -qO- --header \"Authorization: Bearer $(cat $AKASH_PROVIDER_METADATA_TOKEN_FILE)\" $AKASH_PROVIDER_METADATA_URL/v1/self"
    )]
    Unauthenticated(&'static str),
    #[error("{0}")]
    NotFound(&'static str),
    #[error("this lease is over its limit of {0}; slow down, or wait for a change with `?wait=30s` instead of polling")]
    OverLimit(&'static str),
    #[error("{0}; try again in a second")]
    NotYet(&'static str),
    #[error("not every expected pod was there in time; wait longer with `wait=`")]
    PeersMissing,
}

/// Runs every check of a token, against a key that has signed nothing.
#[cfg(any(fuzzing, test))]
pub(crate) fn admits_unsigned(text: &str) -> bool {
    let (verifier, half) = (Verifier::default(), "A".repeat(43));
    verifier.set_keys(&serde_json::json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "k", "x": half, "y": half}]}));
    verifier.verify(text, 0).is_ok()
}

/// All that a lease's pods can be told about it, for a test that searches it.
#[cfg(test)]
pub(crate) fn all_documents(observed: &crate::observed::lease::Observed, settings: &crate::Settings) -> String {
    let documents = documents::Documents::of(observed, settings);
    documents.map(|it| format!("{:?} {:?}", it.lease, it.peers)).unwrap_or_default()
}
