//! `leasehold provider show`: how the provider stands on chain. It needs neither the key nor a daemon.

use std::cmp::Reverse;

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    chain::{Chain, ChainError},
    cli::common::{
        error::CliError,
        output::{self, Format},
        setting_args::{SettingArgs, WalletSettings},
        spending::{chain_of, show_coin},
        table::table,
    },
    manifest::money::Coin,
    provider::{
        certificate::{Certificate, ChainCertificate},
        record::ProviderRecord,
    },
};

// The arguments of `provider show`.
#[derive(Args)]
pub(in crate::cli) struct ShowArgs {
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<WalletSettings>,
}

/// All that the command prints.
#[derive(Serialize)]
struct Standing {
    provider: String,
    balance: Vec<Coin>,
    record: Option<ProviderRecord>,
    auditors: Vec<String>,
    /// The newest hundred, with the one that ends last first.
    certificates: Vec<CertificateRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CertificateRow {
    serial: String,
    /// `valid`, `expired` or `revoked`.
    state: &'static str,
    not_after: Option<Timestamp>,
}

impl ShowArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let chain = chain_of(&self.settings.resolve()?)?;
        output::print(self.output, &read(&chain).await.map_err(CliError::command)?, view)
    }
}

async fn read(chain: &Chain) -> Result<Standing, ChainError> {
    let (balances, record, audits, certificates) =
        tokio::try_join!(chain.balances(), chain.record(), chain.audits(), chain.own_certificates(None))?;
    let mut certificates: Vec<CertificateRow> = certificates.into_iter().map(certificate_row).collect();
    certificates.sort_by_key(|row| Reverse(row.not_after));
    Ok(Standing {
        provider: chain.provider.to_string(),
        balance: balances.each().collect(),
        record,
        auditors: audits.into_keys().collect(),
        certificates,
    })
}

fn certificate_row(ChainCertificate { serial, is_revoked, pem }: ChainCertificate) -> CertificateRow {
    let not_after = Certificate::read(&pem).map(|certificate| certificate.not_after);
    let has_expired = not_after.is_some_and(|end| end <= Timestamp::now());
    let state = match (is_revoked, has_expired) {
        (true, _) => "revoked",
        (false, true) => "expired",
        (false, false) => "valid",
    };
    CertificateRow { serial, state, not_after }
}

fn view(standing: &Standing) -> String {
    let or_none = |text: &str| if text.is_empty() { "none".into() } else { text.escape_debug().to_string() };
    let balance: Vec<String> = standing.balance.iter().map(show_coin).collect();
    let mut facts = vec![("Provider", standing.provider.clone()), ("Balance", or_none(&balance.join(", ")))];
    let mut tables = Vec::new();
    if let Some(ProviderRecord { host_uri, attributes, email, website }) = &standing.record {
        facts.extend([("Host", or_none(host_uri)), ("Email", or_none(email)), ("Website", or_none(website))]);
        let rows = attributes.iter().map(|attribute| [or_none(&attribute.key), or_none(&attribute.value)]);
        tables.extend((!attributes.is_empty()).then(|| table(["ATTRIBUTE", "VALUE"], rows)));
    } else {
        facts.push(("Record", "none; `leasehold provider publish` creates it".into()));
    }
    facts.push(("Auditors", or_none(&standing.auditors.join(", "))));
    if standing.certificates.is_empty() {
        facts.push(("Certificates", "none; `leasehold cert publish` makes one".into()));
    } else {
        let end = |row: &CertificateRow| row.not_after.map(|end| end.to_string()).unwrap_or_default();
        let rows = standing.certificates.iter().map(|row| [or_none(&row.serial), row.state.into(), end(row)]);
        tables.push(table(["CERTIFICATE", "STATE", "ENDS"], rows));
    }
    tables.insert(0, output::facts(facts));
    tables.join("\n\n")
}
