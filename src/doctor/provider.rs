//! Checks the provider's own standing on chain: its record and attributes, its certificate and its funds.

use http::Uri;
use jiff::Timestamp;
use x509_parser::pem::parse_x509_pem;

use super::{attributes, finding::Finding};
use crate::{
    base::diagnostic::quote,
    chain::{Chain, ChainError},
    manifest::money::Decimal,
    market::{budget::Budget, rules::Rules},
    observed::node::Node,
    record::market::MarketSpec,
    settings::{Settings, value::Bidding},
};

const RECORD: &str = "provider's record";
const CERTIFICATE: &str = "provider's certificate";
const BALANCE: &str = "balance";
/// A certificate that ends in fewer days than this gets a warning.
const WARNING_DAYS: i64 = 30;
const SECONDS_PER_DAY: i64 = 24 * 3600;

/// Runs the checks. There are no findings if there is no chain or it cannot be read, which its own check says.
pub(super) async fn check(settings: &Settings, nodes: &[Node]) -> Vec<Finding> {
    let Ok(Some(chain)) = Chain::new(&settings.chain) else { return Vec::new() };
    if chain.block().await.is_err() {
        return Vec::new();
    }
    let (record, certificate, balance) = tokio::join!(
        check_record(&chain, settings),
        check_certificate(&chain, settings),
        check_balance(&chain, settings)
    );
    let mut findings = vec![or_unread(RECORD, record)];
    // A record that is missing or cannot be read has just been reported.
    let profile = chain.profile().await.ok().filter(|profile| profile.host.is_some());
    findings.extend(profile.map(|profile| attributes::compare(&profile.attributes, nodes)));
    findings.extend([or_unread(CERTIFICATE, certificate), or_unread(BALANCE, balance)]);
    findings
}

/// A check's finding, or a failure if the chain did not answer it.
fn or_unread(check: &'static str, result: Result<Finding, ChainError>) -> Finding {
    result
        .unwrap_or_else(|error| Finding::failed(check, error, "give chain-rest a node that serves all of the REST API"))
}

/// Checks that the provider's record lets it bid, and sends tenants to this cluster.
async fn check_record(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let profile = chain.profile().await?;
    let rules = Rules { provider: &chain.provider, profile: &profile, required: &[], settings: &settings.market };
    if let Err(error) = rules.check_standing() {
        return Ok(Finding::failed(RECORD, error, "do that, and run doctor again; until then the daemon makes no bid"));
    }
    let url = profile.host.unwrap_or_default();
    let hostname = &settings.pods.public_hostname;
    if !hostname.is_empty() && !has_host(&url, hostname) {
        return Ok(Finding::warning(
            RECORD,
            format!("it sends tenants to {}, and cluster-public-hostname is {hostname}", quote(&url)),
            "correct the setting, or the record with `akash tx provider update`",
        ));
    }
    let attributes = profile.attributes.len();
    let auditors = profile.audited.len();
    Ok(Finding::ok(RECORD, format!("{}, with {attributes} attributes and {auditors} auditors", quote(&url))))
}

fn has_host(url: &str, hostname: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(|host| host.eq_ignore_ascii_case(hostname)))
}

/// Checks that the provider has a certificate on chain that will be valid for some time yet.
async fn check_certificate(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let certificates = chain.certificates(&chain.provider, None).await?;
    let last_end = certificates.iter().filter_map(|pem| end_of_validity(pem)).max();
    let days_left = last_end.map(|end| (end - Timestamp::now().as_second()).div_euclid(SECONDS_PER_DAY));
    let fix = "make and publish one with `leasehold cert`";
    Ok(match days_left {
        Some(days @ WARNING_DAYS..) => Finding::ok(CERTIFICATE, format!("one on chain is valid for {days} more days")),
        Some(days @ 0..WARNING_DAYS) => {
            Finding::warning(CERTIFICATE, format!("the last one on chain ends in {days} days"), fix)
        }
        _ if settings.gateway.tls_cert.is_empty() => {
            Finding::failed(CERTIFICATE, "the provider has no valid certificate on chain", fix)
        }
        _ => Finding::warning(CERTIFICATE, "none is valid on chain, so only clients with tokens can call", fix),
    })
}

/// The time at which a certificate in PEM expires, in Unix seconds.
fn end_of_validity(pem: &[u8]) -> Option<i64> {
    let (_, pem) = parse_x509_pem(pem).ok()?;
    let certificate = pem.parse_x509().ok()?;
    Some(certificate.validity().not_after.timestamp())
}

/// Checks that the provider can pay for one bid, if it is to bid at all.
async fn check_balance(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let balances = chain.balances().await?;
    let market = &settings.market;
    let budget =
        Budget { record: &MarketSpec::default(), balances: &balances, settings: market, now: Timestamp::now() };
    if market.bidding != Bidding::Off
        && let Err(error) = budget.check(1, false, Decimal::ZERO)
    {
        return Ok(Finding::failed(BALANCE, error, format!("send them to {}", chain.provider)));
    }
    let denom = market.fees.denom();
    Ok(Finding::ok(BALANCE, format!("{}{denom}", balances.amount_of(denom))))
}
