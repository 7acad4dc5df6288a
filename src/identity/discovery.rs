//! The two public documents by which a verifier finds the issuer's keys.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{claims, keys::KeyRing};
use crate::{record::identity::IdentityKey, settings::Settings};

/// The path of the discovery document, after the issuer's URL.
pub(crate) const CONFIGURATION_PATH: &str = "/.well-known/openid-configuration";
/// The path of the JSON Web Key Set, after the issuer's URL.
pub(crate) const KEY_SET_PATH: &str = "/.well-known/jwks.json";
/// The algorithm that signs tokens. OpenID Connect demands it of every issuer, so every verifier has it.
pub(crate) const ALGORITHM: &str = "RS256";

/// Why a document is not served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unpublished {
    /// The provider issues no tokens, or the path is neither document's.
    NotFound,
    /// No key is known yet. An empty set would be cached, and then refuse every token.
    NoKeyYet,
}

/// The document at `path`.
pub(crate) fn document(
    path: &str,
    keys: &[Arc<IdentityKey>],
    settings: &Settings,
    now: Timestamp,
) -> Result<Value, Unpublished> {
    let issuer = settings.identity_issuer().ok_or(Unpublished::NotFound)?;
    match path {
        CONFIGURATION_PATH => Ok(json!({
            "issuer": issuer,
            "jwks_uri": format!("{issuer}{KEY_SET_PATH}"),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "scopes_supported": ["openid"],
            "id_token_signing_alg_values_supported": [ALGORITHM],
            "claims_supported": claims::NAMES,
        })),
        KEY_SET_PATH if keys.is_empty() => Err(Unpublished::NoKeyYet),
        KEY_SET_PATH => {
            let ring = KeyRing::new(keys, &settings.identity);
            let (_, published) = ring.retired_and_published(now);
            Ok(json!({"keys": published.iter().copied().map(public_key).collect::<Value>()}))
        }
        _ => Err(Unpublished::NotFound),
    }
}

fn public_key(key: &IdentityKey) -> Value {
    json!({"kty": "RSA", "use": "sig", "alg": ALGORITHM, "kid": key.id, "n": key.modulus, "e": key.exponent})
}
