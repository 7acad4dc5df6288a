//! A tenant's self-signed certificate. It imports nothing of the crate, so that the corpus's certificates can be run
//! against this very file.

use x509_parser::{certificate::X509Certificate, pem::parse_x509_pem, prelude::FromDer, time::ASN1Time};

/// What a certificate says of itself. It counts only once the chain has that very certificate.
#[derive(Debug, Clone)]
pub struct Presented {
    pub owner: String,
    /// In decimal.
    pub serial: String,
    der: Vec<u8>,
}

impl Presented {
    /// `None` unless it is self-issued, for client authentication, and valid at `now`, in Unix seconds.
    pub fn read(der: &[u8], now: i64) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let [owner, issuer] =
            [certificate.subject(), certificate.issuer()].map(|name| name.iter_common_name().next()?.as_str().ok());
        let is_for_clients =
            certificate.extended_key_usage().ok()?.is_none_or(|usage| usage.value.client_auth || usage.value.any);
        let is_current = certificate.validity().is_valid_at(ASN1Time::from_timestamp(now).ok()?);
        // The standard allows 20 bytes, and the serial goes into a query.
        let is_sound = owner == issuer && is_for_clients && is_current && certificate.raw_serial().len() <= 21;
        Some(Self {
            owner: owner.filter(|_| is_sound)?.into(),
            serial: certificate.serial.to_string(),
            der: der.into(),
        })
    }

    /// Whether it is the one in `pem`. The handshake has proven that the client holds its key.
    pub fn is(&self, pem: &[u8]) -> bool {
        parse_x509_pem(pem).is_ok_and(|(_, on_chain)| on_chain.contents == self.der)
    }
}
