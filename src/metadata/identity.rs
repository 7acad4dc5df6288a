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
pub(super) const NO_ISSUER: MetadataError = MetadataError::NotFound("this provider issues no identity tokens");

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
    /// When the current period of the limit ends.
    period_ends_at: Timestamp,
    /// How many tokens have been signed in that period.
    signed: usize,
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
        let issuer = environment.settings.identity_issuer().ok_or(NO_ISSUER)?;
        let key = KeyRing::new(&environment.identity_keys, settings).signing(now).ok_or(MetadataError::NoKey)?;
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
        let signature = sign(key, message.as_bytes()).ok_or(MetadataError::NoKey)?;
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
        issued.period_ends_at <= now && issued.tokens.values().all(|token| token.renewed <= now)
    }
}

impl Issued {
    /// Counts a signature, unless the period has had `limit` already.
    fn count(&mut self, limit: usize, now: Timestamp) -> Result<(), MetadataError> {
        if self.period_ends_at <= now {
            self.period_ends_at = add_duration(now, RATE_PERIOD);
            self.signed = 0;
            self.tokens.retain(|_, token| token.renewed > now);
        }
        if self.signed >= limit {
            return Err(MetadataError::TooManyTokens);
        }
        self.signed += 1;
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

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
    use serde_json::Value;

    use super::*;
    use crate::{
        identity::discovery::{self, KEY_SET_PATH},
        simulator::instant::World,
    };

    /// A lease of one pod, at a provider that has the key of a stored backup and allows the lease 5 tokens a minute.
    fn provider() -> (World, Environment) {
        let backup: Value = serde_json::from_slice(&fs::read("tests/formats/1/backup-of-a-key.json").unwrap()).unwrap();
        let key = IdentityKey::read(&backup["records"][0]).unwrap();
        let mut world = World::new(&[
            ("pod-metadata-url", "http://metadata.test"),
            ("identity-issuer", "https://issuer.test"),
            ("identity-rate-limit", "3"),
        ]);
        world.deploy(&json!({"web": {}})).unwrap();
        let settings = world.settings.clone();
        (world, Environment { settings, pull_secret: None, identity_keys: vec![Arc::new(key)] })
    }

    #[test]
    fn every_replica_signs_the_same_token_and_the_published_key_verifies_it() {
        let (World { observed, now, .. }, environment) = provider();
        let sign = || {
            IssuedTokens::default().token(&observed.pods["web-0"], "vault", &observed, &environment, now).unwrap().text
        };
        let token = sign();
        assert_eq!(token, sign());

        let published =
            discovery::document(KEY_SET_PATH, &environment.identity_keys, &environment.settings, now).unwrap();
        let decode = |text: &str| BASE64URL_NOPAD.decode(text.as_bytes()).unwrap();
        let [n, e] = ["n", "e"].map(|name| decode(published["keys"][0][name].as_str().unwrap()));
        let (message, signature) = token.rsplit_once('.').unwrap();
        RsaPublicKeyComponents { n, e }
            .verify(&RSA_PKCS1_2048_8192_SHA256, message.as_bytes(), &decode(signature))
            .unwrap();
    }

    #[test]
    fn only_a_new_token_counts_and_the_limit_lifts_after_a_minute() {
        let (World { observed, now, .. }, environment) = provider();
        let tokens = IssuedTokens::default();
        let issued = |audiences: std::ops::Range<u32>, now| {
            let ask = |audience: &u32| {
                tokens.token(&observed.pods["web-0"], &audience.to_string(), &observed, &environment, now)
            };
            audiences.filter(|audience| ask(audience).is_ok()).count()
        };
        assert_eq!([issued(0..9, now), issued(0..9, now), issued(10..19, now)], [5, 5, 0]);
        let later = add_duration(now, RATE_PERIOD);
        assert_eq!(issued(10..19, later), 5);
        assert!(!tokens.is_idle(later) && tokens.is_idle(add_duration(later, Duration::from_mins(5))));
    }
}
