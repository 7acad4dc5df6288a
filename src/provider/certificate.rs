//! What a server's certificate says, and when it must be replaced.

use std::{net::IpAddr, time::Duration};

use data_encoding::BASE64;
use jiff::Timestamp;
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use super::message::AccountMessage;
use crate::base::time::add_duration;

/// How long a new on-chain certificate is valid, unless the operator says otherwise.
pub(crate) const LIFETIME_DAYS: u64 = 365;
/// The longest time before its end that a certificate is renewed.
const MAX_RENEWAL_LEAD: Duration = Duration::from_hours(24 * 30);
const PEM_LINE_BYTES: usize = 48;

/// One of an account's certificates on chain. One that has expired is not revoked.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ChainCertificate {
    /// The serial, in decimal.
    pub serial: String,
    pub is_revoked: bool,
    pub pem: Vec<u8>,
}

/// The first certificate of a PEM file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Certificate {
    der: Vec<u8>,
    /// The serial, in decimal.
    pub serial: String,
    /// The subject's common name, which on chain is its owner's address.
    pub common_name: String,
    dns_names: Vec<String>,
    /// The SubjectPublicKeyInfo, in DER.
    public_key: Vec<u8>,
    not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    /// Reads a certificate, or gives `None` if `pem` has none.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let (_, block) = parse_x509_pem(pem).ok()?;
        let parsed = block.parse_x509().ok()?;
        let names = parsed.subject_alternative_name().ok()?.into_iter().flat_map(|names| &names.value.general_names);
        let dns_names = names.filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None });
        let common_name = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        Some(Self {
            der: block.contents.clone(),
            serial: parsed.serial.to_string(),
            common_name: common_name.unwrap_or_default().into(),
            dns_names: dns_names.map(str::to_ascii_lowercase).collect(),
            public_key: parsed.public_key().raw.into(),
            not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()?,
        })
    }

    /// When to replace it: with a third of its life left, or 30 days if that is less.
    pub fn renew_at(&self) -> Timestamp {
        let lifetime = Duration::try_from(self.not_after.duration_since(self.not_before)).unwrap_or_default();
        add_duration(self.not_before, lifetime.saturating_sub((lifetime / 3).min(MAX_RENEWAL_LEAD)))
    }

    /// Whether it must be replaced to go on serving `host`. Only a name is compared, not an address.
    pub fn is_due(&self, host: &str, now: Timestamp) -> bool {
        let is_name = host.parse::<IpAddr>().is_err();
        now >= self.renew_at() || (is_name && !self.dns_names.contains(&host.to_ascii_lowercase()))
    }

    /// Finds this very certificate among an account's.
    pub fn find_in<'a>(&self, on_chain: &'a [ChainCertificate]) -> Option<&'a ChainCertificate> {
        on_chain.iter().find(|published| Self::read(&published.pem).is_some_and(|published| published.der == self.der))
    }

    /// The message that publishes it.
    pub fn publication(&self) -> AccountMessage {
        AccountMessage::PublishCertificate {
            certificate: pem("CERTIFICATE", &self.der),
            public_key: public_key_pem(&self.public_key),
        }
    }
}

/// Writes a SubjectPublicKeyInfo under the label that the chain wants.
pub(super) fn public_key_pem(der: &[u8]) -> String {
    pem("EC PUBLIC KEY", der)
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(PEM_LINE_BYTES).map(|line| BASE64.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
