//! A revision's env values and registry passwords, kept in a form that can be searched for in text.

use std::{collections::BTreeSet, ops::Range};

use crate::manifest::{
    Group,
    service::{EnvEntry, Service},
};

const MAX_LINE_CHARS: usize = 500;

/// The length of the shortest secret. Shorter values, such as `1` and `on`, would blot out everything.
const MIN_SECRET_BYTES: usize = 4;

/// One revision's secrets. A tenant can have 100,000, so they are packed, and searched in order.
#[derive(Default)]
pub(crate) struct Secrets {
    bytes: Vec<u8>,
    /// Where each secret is in `bytes`, in the order of their text.
    sorted: Vec<Range<usize>>,
}

impl Secrets {
    /// Collects the secrets of a group, each in every form in which a message may quote it.
    pub fn of(group: &Group) -> Self {
        let lines = group.services.iter().flat_map(secret_lines);
        // The API server quotes a value as it was sent: with `$` doubled, and in Go's escapes.
        lines.flat_map(|line| [line.to_owned(), line.replace('$', "$$"), line.escape_debug().to_string()]).collect()
    }

    /// The length of the longest secret that `text` starts with.
    fn longest_at(&self, mut text: &[u8]) -> Option<usize> {
        let secret = |range: &Range<usize>| self.bytes.get(range.clone()).unwrap_or_default();
        loop {
            let after = self.sorted.partition_point(|range| secret(range) <= text);
            let nearest = secret(self.sorted.get(after.checked_sub(1)?)?);
            if text.starts_with(nearest) {
                return Some(nearest.len());
            }
            // A secret that `text` starts with sorts before `nearest`, so it lies within what the two have in common.
            let common = text.iter().zip(nearest).take_while(|(ours, theirs)| ours == theirs).count();
            text = text.get(..common)?;
        }
    }
}

impl FromIterator<String> for Secrets {
    fn from_iter<I: IntoIterator<Item = String>>(values: I) -> Self {
        let mut packed = Self::default();
        for value in BTreeSet::from_iter(values) {
            packed.sorted.push(packed.bytes.len()..packed.bytes.len() + value.len());
            packed.bytes.extend(value.bytes());
        }
        packed
    }
}

/// The lines of a service's env values and registry password that are worth hiding.
fn secret_lines(service: &Service) -> impl Iterator<Item = &str> {
    let password = service.registry_login().map(|login| login.password.as_str());
    // A value that is part of the image's name is public, and blotting it would hide a pull's cause.
    let values = service.env().iter().map(EnvEntry::value).filter(|value| !service.image.contains(value));
    values.chain(password).flat_map(str::lines).map(str::trim).filter(|line| line.len() >= MIN_SECRET_BYTES)
}

/// Replaces each secret in `text` with `***` and each control character with a space, and cuts the result short.
/// Secrets that overlap are replaced as one.
pub(crate) fn redact(text: &str, lists: &[&Secrets]) -> String {
    let mut clean = Vec::new();
    let mut hidden_until = 0;
    for (start, character) in text.char_indices() {
        let rest = text.as_bytes().get(start..).unwrap_or_default();
        let is_hidden = start < hidden_until;
        match lists.iter().filter_map(|secrets| secrets.longest_at(rest)).max() {
            Some(length) => {
                hidden_until = hidden_until.max(start + length);
                if !is_hidden {
                    clean.extend(['*'; 3]);
                }
            }
            None if is_hidden => {}
            None => clean.push(if character.is_control() { ' ' } else { character }),
        }
        if clean.len() >= MAX_LINE_CHARS {
            break;
        }
    }
    clean.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_characters_of_secrets_are_blotted(secrets in vec("[abé]{2,5}", 0..8), text in "[abé]{0,30}") {
            let is_secret = |at: usize| {
                let mut starts = text.char_indices().map(|(start, _)| start).filter(|start| *start <= at);
                starts.any(|start| {
                    secrets.iter().any(|secret| text.as_bytes().split_at(start).1.starts_with(secret.as_bytes()) && at < start + secret.len())
                })
            };
            let public: String = text.char_indices().filter(|(at, _)| !is_secret(*at)).map(|(_, c)| c).collect();
            prop_assert_eq!(redact(&text, &[&secrets.iter().cloned().collect()]).replace('*', ""), public);
        }
    }
}
