//! `leasehold cert`: makes the gateway's on-chain certificate, and the transaction that publishes it.

use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::common::{
    error::CliError,
    output::{self, Format},
};
use crate::{gateway::own_certificate::OwnCertificate, lease::Address, settings::value};

/// Why no certificate was written.
#[derive(Debug, thiserror::Error)]
enum CertCommandError {
    #[error("cannot make the certificate: {0}")]
    Generate(#[source] rcgen::Error),
    #[error("{} exists, and may belong to a key in use; choose another --directory", .path.display())]
    Exists { path: PathBuf },
    #[error("cannot write {}: {source}", .path.display())]
    Write { path: PathBuf, source: io::Error },
}

// The arguments of `cert`.
#[derive(Args)]
pub(super) struct CertArgs {
    /// The provider's account address
    #[arg(long, env = "AKASH_PROVIDER", value_name = "ADDRESS")]
    provider: Address,
    /// The gateway's public name or address; repeat it for several
    #[arg(long, alias = "cluster-public-hostname", env = "AKASH_CLUSTER_PUBLIC_HOSTNAME", value_name = "HOST", required = true, value_parser = value::host_or_address)]
    host: Vec<String>,
    /// Where to write tls.crt, tls.key and unsigned-transaction.json; no file is replaced
    #[arg(long, value_name = "DIRECTORY", default_value = "chain-certificate")]
    directory: PathBuf,
    /// How many days it is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u64).range(1..=36500))]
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

impl CertArgs {
    pub fn run(self) -> Result<(), CliError> {
        let validity = Duration::from_hours(24 * self.days);
        let made = OwnCertificate::new(&self.provider, &self.host, Timestamp::now(), validity)
            .map_err(|error| CliError::command(CertCommandError::Generate(error)))?;
        let files = self.write(&made).map_err(CliError::command)?;
        let described = json!({
            "certificate": files.certificate.display().to_string(),
            "key": files.key.display().to_string(),
            "transaction": files.transaction.display().to_string(),
            "serial": made.serial.to_string(),
        });
        output::print(self.output, &described, |_| self.next_steps(&files))
    }

    /// Writes the certificate, its key and its transaction. If one of the files exists, it writes none.
    fn write(&self, made: &OwnCertificate) -> Result<CertOutputPaths, CertCommandError> {
        let files = CertOutputPaths {
            certificate: self.directory.join("tls.crt"),
            key: self.directory.join("tls.key"),
            transaction: self.directory.join("unsigned-transaction.json"),
        };
        let transaction = format!("{:#}\n", made.transaction(&self.provider, self.fee));
        let contents =
            [(&files.certificate, &made.certificate), (&files.key, &made.key), (&files.transaction, &transaction)];
        for (path, _) in contents {
            if path.exists() {
                return Err(CertCommandError::Exists { path: path.clone() });
            }
        }
        for (path, content) in contents {
            let written = create_private_file(&self.directory, path, content);
            written.map_err(|source| CertCommandError::Write { path: path.clone(), source })?;
        }
        Ok(files)
    }

    /// Tells the operator how to publish the certificate, and how to give it to the daemon.
    fn next_steps(&self, files: &CertOutputPaths) -> String {
        let certificate = shell_quoted(&files.certificate.to_string_lossy());
        let key = shell_quoted(&files.key.to_string_lossy());
        let transaction = shell_quoted(&files.transaction.to_string_lossy());
        let chain = shell_quoted(&self.chain_id);
        format!(
            "Publish the certificate, on a machine that has the wallet:\n\n  \
             akash tx sign {transaction} --from {} --chain-id {chain} --node RPC_URL --output-document signed.json\n  \
             akash tx broadcast signed.json --node RPC_URL\n\n\
             Then start the daemon with --gateway-chain-cert {certificate} --gateway-chain-key {key}, or for the chart:\n\n  \
             kubectl -n akash-services create secret tls chain-certificate --cert {certificate} --key {key}\n  \
             helm upgrade … --set gateway.chainCertificateSecret=chain-certificate",
            self.provider
        )
    }
}

/// Creates the file at `path`, and its `directory` if that is missing, for their owner alone.
fn create_private_file(directory: &Path, path: &Path, content: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(content.as_bytes())
}

/// Quotes `text` for a shell, unless it needs no quotes.
fn shell_quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
