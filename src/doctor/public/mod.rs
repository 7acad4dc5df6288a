//! Looks at a provider from outside, as Akash Console does. It needs the chain, and neither a cluster nor a daemon.
//!
//! | Console's part | Reads | To decide |
//! |---|---|---|
//! | provider-proxy | The certificate | Whether to pass a tenant's call on |
//! | The indexer | `/version` and `GetStatus` | Whether the provider is online, and whether its bids are shown |
//! | provider-inventory | `StreamStatus` and the record on chain | Whether to offer it for a deployment |
//! | The provider's page | `/status` | What to show |

mod client;
mod screening;

use client::{CallError, GRPC_PORT, PublicGateway, ServerNameUse};
use jiff::Timestamp;
use semver::Version;
use serde_json::Value;
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use super::{finding::Finding, own_certificate};
use crate::{
    base::{diagnostic::quote, json::text_at},
    chain::{Chain, wire::akash::provider::v1::Status},
    market::facts::ProviderProfile,
    net::address::is_private,
    sdl::Document,
};

const RECORD: &str = "provider's record";
const ADDRESS: &str = "address";
const VERSION: &str = "version";
const REST_STATUS: &str = "REST status";
const GRPC_STATUS: &str = "gRPC status";
const STATUS_STREAM: &str = "status stream";
const SCREENING: &str = "screening";
const REST_PORT: u16 = 8443;
const CHAIN_FIX: &str = "give --chain-rest the REST address of a node that this machine can reach";
/// The oldest provider whose status the indexer reads over gRPC. It cannot read today's REST status.
const MIN_PROVIDER_VERSION: Version = Version::new(0, 5, 0);
/// The oldest Cosmos SDK with which Console shows a provider's bids and capacity.
const MIN_COSMOS_SDK_VERSION: Version = Version::new(0, 45, 9);

/// Runs every check, and gives each finding to `report` as it is made. The groups of `sdl` are screened, if it is given.
pub(crate) async fn examine(chain: &Chain, sdl: Option<&Document>, mut report: impl FnMut(Finding)) {
    let profile = match chain.profile().await {
        Ok(profile) => profile,
        Err(error) => return report(Finding::failed(RECORD, error, CHAIN_FIX)),
    };
    let gateway = profile.host.as_deref().and_then(PublicGateway::at);
    report(check_record(&profile, gateway.as_ref()));
    let Some(gateway) = gateway else { return };
    report(check_address(&gateway).await);
    report(check_certificate("TLS with a token", &gateway, ServerNameUse::Sent, chain).await);
    report(check_certificate("TLS with a certificate", &gateway, ServerNameUse::Withheld, chain).await);
    report(or_unanswered(VERSION, gateway.port, gateway.get("/version").await.as_ref(), judge_version));
    report(or_unanswered(REST_STATUS, gateway.port, gateway.get("/status").await.as_ref(), |status| {
        judge_rest_status(status, chain)
    }));
    let status = gateway.grpc_status("/akash.provider.v1.ProviderRPC/GetStatus").await;
    report(or_unanswered(GRPC_STATUS, GRPC_PORT, status.as_ref(), |status| judge_grpc_status(GRPC_STATUS, status)));
    let streamed = gateway.grpc_status("/akash.provider.v1.ProviderRPC/StreamStatus").await;
    report(or_unanswered(STATUS_STREAM, GRPC_PORT, streamed.as_ref(), |status| {
        judge_grpc_status(STATUS_STREAM, status)
    }));

    let Some(sdl) = sdl else { return };
    let Ok(status) = &streamed else {
        return report(Finding::failed(
            SCREENING,
            "Console offers no provider whose stream it cannot read",
            "mend the stream",
        ));
    };
    for group in sdl.group_specs().iter().flat_map(|specs| &specs.0) {
        let name = quote(&group.name);
        let reasons = screening::screen(group, sdl.min_window(), status, &profile);
        if reasons.is_empty() {
            report(Finding::ok(SCREENING, format!("Console offers this provider for the group {name}")));
        }
        for reason in reasons {
            report(Finding::failed(SCREENING, format!("the group {name} is screened out: {reason}"), reason.fix()));
        }
    }
}

/// Judges the `answer` from `port`, or fails if there is none.
fn or_unanswered<T>(
    check: &'static str,
    port: u16,
    answer: Result<&T, &CallError>,
    judge: impl FnOnce(&T) -> Finding,
) -> Finding {
    answer.map_or_else(|error| unanswered(check, port, error), judge)
}

fn unanswered(check: &'static str, port: u16, error: &CallError) -> Finding {
    let fix = format!(
        "send port {port} of the public host to the Service leasehold-gateway; a proxy must send the PROXY header \
         exactly if gateway-trusted-proxies has its address"
    );
    Finding::failed(check, format!("on port {port}, {error}"), fix)
}

fn check_record(profile: &ProviderProfile, gateway: Option<&PublicGateway>) -> Finding {
    let fix = "give the record the host https://HOST:8443 with `leasehold provider publish`";
    let Some(url) = profile.host.as_deref().map(quote) else {
        return Finding::failed(
            RECORD,
            "the chain has none for this address",
            "check provider, or run `leasehold provider publish`",
        );
    };
    match gateway {
        None => Finding::failed(RECORD, format!("its host, {url}, is no https URL"), fix),
        Some(gateway) if gateway.port != REST_PORT => Finding::failed(
            RECORD,
            format!("its host is {url}, and Console's indexer finds the gRPC port only by replacing :{REST_PORT}"),
            fix,
        ),
        Some(_) => Finding::ok(RECORD, format!("it sends Console to {url}")),
    }
}

async fn check_address(gateway: &PublicGateway) -> Finding {
    let addresses = match gateway.addresses().await {
        Ok(found) => found.into_iter().map(|address| address.ip()).collect::<Vec<_>>(),
        Err(error) => return Finding::failed(ADDRESS, error, "give the host a DNS record"),
    };
    match addresses.iter().find(|address| is_private(**address)) {
        Some(private) => Finding::warning(
            ADDRESS,
            format!("from this machine the host is at {private}, and Console calls no private address"),
            "run this from outside your network, and give the host only public addresses there",
        ),
        None => Finding::ok(ADDRESS, addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    }
}

/// Judges the certificate that a client gets: one from a public authority passes, and any other must be on chain.
async fn check_certificate(
    check: &'static str,
    gateway: &PublicGateway,
    name_use: ServerNameUse,
    chain: &Chain,
) -> Finding {
    let certificates = match gateway.certificates(name_use).await {
        Ok(certificates) => certificates,
        Err(error) => return unanswered(check, gateway.port, &error),
    };
    let own = certificates.first().map(AsRef::as_ref).unwrap_or_default();
    if gateway.is_vouched_for_by(&certificates)
        && let Ok((_, certificate)) = X509Certificate::from_der(own)
    {
        let days = own_certificate::days_left(&certificate, Timestamp::now());
        return own_certificate::by_days_left(check, "the certificate is from a public authority", days, "renew it");
    }
    own_certificate::judge(check, own, chain).await.unwrap_or_else(|error| Finding::failed(check, error, CHAIN_FIX))
}

fn judge_version(document: &Value) -> Finding {
    let fix = "upgrade the daemon, and check that the port leads to it";
    let text = |key| text_at(document, &["akash", key]).unwrap_or_default();
    let parse = |text: &str| Version::parse(text.strip_prefix('v').unwrap_or(text)).ok();
    let version = text("version");
    let cosmos_sdk = text("cosmos_sdk_version");
    // A pre-release of the oldest version counts as that version.
    if parse(version).is_none_or(|found| Version::new(found.major, found.minor, found.patch) < MIN_PROVIDER_VERSION) {
        let message = format!(
            "Console lists a provider of version {} as offline; it needs {MIN_PROVIDER_VERSION}",
            quote(version)
        );
        Finding::failed(VERSION, message, fix)
    } else if parse(cosmos_sdk).is_none_or(|found| found < MIN_COSMOS_SDK_VERSION) {
        let message = format!("Console hides the bids of a provider whose cosmos_sdk_version is {}", quote(cosmos_sdk));
        Finding::failed(VERSION, message, fix)
    } else {
        Finding::ok(VERSION, quote(version))
    }
}

fn judge_rest_status(status: &Value, chain: &Chain) -> Finding {
    match text_at(status, &["address"]) {
        Some(address) if address == chain.provider.as_str() => Finding::ok(REST_STATUS, "it is this provider's"),
        other => Finding::failed(
            REST_STATUS,
            format!("it is that of {}, and not of {}", quote(other.unwrap_or_default()), chain.provider),
            "correct the record's host, or the daemon's setting `provider`",
        ),
    }
}

fn judge_grpc_status(check: &'static str, status: &Status) -> Finding {
    match screening::Offer::of(status) {
        Some(offer) if offer.has_nodes() => Finding::ok(check, offer),
        _ => Finding::failed(
            check,
            "it has no node, so Console offers the provider for nothing",
            "`leasehold capacity` says why no node is for sale",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::CheckOutcome;

    #[test]
    fn a_version_must_pass_both_of_consoles_gates() {
        let cases = [
            ("v0.1.0", "", "as offline"),
            ("leasehold", "v0.53.6", "as offline"),
            ("v0.14.0-leasehold.0.1.0", "", "hides the bids"),
            ("v0.14.0", "v0.45.8", "hides the bids"),
        ];
        let judge = |version, sdk| judge_version(&json!({"akash": {"version": version, "cosmos_sdk_version": sdk}}));
        for (version, cosmos_sdk, words) in cases {
            let finding = judge(version, cosmos_sdk);
            assert!(finding.verdict == CheckOutcome::Failed && finding.message.contains(words), "{finding:?}");
        }
        assert_eq!(judge("0.5.0-rc1", "v0.45.9").verdict, CheckOutcome::Ok);
    }
}
