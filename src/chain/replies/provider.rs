//! The replies about who someone is on Akash: a provider's record, its audits, and an account's certificates.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::values::{Base64Bytes, Items, Lenient, read};
use crate::{
    manifest::resources::Attribute,
    provider::{certificate::ChainCertificate, record::ProviderRecord},
};

#[derive(Deserialize)]
struct AttributeJson {
    key: String,
    value: String,
}

fn attributes(items: Items<AttributeJson>) -> Vec<Attribute> {
    items.0.into_iter().map(|AttributeJson { key, value }| Attribute { key, value }).collect()
}

#[derive(Deserialize)]
struct ProviderReply {
    provider: ProviderJson,
}

#[derive(Deserialize)]
struct ProviderJson {
    host_uri: String,
    attributes: Items<AttributeJson>,
    info: Lenient<ContactJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContactJson {
    email: String,
    website: String,
}

/// Reads a provider's record.
pub(in crate::chain) fn record(reply: &Value) -> Option<ProviderRecord> {
    let ProviderReply { provider } = read(reply)?;
    let ContactJson { email, website } = provider.info.intact().unwrap_or_default();
    Some(ProviderRecord { host_uri: provider.host_uri, attributes: attributes(provider.attributes), email, website })
}

#[derive(Deserialize)]
struct AuditsReply {
    providers: Items<Lenient<AuditJson>>,
}

#[derive(Deserialize)]
struct AuditJson {
    auditor: String,
    attributes: Items<AttributeJson>,
}

/// Reads the attributes that each auditor has signed. One audit without an auditor makes the whole reply damaged.
pub(in crate::chain) fn audits(reply: &Value) -> Option<BTreeMap<String, Vec<Attribute>>> {
    let mut audits = BTreeMap::new();
    for audit in read::<AuditsReply>(reply)?.providers.0 {
        let audit = audit.intact()?;
        audits.insert(audit.auditor, attributes(audit.attributes));
    }
    Some(audits)
}

#[derive(Deserialize)]
struct CertificatesReply {
    /// An account with no certificate has an empty list, so a reply without one is damaged.
    certificates: Vec<Lenient<CertificateItemJson>>,
}

#[derive(Deserialize)]
struct CertificateItemJson {
    serial: Lenient<String>,
    certificate: CertificateJson,
}

#[derive(Deserialize)]
struct CertificateJson {
    state: String,
    cert: Base64Bytes,
}

/// Reads an account's certificates: all, or the one with `wanted_serial`. A state other than `valid` counts as revoked.
pub(in crate::chain) fn certificates(reply: &Value, wanted_serial: Option<&str>) -> Option<Vec<ChainCertificate>> {
    let mut found = Vec::new();
    let items = read::<CertificatesReply>(reply)?.certificates;
    for CertificateItemJson { serial, certificate } in items.into_iter().filter_map(Lenient::intact) {
        let serial = serial.intact().unwrap_or_default();
        if wanted_serial.is_none_or(|wanted| wanted == serial) {
            found.push(ChainCertificate { serial, is_revoked: certificate.state != "valid", pem: certificate.cert.0 });
        }
    }
    Some(found)
}
