//! Reads a tenant's self-signed certificate.
//!
//! This file imports nothing of the crate, so that the live tests can run the corpus's certificates against it.

use x509_parser::{certificate::X509Certificate, prelude::FromDer, time::ASN1Time, x509::X509Name};

/// The standard allows a serial of 20 bytes, and DER may put a zero before them. The serial goes into a query.
const MAX_SERIAL_BYTES: usize = 21;

/// What a client's certificate says of itself. It counts only once the chain has that very certificate.
#[derive(Debug, Clone)]
pub struct Presented {
    pub owner: String,
    /// The serial number, in decimal.
    pub serial: String,
}

impl Presented {
    /// Reads a certificate that is self-issued, for client authentication, and valid at `now`, in Unix seconds.
    pub fn read(der: &[u8], now: i64) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let owner = common_name(certificate.subject())?;
        let is_self_issued = common_name(certificate.issuer()) == Some(owner);
        let is_for_clients =
            certificate.extended_key_usage().ok()?.is_none_or(|usage| usage.value.client_auth || usage.value.any);
        let is_current = certificate.validity().is_valid_at(ASN1Time::from_timestamp(now).ok()?);
        if !is_self_issued || !is_for_clients || !is_current || certificate.raw_serial().len() > MAX_SERIAL_BYTES {
            return None;
        }
        Some(Self { owner: owner.into(), serial: certificate.serial.to_string() })
    }
}

fn common_name<'a>(name: &'a X509Name<'_>) -> Option<&'a str> {
    name.iter_common_name().next()?.as_str().ok()
}
