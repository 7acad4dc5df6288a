//! The provider's own standing on chain: its record, its certificate and its funds.

use jiff::Timestamp;
use x509_parser::pem::parse_x509_pem;

use super::Finding;
use crate::{
    base::diagnostic::quote,
    chain::{Chain, ChainError},
    manifest::money::Decimal,
    market::{budget::Budget, rules::Rules},
    record::market::MarketSpec,
    settings::{Settings, value::Bidding},
};

const RECORD: &str = "provider's record";
const CERTIFICATE: &str = "provider's certificate";
const BALANCE: &str = "balance";
const WARNING_DAYS: i64 = 30;

/// Nothing if there is no chain, or it cannot be read, which its own check says.
pub(super) async fn check(settings: &Settings) -> Vec<Finding> {
    let Ok(Some(chain)) = Chain::new(&settings.chain) else { return Vec::new() };
    if chain.block().await.is_err() {
        return Vec::new();
    }
    let (record, certificate, balance) =
        tokio::join!(record(&chain, settings), certificate(&chain, settings), balance(&chain, settings));
    let unread = |check, error: ChainError| {
        Finding::failed(check, error.to_string(), "give chain-rest a node that serves all of the REST API")
    };
    [(RECORD, record), (CERTIFICATE, certificate), (BALANCE, balance)]
        .map(|(check, found)| found.unwrap_or_else(|error| unread(check, error)))
        .into()
}

async fn record(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let (profile, own) = (chain.profile().await?, &settings.pods.public_hostname);
    if let Err(fault) =
        (Rules { provider: &chain.provider, profile: &profile, required: &[], settings: &settings.market }).standing()
    {
        return Ok(Finding::failed(RECORD, fault, "do that, and run doctor again; until then the daemon makes no bid"));
    }
    let url = profile.host.unwrap_or_default();
    Ok(
        if own.is_empty()
            || url.parse::<http::Uri>().is_ok_and(|url| url.host().is_some_and(|host| host.eq_ignore_ascii_case(own)))
        {
            Finding::ok(
                RECORD,
                format!(
                    "{}, with {} attributes and {} auditors",
                    quote(&url),
                    profile.attributes.len(),
                    profile.audited.len()
                ),
            )
        } else {
            let message = format!("it sends tenants to {}, and cluster-public-hostname is {own}", quote(&url));
            Finding::warning(RECORD, message, "correct the setting, or the record with `akash tx provider update`")
        },
    )
}

async fn certificate(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let end = |pem: &Vec<u8>| Some(parse_x509_pem(pem).ok()?.1.parse_x509().ok()?.validity().not_after.timestamp());
    let last = chain.certificates(&chain.provider, None).await?.iter().filter_map(end).max();
    let fix = "make and publish one with `leasehold cert`";
    Ok(match last.map(|end| (end - Timestamp::now().as_second()).div_euclid(24 * 3600)).filter(|days| *days >= 0) {
        None if settings.gateway.tls_cert.is_empty() => {
            Finding::failed(CERTIFICATE, "the provider has no valid certificate on chain", fix)
        }
        None => Finding::warning(CERTIFICATE, "none is valid on chain, so only clients with tokens can call", fix),
        Some(days) if days < WARNING_DAYS => {
            Finding::warning(CERTIFICATE, format!("the last one on chain ends in {days} days"), fix)
        }
        Some(days) => Finding::ok(CERTIFICATE, format!("one on chain is valid for {days} more days")),
    })
}

async fn balance(chain: &Chain, settings: &Settings) -> Result<Finding, ChainError> {
    let (balances, settings) = (chain.balances().await?, &settings.market);
    let budget = Budget { book: &MarketSpec::default(), balances: &balances, settings, now: Timestamp::now() };
    Ok(match budget.check(1, false, Decimal::ZERO) {
        Err(fault) if settings.bidding != Bidding::Off => {
            Finding::failed(BALANCE, fault, format!("send them to {}", chain.provider))
        }
        _ => Finding::ok(BALANCE, format!("{}{}", balances.of(settings.fees.denom()), settings.fees.denom())),
    })
}
