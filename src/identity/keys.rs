//! The rotation of the signing keys.
//!
//! ```text
//! old key   ───────── signs ─────────┤── published ──┤ deleted
//! new key            ├── published ──├───────── signs ─────────
//! ```
//!
//! A verifier caches the keys, so it must be able to have the new one before the first token that needs it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{base::time::add_duration, record::identity::IdentityKey, settings::identity::IdentitySettings};

/// The longest that a key is published before it signs.
const MAX_OVERLAP: Duration = Duration::from_hours(24);

/// Every stored key, with the settings by which they take turns.
pub(crate) struct KeyRing<'a> {
    /// The keys in the order in which they sign.
    keys: Vec<&'a IdentityKey>,
    settings: &'a IdentitySettings,
}

impl<'a> KeyRing<'a> {
    pub fn new(keys: &'a [Arc<IdentityKey>], settings: &'a IdentitySettings) -> Self {
        let mut keys: Vec<&IdentityKey> = keys.iter().map(Arc::as_ref).collect();
        keys.sort_by_key(|key| (key.active_from, &key.id));
        Self { keys, settings }
    }

    fn overlap(&self) -> Duration {
        MAX_OVERLAP.min(self.settings.key_rotation / 2)
    }

    /// The key that signs. If the operator has deleted that one, the next takes over early.
    pub fn signing(&self, now: Timestamp) -> Option<&'a IdentityKey> {
        self.keys.iter().rfind(|key| key.active_from <= now).or(self.keys.first()).copied()
    }

    /// Splits the keys into those whose last token has expired, and those that are published.
    pub fn retired_and_published(&self, now: Timestamp) -> (&[&'a IdentityKey], &[&'a IdentityKey]) {
        let kept_for = self.overlap().max(self.settings.token_lifetime);
        let successors = self.keys.iter().skip(1);
        self.keys.split_at(successors.take_while(|next| add_duration(next.active_from, kept_for) <= now).count())
    }

    /// From when a key that is made `now` would sign, if one is due.
    pub fn next_key_start(&self, now: Timestamp) -> Option<Timestamp> {
        let Some(newest) = self.keys.last() else { return Some(now) };
        let start = add_duration(now, self.overlap());
        (add_duration(newest.active_from, self.settings.key_rotation) <= start).then_some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn key(active_from: Timestamp) -> Arc<IdentityKey> {
        let [modulus, exponent, private_key] = Default::default();
        Arc::new(IdentityKey { id: active_from.to_string(), active_from, modulus, exponent, private_key })
    }

    /// The leader is away at random times, as in an outage, and keys are made and deleted only while it is there.
    #[test]
    fn a_key_is_published_from_before_its_first_token_until_its_last_has_expired() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (rotation, lifetime) = (rng.u64(10..200), rng.u64(2..100));
            let settings = IdentitySettings {
                key_rotation: Duration::from_secs(rotation),
                token_lifetime: Duration::from_secs(lifetime),
                ..IdentitySettings::default()
            };
            let mut stored = vec![key(at(0))];
            let mut published: Vec<Vec<String>> = Vec::new();
            let mut signers = Vec::new();
            for now in (0..2000).map(at) {
                if rng.u8(..10) == 0 {
                    let ring = KeyRing::new(&stored, &settings);
                    let (retired, next) = (ring.retired_and_published(now).0.len(), ring.next_key_start(now));
                    stored.drain(..retired);
                    stored.extend(next.map(key));
                }
                let ring = KeyRing::new(&stored, &settings);
                published.push(ring.retired_and_published(now).1.iter().map(|key| key.id.clone()).collect());
                signers.push(ring.signing(now).unwrap().id.clone());
            }
            let (lead, lifetime) = (usize::try_from(rotation / 2).unwrap(), usize::try_from(lifetime).unwrap());
            for (second, signer) in signers.iter().enumerate() {
                let mut needed = published.iter().take(second + lifetime).skip(second.saturating_sub(lead));
                assert!(needed.all(|keys| keys.contains(signer)), "seed {seed}, second {second}");
            }
            signers.dedup();
            assert!(signers.len() > 5 && stored.len() <= 4 + lifetime / lead, "seed {seed}");
        }
    }

    #[test]
    fn a_restored_key_that_was_replaced_long_ago_is_never_published() {
        let settings = IdentitySettings::default();
        let keys = [key(at(1_000_000)), key(at(0))];
        let ring = KeyRing::new(&keys, &settings);
        let published = |now| ring.retired_and_published(at(now)).1.len();
        assert_eq!([published(1_000_001), published(1_086_400)], [2, 1]);
        assert_eq!(ring.signing(at(1_000_001)).unwrap().id, keys[0].id);
        assert_eq!(KeyRing::new(&keys[..1], &settings).signing(at(5)).unwrap().id, keys[0].id);
    }
}
