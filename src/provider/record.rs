//! The provider's record on chain, and what it should say.

use std::collections::{BTreeMap, BTreeSet};

use http::Uri;
use serde::Serialize;

use super::hardware::{self, Hardware};
use crate::{manifest::resources::Attribute, settings::Settings};

/// What tenants and Console know of a provider.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProviderRecord {
    /// The URL of its gateway.
    pub host_uri: String,
    pub attributes: Vec<Attribute>,
    pub email: String,
    pub website: String,
}

/// There is no record on chain, and the settings do not say where tenants reach the gateway.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the record needs the gateway's address: set cluster-public-hostname or provider-host-uri")]
pub(crate) struct NoHost;

/// One field or attribute that differs between two records.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Change {
    /// `host`, `email`, `website`, or `attribute` and its key.
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// What it takes to bring the record on chain up to date.
#[derive(Debug, PartialEq)]
pub(crate) struct RecordUpdate {
    pub changes: Vec<Change>,
    /// The whole record after them.
    pub record: ProviderRecord,
    /// Whether the chain has no record yet.
    pub is_new: bool,
}

/// Compares the `published` record with the settings and the cluster, and gives `None` if it is up to date.
///
/// Whatever the settings leave empty stays as it is on chain, and so do the GPUs and the storage if `hardware` is not
/// known. Otherwise those are replaced by what the nodes' labels show.
pub(crate) fn update(
    published: Option<&ProviderRecord>,
    settings: &Settings,
    hardware: Option<&Hardware>,
) -> Result<Option<RecordUpdate>, NoHost> {
    let old = published.cloned().unwrap_or_default();
    let or_old = |given: &String, old: &String| if given.is_empty() { old.clone() } else { given.clone() };
    let wanted = ProviderRecord {
        host_uri: host_uri(settings, &old.host_uri)?,
        attributes: attributes(&settings.provider.attributes, hardware, &old.attributes),
        email: or_old(&settings.provider.email, &old.email),
        website: or_old(&settings.provider.website, &old.website),
    };
    let changes = changes(&old, &wanted);
    Ok((!changes.is_empty()).then_some(RecordUpdate { changes, record: wanted, is_new: published.is_none() }))
}

/// Whether `url` has this host, on any port.
pub(crate) fn has_host(url: &str, hostname: &str) -> bool {
    let is_same = |host: &str| host.trim_matches(['[', ']']).eq_ignore_ascii_case(hostname);
    url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_same))
}

fn host_uri(settings: &Settings, published: &str) -> Result<String, NoHost> {
    let hostname = &settings.pods.public_hostname;
    // A record on the right host may name another port than the usual one.
    let is_right = settings.provider.host_uri.is_empty() && (hostname.is_empty() || has_host(published, hostname));
    if is_right && !published.is_empty() { Ok(published.into()) } else { settings.gateway_url().ok_or(NoHost) }
}

/// The record's attributes, by key. One that is `given` wins over one of the hardware's.
fn attributes(given: &[Attribute], hardware: Option<&Hardware>, published: &[Attribute]) -> Vec<Attribute> {
    let (old_hardware, old_others): (Vec<_>, Vec<_>) = published.iter().cloned().partition(hardware::is_about_hardware);
    let others = if given.is_empty() { old_others } else { given.to_vec() };
    let of_hardware = hardware.map_or(old_hardware, |hardware| hardware.attributes(published, given));
    let by_key: BTreeMap<String, String> =
        of_hardware.into_iter().chain(others).map(|attribute| (attribute.key, attribute.value)).collect();
    by_key.into_iter().map(|(key, value)| Attribute { key, value }).collect()
}

impl ProviderRecord {
    /// Each field and attribute that has a value, under its name in a [`Change`].
    fn fields(&self) -> BTreeMap<String, String> {
        let plain = [("host", &self.host_uri), ("email", &self.email), ("website", &self.website)];
        let plain =
            plain.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value.clone()));
        plain
            .chain(self.attributes.iter().map(|Attribute { key, value }| (format!("attribute {key}"), value.clone())))
            .collect()
    }
}

fn changes(old: &ProviderRecord, new: &ProviderRecord) -> Vec<Change> {
    let old = old.fields();
    let new = new.fields();
    let fields: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let compared = fields.into_iter().map(|field| Change {
        field: field.clone(),
        from: old.get(field).cloned(),
        to: new.get(field).cloned(),
    });
    compared.filter(|change| change.from != change.to).collect()
}
