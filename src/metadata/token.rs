//! Verifies pods' projected tokens offline, against the API server's signing keys.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

use data_encoding::BASE64URL_NOPAD;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents,
    UnparsedPublicKey,
};
use serde_json::Value;

use super::Refusal;
use crate::{
    base::json::{at, items_at, text_at},
    builder::metadata::AUDIENCE,
};

const MAX_TOKEN: usize = 8 << 10;
/// How far the API server's clock may be ahead of ours.
const LEEWAY_SECONDS: i64 = 60;
/// Only the API server can make a token that gets in here, so this is reached only after days of renewals.
const MAX_CACHED: usize = 20_000;

/// What a verified token says. Times are Unix seconds.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Claims {
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    pub issued: i64,
    pub expires: i64,
}

#[derive(PartialEq)]
struct Key {
    id: String,
    algorithm: &'static str,
    /// An RSA modulus, or a curve point.
    public: Vec<u8>,
    exponent: Vec<u8>,
}

impl Key {
    fn read(key: &Value) -> Option<Self> {
        let bytes = |field| BASE64URL_NOPAD.decode(text_at(key, &[field])?.as_bytes()).ok();
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let (algorithm, public) = match (text_at(key, &["kty"])?, text_at(key, &["crv"])) {
            ("RSA", _) => ("RS256", bytes("n")?),
            ("EC", Some("P-256")) => ("ES256", point()?),
            ("EC", Some("P-384")) => ("ES384", point()?),
            _ => return None,
        };
        Some(Self { id: text_at(key, &["kid"])?.into(), algorithm, public, exponent: bytes("e").unwrap_or_default() })
    }

    /// The key decides the algorithm. The token's own word for it is never used.
    fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let verified = match self.algorithm {
            "RS256" => RsaPublicKeyComponents { n: &self.public, e: &self.exponent }.verify(
                &RSA_PKCS1_2048_8192_SHA256,
                message,
                signature,
            ),
            "ES256" => UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, &self.public).verify(message, signature),
            _ => UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, &self.public).verify(message, signature),
        };
        verified.is_ok()
    }
}

#[derive(Default)]
pub(super) struct Verifier(RwLock<State>);

#[derive(Default)]
struct State {
    keys: Arc<Vec<Key>>,
    verified: HashMap<Box<str>, Arc<Claims>>,
}

impl Verifier {
    /// Takes a JSON Web Key Set. False if it has no key that we can use; the old keys then stay.
    pub fn set_keys(&self, set: &Value) -> bool {
        let keys: Vec<Key> = items_at(set, &["keys"]).iter().filter_map(Key::read).collect();
        let (mut state, usable) = (self.0.write().unwrap_or_else(PoisonError::into_inner), !keys.is_empty());
        if usable && *state.keys != keys {
            *state = State { keys: Arc::new(keys), verified: HashMap::new() };
        }
        usable
    }

    pub fn verify(&self, token: &str, now: i64) -> Result<Arc<Claims>, Refusal> {
        let known = {
            let state = self.0.read().unwrap_or_else(PoisonError::into_inner);
            state.verified.get(token).cloned().ok_or_else(|| state.keys.clone())
        };
        let claims = match known {
            Ok(claims) => claims,
            Err(keys) if keys.is_empty() => {
                return Err(Refusal::NotYet("the provider has not read the cluster's signing keys yet"));
            }
            Err(keys) => self.remember(token, &keys, check(token, &keys)?),
        };
        if now >= claims.expires {
            return Err(Refusal::Unauthenticated("the token has expired; read the file again, as it is renewed"));
        }
        if claims.issued > now + LEEWAY_SECONDS {
            return Err(Refusal::Unauthenticated("the token is not valid yet"));
        }
        Ok(claims)
    }

    fn remember(&self, token: &str, keys: &Arc<Vec<Key>>, claims: Claims) -> Arc<Claims> {
        let (mut state, claims) = (self.0.write().unwrap_or_else(PoisonError::into_inner), Arc::new(claims));
        if state.verified.len() >= MAX_CACHED {
            state.verified.clear();
        }
        // Its key may have been withdrawn meanwhile.
        if Arc::ptr_eq(&state.keys, keys) {
            state.verified.insert(token.into(), claims.clone());
        }
        claims
    }
}

fn check(token: &str, keys: &[Key]) -> Result<Claims, Refusal> {
    let bytes = |part: &str| BASE64URL_NOPAD.decode(part.as_bytes()).ok();
    let json = |part: &str| serde_json::from_slice::<Value>(&bytes(part)?).ok();
    let signed = || {
        let (message, signature) = token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN)?;
        let (header, payload) = message.split_once('.')?;
        let header = json(header)?;
        let key = keys.iter().find(|key| Some(key.id.as_str()) == text_at(&header, &["kid"]))?;
        key.verifies(message.as_bytes(), &bytes(signature)?).then(|| json(payload))?
    };
    let payload = signed().ok_or(Refusal::Unauthenticated("the token was not signed by this cluster"))?;
    if *at(&payload, &["aud"]) != AUDIENCE && !items_at(&payload, &["aud"]).iter().any(|audience| audience == AUDIENCE)
    {
        return Err(Refusal::Unauthenticated("the token is for another audience"));
    }
    let text = |path: &[&str]| text_at(at(&payload, &["kubernetes.io"]), path).map(String::from);
    let claims = || {
        Some(Claims {
            namespace: text(&["namespace"])?,
            pod: text(&["pod", "name"])?,
            uid: text(&["pod", "uid"])?,
            issued: at(&payload, &["iat"]).as_i64()?,
            expires: at(&payload, &["exp"]).as_i64()?,
        })
    };
    claims().ok_or(Refusal::Unauthenticated("the token is not bound to a pod"))
}

#[cfg(test)]
mod tests {
    use ring::{
        rand::SystemRandom,
        signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
    };
    use serde_json::json;

    use super::*;

    /// A key set, and a token signed with its key that is valid from 1000 to 2000.
    fn signed() -> (Value, String) {
        let (random, algorithm) = (SystemRandom::new(), &ECDSA_P256_SHA256_FIXED_SIGNING);
        let pair = EcdsaKeyPair::from_pkcs8(
            algorithm,
            EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap().as_ref(),
            &random,
        )
        .unwrap();
        let [x, y] = [1..33, 33..65].map(|range| BASE64URL_NOPAD.encode(&pair.public_key().as_ref()[range]));
        let payload = json!({"aud": [AUDIENCE], "iat": 1000, "exp": 2000, "kubernetes.io": {"namespace": "n", "pod": {"name": "p", "uid": "u"}}});
        let message = [json!({"alg": "ES256", "kid": "k"}), payload]
            .map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes()))
            .join(".");
        let signature = BASE64URL_NOPAD.encode(pair.sign(&random, message.as_bytes()).unwrap().as_ref());
        (json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "k", "x": x, "y": y}]}), format!("{message}.{signature}"))
    }

    #[test]
    fn a_cached_token_still_expires_and_dies_with_its_key() {
        let (verifier, (keys, token)) = (Verifier::default(), signed());
        assert!(matches!(verifier.verify(&token, 1500), Err(Refusal::NotYet(_))));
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
        let (verifier, (keys, token)) = (Verifier::default(), signed());
        verifier.set_keys(&keys);
        for (index, old) in token.char_indices() {
            let (before, after) = token.split_at(index);
            let changed = format!("{before}{}", after.replacen(old, if old == 'A' { "B" } else { "A" }, 1));
            assert!(verifier.verify(before, 1500).is_err() && verifier.verify(&changed, 1500).is_err(), "at {index}");
        }
    }
}
