//! A self-signed certificate in the form that the chain takes, and the transaction that publishes it.

use std::time::Duration;

use data_encoding::BASE64;
use jiff::Timestamp;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::lease::Address;

/// The name attribute that holds the version of Akash's scheme.
const SCHEME: [u64; 5] = [2, 23, 133, 2, 6];
/// For clocks that are behind ours.
const BACKDATED: Duration = Duration::from_mins(5);

/// All three are in PEM.
pub(crate) struct OwnCertificate {
    pub certificate: String,
    pub key: String,
    public_key: String,
    pub serial: u64,
}

impl OwnCertificate {
    pub fn new(owner: &Address, hosts: &[String], now: Timestamp, lifetime: Duration) -> Result<Self, rcgen::Error> {
        // The Go client asks for this second name when it has a certificate of its own.
        let by_name =
            hosts.iter().filter(|host| host.parse::<std::net::IpAddr>().is_err()).map(|host| format!("mtls.{host}"));
        let mut params = CertificateParams::new(hosts.iter().cloned().chain(by_name).collect::<Vec<_>>())?;
        let (serial, since_epoch) =
            (u64::try_from(now.as_nanosecond()).unwrap_or(1), Duration::from_secs(now.as_second().unsigned_abs()));
        let start = rcgen::date_time_ymd(1970, 1, 1) + since_epoch;
        (params.serial_number, params.not_before, params.not_after) =
            (Some(serial.into()), start - BACKDATED, start + lifetime);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, DnValue::PrintableString(owner.as_str().try_into()?));
        params
            .distinguished_name
            .push(DnType::CustomDnType(SCHEME.into()), DnValue::PrintableString("v0.0.1".try_into()?));
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::KeyEncipherment,
            KeyUsagePurpose::DataEncipherment,
        ];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        // The curve of Akash's own certificates.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let public_key = key.public_key_pem().replace("PUBLIC KEY-----", "EC PUBLIC KEY-----");
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), public_key, serial })
    }

    /// Unsigned, as a wallet's `tx sign` takes it.
    pub fn transaction(&self, owner: &Address, fee_uakt: u64) -> Value {
        let [cert, pubkey] = [&self.certificate, &self.public_key].map(|pem| BASE64.encode(pem.as_bytes()));
        let message = json!({"@type": "/akash.cert.v1.MsgCreateCertificate", "owner": owner.as_str(), "cert": cert, "pubkey": pubkey});
        let fee = json!({"amount": [{"denom": "uakt", "amount": fee_uakt.to_string()}], "gas_limit": "200000", "payer": "", "granter": ""});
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
