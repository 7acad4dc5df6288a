//! `leasehold cert` alone: makes a certificate, and the unsigned transaction that publishes it.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    cli::common::{
        error::CliError,
        output::{self, Format, shell_quoted},
        private_files::{self, PrivateFileError},
    },
    lease::Address,
    provider::{certificate::LIFETIME_DAYS, own_certificate::OwnCertificate},
    settings::value,
};

/// Why no certificate was made.
#[derive(Debug, thiserror::Error)]
pub(super) enum MakeError {
    #[error("cannot make the certificate: {0}")]
    Generate(#[source] rcgen::Error),
    #[error("give --provider")]
    NoProvider,
}

/// Makes a key, and a certificate for `hosts` that is valid from now for so many days.
pub(super) fn generate(provider: &Address, hosts: &[String], days: u64) -> Result<OwnCertificate, CliError> {
    let made = OwnCertificate::new(provider, hosts, Timestamp::now(), Duration::from_hours(24 * days));
    made.map_err(|error| CliError::command(MakeError::Generate(error)))
}

// The arguments of `cert` with no subcommand.
#[derive(Args)]
pub(super) struct MakeArgs {
    /// The provider's account address
    #[arg(long, env = "AKASH_PROVIDER", value_name = "ADDRESS", required = true)]
    provider: Option<Address>,
    /// The gateway's public name or address; repeat it for several
    #[arg(long, alias = "cluster-public-hostname", env = "AKASH_CLUSTER_PUBLIC_HOSTNAME", value_name = "HOST", required = true, value_parser = value::host_or_address)]
    host: Vec<String>,
    /// Where to write tls.crt, tls.key and unsigned-transaction.json; no file is replaced
    #[arg(long, value_name = "DIRECTORY", default_value = "chain-certificate")]
    directory: PathBuf,
    /// How many days it is valid
    #[arg(long, default_value_t = LIFETIME_DAYS, value_parser = clap::value_parser!(u64).range(1..=36500))]
    days: u64,
    /// The transaction's fee, in uakt
    #[arg(long, value_name = "UAKT", default_value_t = 5000)]
    fee: u64,
    /// The chain that the printed commands name
    #[arg(long, env = "AKASH_CHAIN_ID", value_name = "ID", default_value = "akashnet-2")]
    chain_id: String,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// The paths of the three files that `cert` writes.
struct CertOutputPaths {
    certificate: PathBuf,
    key: PathBuf,
    transaction: PathBuf,
}

impl MakeArgs {
    pub fn run(self) -> Result<(), CliError> {
        let provider = self.provider.as_ref().ok_or_else(|| CliError::command(MakeError::NoProvider))?;
        let made = generate(provider, &self.host, self.days)?;
        let files = self.write(&made, provider).map_err(CliError::command)?;
        let described = json!({
            "certificate": files.certificate.display().to_string(),
            "key": files.key.display().to_string(),
            "transaction": files.transaction.display().to_string(),
            "serial": made.serial.to_string(),
        });
        output::print(self.output, &described, |_| self.next_steps(&files, provider))
    }

    /// Writes the certificate, its key and its transaction. If one of the files exists, it writes none.
    fn write(&self, made: &OwnCertificate, provider: &Address) -> Result<CertOutputPaths, PrivateFileError> {
        let files = CertOutputPaths {
            certificate: self.directory.join("tls.crt"),
            key: self.directory.join("tls.key"),
            transaction: self.directory.join("unsigned-transaction.json"),
        };
        let transaction = format!("{:#}\n", made.transaction(provider, self.fee));
        private_files::create_all(&[
            (&files.certificate, &made.certificate),
            (&files.key, &made.key),
            (&files.transaction, &transaction),
        ])?;
        Ok(files)
    }

    /// Tells the operator how to publish the certificate, and how to give it to the daemon.
    fn next_steps(&self, files: &CertOutputPaths, provider: &Address) -> String {
        let certificate = shell_quoted(&files.certificate.to_string_lossy());
        let key = shell_quoted(&files.key.to_string_lossy());
        let transaction = shell_quoted(&files.transaction.to_string_lossy());
        let chain = shell_quoted(&self.chain_id);
        format!(
            "Publish the certificate, on a machine that has the wallet:\n\n  \
             akash tx sign {transaction} --from {provider} --chain-id {chain} --node RPC_URL --output-document signed.json\n  \
             akash tx broadcast signed.json --node RPC_URL\n\n\
             Then start the daemon with --gateway-chain-cert {certificate} --gateway-chain-key {key}, or for the chart:\n\n  \
             kubectl -n akash-services create secret tls chain-certificate --cert {certificate} --key {key}\n  \
             helm upgrade … --set gateway.chainCertificateSecret=chain-certificate"
        )
    }
}
