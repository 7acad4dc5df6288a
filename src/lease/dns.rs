//! Kubernetes's rules for names, and a way to make any text obey them.

use std::net::Ipv6Addr;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

/// The length of the longest DNS label, which is also that of a Kubernetes label's value.
pub(crate) const MAX_LABEL_CHARS: usize = 63;
const MAX_SUBDOMAIN_CHARS: usize = 253;

/// Whether a DNS label may hold `byte`.
pub(crate) fn is_label_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'
}

/// Whether `text` would be a label but for its length.
fn has_label_form(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(is_label_byte) && !text.starts_with('-') && !text.ends_with('-')
}

/// Whether `text` is an RFC 1123 label, as the name of a namespace, container or volume must be.
pub(crate) fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_CHARS && has_label_form(text)
}

/// Whether `text` is an RFC 1123 subdomain as Kubernetes reads it, with no limit on each label.
pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_CHARS && text.split('.').all(has_label_form)
}

/// Whether `text` is an Akash service name: a label of any length that starts with a letter.
pub(crate) fn is_service_name(text: &str) -> bool {
    has_label_form(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// Whether `text` may be the part of a Kubernetes label's key after the slash.
pub(crate) fn is_label_key_name(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL_CHARS
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

/// Returns the first `length` hex digits of the SHA-256 of `bytes`.
pub(crate) fn short_digest(bytes: impl AsRef<[u8]>, length: usize) -> String {
    let mut hex = HEXLOWER.encode(&Sha256::digest(bytes));
    hex.truncate(length);
    hex
}

/// Makes a label of at most `max_bytes` out of `wanted`, which must start with a letter.
///
/// Text that is such a label already is kept. Any other becomes a readable label that ends in a digest of it, so that
/// different texts stay different.
pub(crate) fn fit_label(wanted: String, max_bytes: usize) -> String {
    const DIGEST_CHARS: usize = 8;
    if wanted.len() <= max_bytes && has_label_form(&wanted) {
        return wanted;
    }
    let stem: String = wanted
        .bytes()
        .map(|byte| byte.to_ascii_lowercase())
        .map(|byte| if is_label_byte(byte) { char::from(byte) } else { '-' })
        .take(max_bytes.saturating_sub(DIGEST_CHARS + 1))
        .collect();
    format!("{}-{}", stem.trim_end_matches('-'), short_digest(&wanted, DIGEST_CHARS))
}

/// Takes the host, in lower case, and the port out of a host or a URL as a report or a browser has it.
pub(crate) fn host_and_port(text: &str) -> (String, Option<u32>) {
    let text = text.trim().to_lowercase();
    let without_scheme = text.split_once("://").map_or(text.as_str(), |(_, rest)| rest);
    let authority = without_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    if authority.parse::<Ipv6Addr>().is_ok() {
        return (authority.into(), None);
    }
    let (host, port) = match authority.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some((host, Ok(port))) => (host, Some(port)),
        _ => (authority, None),
    };
    (host.trim_matches(['[', ']']).trim_end_matches('.').into(), port)
}
