//! Signs pods' identity tokens, and limits how many each lease gets. A signature takes about a millisecond.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use data_encoding::{BASE64, BASE64URL_NOPAD};
use jiff::Timestamp;
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use serde_json::json;

use super::error::MetadataError;
use crate::{
    base::time::add_duration,
    cluster::environment::Environment,
    identity::{
        claims::{Claims, Validity},
        discovery::ALGORITHM,
        keys::KeyRing,
    },
    observed::{lease::Observed, pod::Pod},
    record::identity::IdentityKey,
};

/// The period that `identity-rate-limit` applies to.
const RATE_PERIOD: Duration = Duration::from_mins(1);
const TOKENS_PER_POD: usize = 2;
const NO_KEY: MetadataError = MetadataError::NotYet("the provider has no key for identity tokens yet");

/// A signed token.
#[derive(Clone)]
pub(super) struct IssuedToken {
    pub text: String,
    /// When the next one takes its place.
    pub renewed: Timestamp,
}

/// The tokens that one lease's pods have now.
#[derive(Default)]
pub(super) struct IssuedTokens(Mutex<Issued>);

#[derive(Default)]
struct Issued {
    /// Each token, by its header and payload.
    tokens: HashMap<String, IssuedToken>,
    /// When the current period of the limit ends, and how many tokens have been signed in it.
    period: (Timestamp, usize),
}

impl IssuedTokens {
    fn lock(&self) -> MutexGuard<'_, Issued> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The token of `pod` for `audience`. Asking again for the same one costs no signature, and does not count.
    pub fn token(
        &self,
        pod: &Pod,
        audience: &str,
        observed: &Observed,
        environment: &Environment,
        now: Timestamp,
    ) -> Result<IssuedToken, MetadataError> {
        let settings = &environment.settings.identity;
        let issuer = environment.settings.identity_issuer();
        let issuer = issuer.ok_or(MetadataError::NotFound("this provider issues no identity tokens"))?;
        let key = KeyRing::new(&environment.identity_keys, settings).signing(now).ok_or(NO_KEY)?;
        let validity = Validity::at(now, settings.token_lifetime, pod);
        let claims = Claims::of(pod, observed, &issuer, audience, validity)
            .ok_or(MetadataError::NotYet("the provider has no record of what this pod runs"))?;
        let header = json!({"alg": ALGORITHM, "typ": "JWT", "kid": key.id});
        let message = [header, json!(claims)].map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");

        let mut issued = self.lock();
        if let Some(token) = issued.tokens.get(&message) {
            return Ok(token.clone());
        }
        issued.count(settings.rate_limit + TOKENS_PER_POD * observed.pods.len(), now)?;
        let signature = sign(key, message.as_bytes()).ok_or(NO_KEY)?;
        let token = IssuedToken {
            text: format!("{message}.{}", BASE64URL_NOPAD.encode(&signature)),
            renewed: validity.renewed,
        };
        issued.tokens.insert(message, token.clone());
        Ok(token)
    }

    /// Whether forgetting the lease would change nothing.
    pub fn is_idle(&self, now: Timestamp) -> bool {
        let issued = self.lock();
        issued.period.0 <= now && issued.tokens.values().all(|token| token.renewed <= now)
    }
}

impl Issued {
    /// Counts a signature, unless the period has had `limit` already.
    fn count(&mut self, limit: usize, now: Timestamp) -> Result<(), MetadataError> {
        let (end, count) = &mut self.period;
        if *end <= now {
            (*end, *count) = (add_duration(now, RATE_PERIOD), 0);
            self.tokens.retain(|_, token| token.renewed > now);
        }
        if *count >= limit {
            return Err(MetadataError::TooManyTokens);
        }
        *count += 1;
        Ok(())
    }
}

/// Signs `message`. Gives `None` if the stored key is damaged.
fn sign(key: &IdentityKey, message: &[u8]) -> Option<Vec<u8>> {
    let pair = RsaKeyPair::from_pkcs8(&BASE64.decode(key.private_key.as_bytes()).ok()?).ok()?;
    let mut signature = vec![0; pair.public().modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).ok()?;
    Some(signature)
}
