//! The replies about who someone is on Akash: a provider's record, its audits, and an account's certificates.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::values::{Base64Bytes, Items, Lenient, read};
use crate::manifest::resources::Attribute;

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
}

/// Reads a provider's record: the URL of its gateway, and its attributes.
pub(in crate::chain) fn host_and_attributes(reply: &Value) -> Option<(String, Vec<Attribute>)> {
    let ProviderReply { provider } = read(reply)?;
    Some((provider.host_uri, attributes(provider.attributes)))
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
    certificates: Items<CertificateItemJson>,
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

/// Reads the certificates that are not revoked, in PEM: all, or the one with `wanted_serial`.
pub(in crate::chain) fn valid_certificates(reply: &Value, wanted_serial: Option<&str>) -> Option<Vec<Vec<u8>>> {
    let mut valid = Vec::new();
    for CertificateItemJson { serial, certificate } in read::<CertificatesReply>(reply)?.certificates.0 {
        let is_wanted = wanted_serial.is_none() || serial.intact().as_deref() == wanted_serial;
        if is_wanted && certificate.state == "valid" {
            valid.push(certificate.cert.0);
        }
    }
    Some(valid)
}
