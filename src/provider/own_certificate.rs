//! A self-signed certificate in the form that the chain takes, and the transaction that publishes it.

use std::{net::IpAddr, time::Duration};

use data_encoding::BASE64;
use jiff::Timestamp;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use serde_json::{Value, json};

use super::certificate::public_key_pem;
use crate::lease::Address;

/// The OID of the name attribute that holds the version of Akash's certificate scheme.
const SCHEME_VERSION_OID: [u64; 5] = [2, 23, 133, 2, 6];
/// How long before its making a certificate becomes valid, for clients whose clocks are behind ours.
const BACKDATED: Duration = Duration::from_mins(5);

/// A self-signed certificate of the provider's. The certificate and both keys are in PEM.
pub(crate) struct OwnCertificate {
    pub certificate: String,
    pub key: String,
    public_key: String,
    pub serial: u64,
}

impl OwnCertificate {
    /// Makes a new key, and a certificate for `hosts` that names `owner`.
    pub fn new(owner: &Address, hosts: &[String], now: Timestamp, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let serial = u64::try_from(now.as_nanosecond()).unwrap_or(1);
        let start = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());

        let mut params = CertificateParams::new(alternative_names(hosts))?;
        params.serial_number = Some(serial.into());
        params.not_before = start - BACKDATED;
        params.not_after = start + lifetime;
        params.distinguished_name = subject(owner)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::KeyEncipherment,
            KeyUsagePurpose::DataEncipherment,
        ];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];

        // Akash's own certificates use this curve.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let public_key = public_key_pem(&key.subject_public_key_info());
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), public_key, serial })
    }

    /// The unsigned transaction that publishes the certificate, as a wallet's `tx sign` takes it.
    pub fn transaction(&self, owner: &Address, fee_uakt: u64) -> Value {
        let message = json!({
            "@type": "/akash.cert.v1.MsgCreateCertificate",
            "owner": owner.as_str(),
            "cert": BASE64.encode(self.certificate.as_bytes()),
            "pubkey": BASE64.encode(self.public_key.as_bytes()),
        });
        let fee = json!({
            "amount": [{"denom": "uakt", "amount": fee_uakt.to_string()}],
            "gas_limit": "200000",
            "payer": "",
            "granter": "",
        });
        json!({
            "body": {
                "messages": [message], "memo": "", "timeout_height": "0", "unordered": false, "timeout_timestamp": null,
                "extension_options": [], "non_critical_extension_options": [],
            },
            "auth_info": {"signer_infos": [], "fee": fee, "tip": null},
            "signatures": [],
        })
    }
}

/// The hosts, and `mtls.` before each that is a name: the Go client asks for that when it has a certificate of its own.
fn alternative_names(hosts: &[String]) -> Vec<String> {
    let for_mtls = hosts.iter().filter(|host| host.parse::<IpAddr>().is_err()).map(|host| format!("mtls.{host}"));
    hosts.iter().cloned().chain(for_mtls).collect()
}

fn subject(owner: &Address) -> Result<DistinguishedName, rcgen::Error> {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, DnValue::PrintableString(owner.as_str().try_into()?));
    name.push(DnType::CustomDnType(SCHEME_VERSION_OID.into()), DnValue::PrintableString("v0.0.1".try_into()?));
    Ok(name)
}
