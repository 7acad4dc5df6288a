//! The settings of the provider's own standing on chain: its record, its certificate, and the AKT for its fees.

use std::collections::BTreeSet;

use super::{
    value::{self, ShowValue},
    value_error::ValueError,
};
use crate::manifest::{money::Decimal, resources::Attribute};

/// What the provider's record says, and what the daemon keeps up by itself. An empty value leaves what is on chain.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProviderSettings {
    /// The URL at which tenants reach the gateway.
    pub host_uri: String,
    /// The attributes, besides those of the cluster's GPUs and storage.
    pub attributes: Vec<Attribute>,
    pub email: String,
    pub website: String,
    /// Whether the daemon keeps the record up to date.
    pub publishes_record: bool,
    /// Whether the daemon makes, publishes and renews the gateway's on-chain certificate.
    pub publishes_certificate: bool,
    pub top_up: TopUpSettings,
}

/// When the daemon burns ACT to get AKT for fees and deposits.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TopUpSettings {
    /// The balance in uakt under which it burns.
    pub below: Decimal,
    /// How many uact it burns at a time.
    pub amount: Decimal,
    /// How many uact it may burn in 24 hours. With zero it burns none.
    pub max_per_day: Decimal,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        Self {
            host_uri: String::new(),
            attributes: Vec::new(),
            email: String::new(),
            website: String::new(),
            publishes_record: false,
            publishes_certificate: false,
            top_up: TopUpSettings {
                below: Decimal::whole(5_000_000),
                amount: Decimal::whole(10_000_000),
                max_per_day: Decimal::ZERO,
            },
        }
    }
}

impl ProviderSettings {
    /// Whether the daemon sends any transaction about the provider itself.
    pub fn has_upkeep(&self) -> bool {
        self.publishes_record || self.publishes_certificate || self.top_up.is_on()
    }
}

impl TopUpSettings {
    pub fn is_on(&self) -> bool {
        self.max_per_day > Decimal::ZERO
    }
}

impl ShowValue for Attribute {
    fn show(&self) -> String {
        format!("{}={}", self.key, self.value)
    }
}

/// Parses the URL of a gateway, as the chain takes it.
pub(super) fn host_uri(text: &str) -> Result<String, ValueError> {
    let url = text.trim_end_matches('/');
    match url.strip_prefix("https://") {
        Some(host) if !host.contains(['/', '?', '#', '@']) && value::url(url).is_ok() => Ok(url.into()),
        _ => Err(ValueError::HostUri),
    }
}

/// Parses `KEY=VALUE,...`, with the chain's rules for keys.
pub(super) fn attributes(text: &str) -> Result<Vec<Attribute>, ValueError> {
    let attributes = value::list(attribute)(text)?;
    let keys: BTreeSet<&str> = attributes.iter().map(|attribute| attribute.key.as_str()).collect();
    if keys.len() < attributes.len() {
        return Err(ValueError::RepeatedAttribute);
    }
    Ok(attributes)
}

fn attribute(text: &str) -> Result<Attribute, ValueError> {
    let (key, value) = text.split_once('=').ok_or(ValueError::Attribute)?;
    let key = key.trim();
    let is_valid = (2..=127).contains(&key.len())
        && key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_/.-".contains(c));
    if is_valid { Ok(Attribute::new(key, value.trim())) } else { Err(ValueError::Attribute) }
}
