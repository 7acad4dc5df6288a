//! The settings of the identity tokens that the provider issues to pods.

use std::time::Duration;

use super::{
    value::{self, ShowValue},
    value_error::ValueError,
};
use crate::base::time::parse_duration;

const MIN_TOKEN_LIFETIME: Duration = Duration::from_secs(2);
/// The longest that a token may be valid. One that was issued cannot be taken back.
const MAX_TOKEN_LIFETIME: Duration = Duration::from_hours(1);

/// Who issues identity tokens, how long they and their keys last, and how many a lease may have.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct IdentitySettings {
    pub issuer: Issuer,
    pub token_lifetime: Duration,
    /// How long one key signs.
    pub key_rotation: Duration,
    /// How many tokens may be signed for one lease in a minute, besides those that its pods add.
    pub rate_limit: usize,
}

impl Default for IdentitySettings {
    fn default() -> Self {
        Self {
            issuer: Issuer::Gateway,
            token_lifetime: Duration::from_mins(10),
            key_rotation: Duration::from_hours(30 * 24),
            rate_limit: 30,
        }
    }
}

/// What the setting `identity-issuer` says.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Issuer {
    /// The issuer is the gateway's public URL.
    Gateway,
    /// No tokens are issued.
    None,
    /// The issuer is this URL, which has no slash at its end.
    Url(String),
}

impl Issuer {
    /// Parses a URL that OpenID Connect allows for an issuer, or `none`.
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        match text.trim_end_matches('/') {
            "" => Ok(Self::Gateway),
            "none" => Ok(Self::None),
            url if url.starts_with("https://") && !url.contains(['?', '#', '@']) => value::url(url).map(Self::Url),
            _ => Err(ValueError::Issuer),
        }
    }
}

impl ShowValue for Issuer {
    fn show(&self) -> String {
        match self {
            Self::Gateway => String::new(),
            Self::None => "none".into(),
            Self::Url(url) => url.clone(),
        }
    }
}

pub(super) fn token_lifetime(text: &str) -> Result<Duration, ValueError> {
    let lifetime = parse_duration(text)?;
    if (MIN_TOKEN_LIFETIME..=MAX_TOKEN_LIFETIME).contains(&lifetime) {
        Ok(lifetime)
    } else {
        Err(ValueError::TokenLifetime)
    }
}
