//! The rules that span several settings. They are checked once every value is valid by itself.

use std::net::IpAddr;

use super::{
    market::MarketSettings,
    model::{DaemonSettings, Settings},
    value::{Bidding, Listen, PriceStrategy},
};

/// Settings that are each valid, but do not work together.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Conflict {
    #[error("analysis-queries need a server: set analysis-prometheus-url")]
    QueriesWithoutPrometheus,
    #[error("chain-rest needs an account to follow: set provider")]
    ChainWithoutProvider,
    /// Only one of a certificate and its key is set. Their names start with `prefix`.
    #[error("{prefix}-cert and {prefix}-key go together: set both")]
    HalfKeyPair { prefix: &'static str },
    #[error("deployment-ingress-static-hosts needs a domain: set deployment-ingress-domain")]
    StaticHostsWithoutDomain,
    #[error("dns-entries needs a zone to publish in: set deployment-ingress-domain")]
    EntriesWithoutDomain,
    #[error("dns-entries and dns-resolver need the router's public name or addresses: set dns-target")]
    DnsWithoutTarget,
    #[error("hostname-proof needs a server to ask: set dns-resolver")]
    ProofWithoutResolver,
    #[error("listen on TCP needs TLS: set api-tls-cert and api-tls-key")]
    TcpWithoutTls,
    #[error("listen on TCP needs a way to know its clients: set api-client-ca or api-token-file")]
    TcpWithoutAuthentication,
    #[error("bidding needs the chain: set provider and chain-rest")]
    BiddingWithoutChain,
    #[error("bidding needs the provider's key: set wallet-key-file, or try `--bidding dry-run`")]
    BiddingWithoutKey,
    #[error("every price is 0: set bid-price-cpu-scale and the other scales")]
    AllPricesZero,
    #[error("the shellScript strategy needs a script: set bid-price-script-path")]
    MissingPriceScript,
    #[error("bid-max-deposits is below one bid-deposit: raise it")]
    MaxDepositsTooLow,
    #[error("publish-record, publish-certificate and burn-max-per-day send transactions: set `bidding on`")]
    UpkeepWithoutBidding,
    #[error("publish-certificate needs the name that tenants dial: set cluster-public-hostname")]
    CertificateWithoutHostname,
    #[error("cert-issuer-enabled needs a name to certify: set cluster-public-hostname, and not to an address")]
    AcmeWithoutHostname,
}

/// Returns every rule that `settings` break.
pub(super) fn find(settings: &Settings) -> Vec<Conflict> {
    let mut found = Vec::new();
    if !settings.policies.queries.0.is_empty() && settings.policies.prometheus.is_empty() {
        found.push(Conflict::QueriesWithoutPrometheus);
    }
    if !settings.chain.rest.is_empty() && settings.chain.provider.is_none() {
        found.push(Conflict::ChainWithoutProvider);
    }
    check_key_pairs(settings, &mut found);
    if settings.routing.static_hosts && settings.routing.domain.is_empty() {
        found.push(Conflict::StaticHostsWithoutDomain);
    }
    check_dns(settings, &mut found);
    check_operator_api(&settings.daemon, &mut found);
    if settings.market.bidding != Bidding::Off {
        if !settings.chain.is_on() {
            found.push(Conflict::BiddingWithoutChain);
        }
        check_bidding(&settings.market, &mut found);
    }
    check_upkeep(settings, &mut found);
    found
}

/// Checks what the daemon needs to keep the provider's record, certificates and funds up.
fn check_upkeep(settings: &Settings, found: &mut Vec<Conflict>) {
    let hostname = &settings.pods.public_hostname;
    // A dry run sends nothing, and the same settings should do for one.
    if settings.provider.has_upkeep() && settings.market.bidding == Bidding::Off {
        found.push(Conflict::UpkeepWithoutBidding);
    }
    if settings.provider.publishes_certificate && hostname.is_empty() {
        found.push(Conflict::CertificateWithoutHostname);
    }
    if settings.gateway.acme.is_on && (hostname.is_empty() || hostname.parse::<IpAddr>().is_ok()) {
        found.push(Conflict::AcmeWithoutHostname);
    }
}

fn check_dns(settings: &Settings, found: &mut Vec<Conflict>) {
    let dns = &settings.dns;
    if dns.publishes_entries && settings.routing.domain.is_empty() {
        found.push(Conflict::EntriesWithoutDomain);
    }
    if (dns.publishes_entries || dns.resolver.is_some()) && dns.target.is_none() {
        found.push(Conflict::DnsWithoutTarget);
    }
    if dns.accepts_proof && dns.resolver.is_none() {
        found.push(Conflict::ProofWithoutResolver);
    }
}

fn check_key_pairs(settings: &Settings, found: &mut Vec<Conflict>) {
    let Settings { gateway, metadata, .. } = settings;
    let pairs = [
        ("gateway-tls", &gateway.tls_cert, &gateway.tls_key),
        ("gateway-chain", &gateway.chain_cert, &gateway.chain_key),
        ("metadata-tls", &metadata.tls_cert, &metadata.tls_key),
    ];
    for (prefix, cert, key) in pairs {
        if cert.is_empty() != key.is_empty() {
            found.push(Conflict::HalfKeyPair { prefix });
        }
    }
}

/// Checks that the operator API is protected if it listens on TCP.
fn check_operator_api(daemon: &DaemonSettings, found: &mut Vec<Conflict>) {
    if !daemon.listen.iter().any(|listen| matches!(listen, Listen::Tcp(_))) {
        return;
    }
    if daemon.tls_cert.is_empty() || daemon.tls_key.is_empty() {
        found.push(Conflict::TcpWithoutTls);
    }
    if daemon.client_ca.is_empty() && daemon.token_file.is_empty() && daemon.read_only_token_file.is_empty() {
        found.push(Conflict::TcpWithoutAuthentication);
    }
}

/// Checks what bidding needs of the market's settings. A dry run needs all of it but the key.
fn check_bidding(market: &MarketSettings, found: &mut Vec<Conflict>) {
    let prices = &market.prices;
    if market.bidding == Bidding::On && market.key_file.is_empty() {
        found.push(Conflict::BiddingWithoutKey);
    }
    if prices.strategy == PriceStrategy::Scale && prices.are_all_zero() {
        found.push(Conflict::AllPricesZero);
    }
    if prices.strategy == PriceStrategy::Script && prices.script.is_empty() {
        found.push(Conflict::MissingPriceScript);
    }
    if market.max_deposits < market.deposit.amount {
        found.push(Conflict::MaxDepositsTooLow);
    }
}
