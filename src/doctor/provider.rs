//! Checks the provider's own standing on chain: its record and attributes, its certificate and its funds.

use jiff::Timestamp;

use super::{
    attributes,
    context::Doctor,
    finding::Finding,
    own_certificate::{self, CERTIFICATE},
    survey::Survey,
};
use crate::{
    base::diagnostic::quote,
    chain::{Chain, ChainError, standing::VersionMismatch},
    manifest::money::Decimal,
    market::{budget::Budget, rules::Rules},
    provider::record::has_host,
    record::market::MarketSpec,
    settings::{Settings, value::Bidding},
};

const RECORD: &str = "provider's record";
const BALANCE: &str = "balance";
const VERSIONS: &str = "chain's API";

/// Runs the checks. There are no findings if there is no chain or it cannot be read, which its own check says.
pub(super) async fn check(doctor: &Doctor<'_>, survey: &Survey) -> Vec<Finding> {
    let settings = doctor.settings;
    let Ok(Some(chain)) = Chain::new(&settings.chain) else { return Vec::new() };
    if chain.block().await.is_err() {
        return Vec::new();
    }
    let (record, certificate, balance) = tokio::join!(
        check_record(&chain, settings),
        own_certificate::check(doctor, &chain),
        check_balance(&chain, settings)
    );
    let mut findings = vec![or_unread(RECORD, record)];
    // A record that is missing or cannot be read has just been reported.
    let profile = chain.profile().await.ok().filter(|profile| profile.host.is_some());
    findings.extend(profile.map(|profile| attributes::compare(&profile.attributes, survey)));
    findings.push(or_unread(VERSIONS, check_versions(&chain).await));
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
            "correct the setting, or the record with `leasehold provider publish`",
        ));
    }
    let attributes = profile.attributes.len();
    let auditors = profile.audited.len();
    Ok(Finding::ok(RECORD, format!("{}, with {attributes} attributes and {auditors} auditors", quote(&url))))
}

/// Checks that the node serves each module in the version that is used.
async fn check_versions(chain: &Chain) -> Result<Finding, ChainError> {
    let mismatches = chain.version_mismatches().await?;
    if mismatches.is_empty() {
        return Ok(Finding::ok(VERSIONS, "the node names no version other than those that are used"));
    }
    let described = mismatches.iter().map(|VersionMismatch { module, used, served }| {
        let served = if served.is_empty() { "none".into() } else { quote(&served.join(", ")) };
        format!("of {module}, {used} is used and the node serves {served}")
    });
    Ok(Finding::failed(
        VERSIONS,
        described.collect::<Vec<_>>().join("; "),
        "set chain-market-version and chain-deployment-version, or upgrade Leasehold",
    ))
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
        return Ok(Finding::failed(
            BALANCE,
            error,
            format!("send them to {}, or turn ACT into AKT with `leasehold market burn`", chain.provider),
        ));
    }
    let denom = market.fees.denom();
    Ok(Finding::ok(BALANCE, format!("{}{denom}", balances.amount_of(denom))))
}
