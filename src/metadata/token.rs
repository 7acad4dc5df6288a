//! Verifies pods' projected tokens offline, against the API server's signing keys.
//!
//! The `jsonwebtoken` crate is not used, as it would leave us no less to own:
//!
//! - It has no backend for ring, so the signature checks would stay here, behind its `CryptoProvider`. So would the
//!   choice of an algorithm by a key's curve.
//! - That provider is global to the process and can be set only once. This crate is also a library, and would either
//!   take the choice from the daemon that embeds it, or verify with whatever that daemon chose.
//! - It checks times only while it decodes, by the system's clock. A cached token must be checked again on each call.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;
use serde_json::Value;

use super::{error::MetadataError, signing_key::ClusterKey};
use crate::{builder::metadata::AUDIENCE, lease::LeaseNamespace};

const MAX_TOKEN_BYTES: usize = 8 << 10;
/// How far the API server's clock may be ahead of ours.
const LEEWAY_SECONDS: i64 = 60;
/// The number of tokens at which the cache is emptied. Only the API server can make a token that gets in, so this is
/// reached only after days of renewals.
const MAX_CACHED_TOKENS: usize = 20_000;
const CACHE_KEY_BYTES: usize = 32;

/// What a token with a good signature says. Times are Unix seconds.
#[derive(Clone)]
struct TokenClaims {
    issued: i64,
    expires: i64,
    /// The pod that it is bound to, if that is in a lease's namespace.
    pod: Option<Arc<PodClaims>>,
}

/// What a verified token says of a lease's pod.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PodClaims {
    pub namespace: LeaseNamespace,
    pub pod: String,
    pub uid: String,
    /// When the token was issued, in Unix seconds.
    pub issued: i64,
}

/// The part of a token's header that names its key.
#[derive(Deserialize)]
struct TokenHeader {
    kid: String,
}

/// The part of a token's payload that names its audience, or a list of them.
#[derive(Deserialize)]
struct AudiencePayload {
    aud: Value,
}

/// The payload of a service account's token that is bound to a pod.
#[derive(Deserialize)]
struct PodPayload {
    iat: i64,
    exp: i64,
    #[serde(rename = "kubernetes.io")]
    binding: PodBinding,
}

/// Kubernetes's own claim, which says what a token is bound to.
#[derive(Deserialize)]
struct PodBinding {
    namespace: String,
    pod: BoundPod,
}

/// The pod that a token is bound to.
#[derive(Deserialize)]
struct BoundPod {
    name: String,
    uid: String,
}

/// Verifies tokens, and remembers those that it has verified.
#[derive(Default)]
pub(super) struct TokenVerifier(RwLock<VerifierState>);

/// The current keys, and the tokens that they are known to have signed.
#[derive(Default)]
struct VerifierState {
    keys: Arc<Vec<ClusterKey>>,
    /// Each token with its claims, by its [`cache_key`].
    verified: HashMap<Box<[u8]>, (Box<str>, TokenClaims)>,
}

impl TokenVerifier {
    /// Replaces the keys with those of a JSON Web Key Set. If it has none that we can use, this returns false and the
    /// old keys stay.
    pub fn set_keys(&self, set: &Value) -> bool {
        let keys = ClusterKey::read_set(set);
        if keys.is_empty() {
            return false;
        }
        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if *state.keys != keys {
            *state = VerifierState { keys: Arc::new(keys), verified: HashMap::new() };
        }
        true
    }

    /// Returns a token's claims, if the cluster has signed it for this service, it is valid at `now`, and its
    /// pod is a lease's.
    pub fn verify(&self, token: &str, now: i64) -> Result<Arc<PodClaims>, MetadataError> {
        let claims = self.signed_claims(token)?;
        if now >= claims.expires {
            return Err(MetadataError::Unauthenticated("the token has expired; read the file again, as it is renewed"));
        }
        if claims.issued > now + LEEWAY_SECONDS {
            return Err(MetadataError::Unauthenticated("the token is not valid yet"));
        }
        claims.pod.ok_or(MetadataError::Unauthenticated("the calling pod belongs to no lease"))
    }

    /// Makes every check of a token but those of its times and its lease, unless it has passed them before.
    fn signed_claims(&self, token: &str) -> Result<TokenClaims, MetadataError> {
        let keys = {
            let state = self.0.read().unwrap_or_else(PoisonError::into_inner);
            if let Some((known, claims)) = state.verified.get(cache_key(token))
                && **known == *token
            {
                return Ok(claims.clone());
            }
            state.keys.clone()
        };
        if keys.is_empty() {
            return Err(MetadataError::NotYet("the provider has not read the cluster's signing keys yet"));
        }
        let claims = read_claims(token, &keys)?;
        self.remember(token, &claims, &keys);
        Ok(claims)
    }

    /// Caches a token that one of `keys` has signed.
    fn remember(&self, token: &str, claims: &TokenClaims, keys: &Arc<Vec<ClusterKey>>) {
        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if state.verified.len() >= MAX_CACHED_TOKENS {
            state.verified.clear();
        }
        // Its key may have been withdrawn meanwhile.
        if Arc::ptr_eq(&state.keys, keys) {
            state.verified.insert(cache_key(token).into(), (token.into(), claims.clone()));
        }
    }
}

/// The end of a token's signature, which tells tokens apart as well as their whole kilobyte does, and is quicker to hash.
fn cache_key(token: &str) -> &[u8] {
    token.as_bytes().last_chunk::<CACHE_KEY_BYTES>().map_or(&[], |end| end)
}

/// Checks a token's signature, its audience and that it is bound to a pod, in that order.
fn read_claims(token: &str, keys: &[ClusterKey]) -> Result<TokenClaims, MetadataError> {
    let payload = signed_payload(token, keys)
        .ok_or(MetadataError::Unauthenticated("the token was not signed by this cluster"))?;
    if !is_for_this_service(&payload) {
        return Err(MetadataError::Unauthenticated("the token is for another audience"));
    }
    let PodPayload { iat, exp, binding } = PodPayload::deserialize(&payload)
        .map_err(|_| MetadataError::Unauthenticated("the token is not bound to a pod"))?;
    let pod = LeaseNamespace::parse(&binding.namespace)
        .map(|namespace| Arc::new(PodClaims { namespace, pod: binding.pod.name, uid: binding.pod.uid, issued: iat }));
    Ok(TokenClaims { issued: iat, expires: exp, pod })
}

/// The payload of a token, if the key that its header names has signed it.
fn signed_payload(token: &str, keys: &[ClusterKey]) -> Option<Value> {
    if token.len() > MAX_TOKEN_BYTES {
        return None;
    }
    let (message, signature) = token.rsplit_once('.')?;
    let (header, payload) = message.split_once('.')?;
    let header = TokenHeader::deserialize(&decode_json(header)?).ok()?;
    let key = keys.iter().find(|key| key.id == header.kid)?;
    let signature = BASE64URL_NOPAD.decode(signature.as_bytes()).ok()?;
    if !key.has_signed(message.as_bytes(), &signature) {
        return None;
    }
    decode_json(payload)
}

fn decode_json(part: &str) -> Option<Value> {
    let json = BASE64URL_NOPAD.decode(part.as_bytes()).ok()?;
    serde_json::from_slice(&json).ok()
}

fn is_for_this_service(payload: &Value) -> bool {
    match AudiencePayload::deserialize(payload) {
        Ok(AudiencePayload { aud: Value::Array(audiences) }) => audiences.iter().any(|audience| audience == AUDIENCE),
        Ok(AudiencePayload { aud }) => aud == AUDIENCE,
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use ring::{
        rand::SystemRandom,
        signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
    };
    use serde_json::json;

    use super::*;
    use crate::lease::LeaseId;

    /// Makes a key set, and a token signed with its key that is valid from 1000 to 2000.
    fn signed() -> (Value, String) {
        let random = SystemRandom::new();
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random).unwrap();
        let [x, y] = [1..33, 33..65].map(|range| BASE64URL_NOPAD.encode(&pair.public_key().as_ref()[range]));
        let payload = json!({"aud": [AUDIENCE], "iat": 1000, "exp": 2000, "kubernetes.io": {"namespace": LeaseId::example().namespace(), "pod": {"name": "p", "uid": "u"}}});
        let message = [json!({"alg": "ES256", "kid": "k"}), payload]
            .map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes()))
            .join(".");
        let signature = BASE64URL_NOPAD.encode(pair.sign(&random, message.as_bytes()).unwrap().as_ref());
        (json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "k", "x": x, "y": y}]}), format!("{message}.{signature}"))
    }

    #[test]
    fn a_cached_token_still_expires_and_dies_with_its_key() {
        let verifier = TokenVerifier::default();
        let (keys, token) = signed();
        assert!(matches!(verifier.verify(&token, 1500), Err(MetadataError::NotYet(_))));
        assert!(verifier.set_keys(&keys));
        assert_eq!(verifier.verify(&token, 1500).unwrap().uid, "u");
        assert!(verifier.verify(&token, 2000).unwrap_err().to_string().contains("expired"));
        assert!(verifier.verify(&token, 900).unwrap_err().to_string().contains("not valid yet"));

        assert!(!verifier.set_keys(&json!({"keys": []})) && verifier.verify(&token, 1500).is_ok());
        verifier.set_keys(&signed().0);
        assert!(verifier.verify(&token, 1500).unwrap_err().to_string().contains("not signed by this cluster"));
    }

    #[test]
    fn no_changed_or_shortened_token_verifies() {
        let verifier = TokenVerifier::default();
        let (keys, token) = signed();
        verifier.set_keys(&keys);
        for (index, old) in token.char_indices() {
            let (before, after) = token.split_at(index);
            let changed = format!("{before}{}", after.replacen(old, if old == 'A' { "B" } else { "A" }, 1));
            assert!(verifier.verify(before, 1500).is_err() && verifier.verify(&changed, 1500).is_err(), "at {index}");
        }
    }
}
