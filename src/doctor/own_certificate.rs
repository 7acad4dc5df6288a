//! Judges the provider's self-signed certificate as Console's provider-proxy does, which answers 495 to any other.

use std::fs;

use jiff::Timestamp;
use x509_parser::{certificate::X509Certificate, pem::parse_x509_pem, prelude::FromDer};

use super::{context::Doctor, finding::Finding};
use crate::{
    base::document::text,
    chain::{Chain, ChainError},
    cluster::client::KubeError,
    daemon::{
        certificate_secrets::{self, CERTIFICATE_KEY},
        known_certificates::Fingerprint,
    },
    lease::Address,
};

pub(super) const CERTIFICATE: &str = "provider's certificate";
pub(super) const FIX: &str =
    "turn publish-certificate on, or set gateway-chain-cert and run `leasehold cert publish --renew`";
/// A certificate that ends in fewer days than this gets a warning.
const WARNING_DAYS: i64 = 30;
const SECONDS_PER_DAY: i64 = 24 * 3600;

/// Why Console refuses a certificate that no public authority has issued. Each text ends with Console's own word.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum CertificateFault {
    #[error("it cannot be read")]
    Unreadable,
    #[error("it is not valid yet (validInFuture)")]
    NotYetValid,
    #[error("it has expired (expired)")]
    Expired,
    #[error("it is neither self-signed nor from a public authority for this host (notSelfSigned)")]
    NotSelfSigned,
    #[error("its common name is no account's address (CommonNameIsNotBech32)")]
    NoAddress,
    #[error("the provider has no valid certificate on chain with its serial, {0} (unknownCertificate)")]
    NotOnChain(String),
    #[error("the chain has another certificate with its serial, {0} (fingerprintMismatch)")]
    OtherOnChain(String),
}

/// Why the file of `gateway-chain-cert` was not read.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error("the Secret {0} does not have it")]
    NotInSecret(String),
}

/// Checks that the certificate which the daemon serves is the one on chain.
pub(super) async fn check(doctor: &Doctor<'_>, chain: &Chain) -> Result<Finding, ChainError> {
    let gateway = &doctor.settings.gateway;
    if doctor.settings.provider.publishes_certificate {
        let secret = certificate_secrets::chain(doctor.client.clone(), &doctor.settings.manifest_namespace);
        match secret.read().await.map(|mut entries| entries.remove(CERTIFICATE_KEY)) {
            Ok(Some(pem)) => return judge_pem(&pem, chain).await,
            // Until the daemon has published one, it serves the file's.
            Ok(None) if !gateway.chain_cert.is_empty() => {}
            Ok(None) => {
                let fix = "start the daemon with `bidding on`; its log says why it cannot";
                return Ok(Finding::warning(CERTIFICATE, "the daemon has published none yet", fix));
            }
            Err(error) => return Ok(unreadable("the daemon's Secret", &error.into())),
        }
    }
    if gateway.chain_cert.is_empty() {
        return Ok(if gateway.tls_cert.is_empty() && !gateway.acme.is_on {
            Finding::failed(CERTIFICATE, "the gateway is given none, and makes one that no client accepts", FIX)
        } else {
            Finding::warning(
                CERTIFICATE,
                "the gateway has only a public one, which the Go client refuses with mTLS",
                FIX,
            )
        });
    }
    match read_file(doctor, &gateway.chain_cert).await {
        Ok(bytes) => judge_pem(&text::decode(&bytes).unwrap_or_default(), chain).await,
        Err(error) => Ok(unreadable(&gateway.chain_cert, &error)),
    }
}

fn unreadable(place: &str, error: &ReadError) -> Finding {
    let message = format!("{place} cannot be read from here: {error}");
    Finding::warning(CERTIFICATE, message, "`leasehold doctor --public` checks the one that is served")
}

async fn judge_pem(pem: &str, chain: &Chain) -> Result<Finding, ChainError> {
    let der = parse_x509_pem(pem.as_bytes()).map(|(_, pem)| pem.contents).unwrap_or_default();
    judge(CERTIFICATE, &der, chain).await
}

/// Reads a file of the daemon's: from the Secret that its pods mount there, or else from this machine.
async fn read_file(doctor: &Doctor<'_>, path: &str) -> Result<Vec<u8>, ReadError> {
    let Some((installation, (name, key))) = doctor.installation.and_then(|found| Some((found, found.secret_at(path)?)))
    else {
        return Ok(fs::read(path)?);
    };
    installation.read_secret(doctor.client, name, key).await?.ok_or_else(|| ReadError::NotInSecret(name.into()))
}

/// The finding of `check` about a self-signed certificate in DER.
pub(super) async fn judge(check: &'static str, der: &[u8], chain: &Chain) -> Result<Finding, ChainError> {
    let refused = |fault| Finding::failed(check, format!("Console refuses the certificate in use: {fault}"), FIX);
    let (serial, days_left) = match read_self_signed(der, Timestamp::now()) {
        Ok(read) => read,
        Err(fault) => return Ok(refused(fault)),
    };
    let on_chain = chain.certificates(&chain.provider, Some(&serial)).await?;
    Ok(if on_chain.is_empty() {
        refused(CertificateFault::NotOnChain(serial))
    } else if Fingerprint::of_each_pem(&on_chain).contains(&Fingerprint::of_der(der)) {
        by_days_left(check, "the certificate in use is the one on chain", days_left, FIX)
    } else {
        refused(CertificateFault::OtherOnChain(serial))
    })
}

/// The finding about a certificate that is accepted for the reason in `message`, and has so many days left.
pub(super) fn by_days_left(check: &'static str, message: &str, days: i64, fix: &str) -> Finding {
    if days < WARNING_DAYS {
        Finding::warning(check, format!("{message}, and ends in {days} days"), fix)
    } else {
        Finding::ok(check, format!("{message}, and is valid for {days} more days"))
    }
}

/// The whole days from `now` to the end of a certificate.
pub(super) fn days_left(certificate: &X509Certificate<'_>, now: Timestamp) -> i64 {
    (certificate.validity().not_after.timestamp() - now.as_second()).div_euclid(SECONDS_PER_DAY)
}

/// Checks all of a certificate that needs no chain. Gives its serial in decimal, and its days left.
fn read_self_signed(der: &[u8], now: Timestamp) -> Result<(String, i64), CertificateFault> {
    let (_, certificate) = X509Certificate::from_der(der).map_err(|_| CertificateFault::Unreadable)?;
    let days_left = days_left(&certificate, now);
    let common_name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    if certificate.validity().not_before.timestamp() > now.as_second() {
        Err(CertificateFault::NotYetValid)
    } else if days_left < 0 {
        Err(CertificateFault::Expired)
    } else if certificate.issuer().to_string() != certificate.subject().to_string() {
        Err(CertificateFault::NotSelfSigned)
    } else if common_name.is_none_or(|name| name.parse::<Address>().is_err()) {
        Err(CertificateFault::NoAddress)
    } else {
        Ok((certificate.serial.to_string(), days_left))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{lease::LeaseId, provider::own_certificate::OwnCertificate};

    #[test]
    fn a_certificate_is_judged_by_its_dates_and_its_name() {
        let made_at: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let days = |count: u64| Duration::from_hours(24 * count);
        let own = OwnCertificate::new(LeaseId::example().provider(), &[], made_at, days(90)).unwrap();
        let der = parse_x509_pem(own.certificate.as_bytes()).unwrap().1.contents;
        assert_eq!(read_self_signed(&der, made_at + days(80)), Ok((own.serial.to_string(), 10)));
        assert_eq!(read_self_signed(&der, made_at - days(1)), Err(CertificateFault::NotYetValid));
        assert_eq!(read_self_signed(&der, made_at + days(90) + Duration::from_secs(1)), Err(CertificateFault::Expired));
        assert_eq!(read_self_signed(&der[1..], made_at), Err(CertificateFault::Unreadable));
        let for_a_host = rcgen::generate_simple_self_signed(["provider.test".into()]).unwrap();
        assert_eq!(read_self_signed(for_a_host.cert.der(), made_at), Err(CertificateFault::NoAddress));
    }
}
