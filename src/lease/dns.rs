//! Kubernetes's rules for names, and a way to make any text obey them.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

pub(crate) const MAX_LABEL_CHARS: usize = 63;
const MAX_SUBDOMAIN_CHARS: usize = 253;

pub(crate) fn is_label_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'
}

fn has_label_form(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(is_label_byte) && !text.starts_with('-') && !text.ends_with('-')
}

/// An RFC 1123 label: the name of a namespace, container or volume.
pub(crate) fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_CHARS && has_label_form(text)
}

/// An RFC 1123 subdomain as Kubernetes reads it, with no limit on each label.
pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_CHARS && text.split('.').all(has_label_form)
}

/// An Akash service name: a label of any length that starts with a letter.
pub(crate) fn is_service_name(text: &str) -> bool {
    has_label_form(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// The part of a label's key after the slash.
pub(crate) fn is_label_key_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL_CHARS
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

/// The first `length` hex digits of the SHA-256 of `bytes`.
pub(crate) fn short_digest(bytes: impl AsRef<[u8]>, length: usize) -> String {
    let mut hex = HEXLOWER.encode(&Sha256::digest(bytes));
    hex.truncate(length);
    hex
}

/// `wanted` if it is a label of at most `max` bytes; otherwise a readable label that ends in a
/// digest of it, so that different texts stay different. `wanted` must start with a letter.
pub(crate) fn fit_label(wanted: String, max: usize) -> String {
    const DIGEST: usize = 8;
    if wanted.len() <= max && has_label_form(&wanted) {
        return wanted;
    }
    let readable = wanted.bytes().map(|b| b.to_ascii_lowercase()).map(|b| if is_label_byte(b) { b } else { b'-' });
    let stem: String = readable.take(max.saturating_sub(DIGEST + 1)).map(char::from).collect();
    format!("{}-{}", stem.trim_end_matches('-'), short_digest(&wanted, DIGEST))
}
