//! `leasehold cert publish`: publishes the certificate that the gateway's files hold, or a new one that then replaces it.

use std::{
    fs,
    path::{Path, PathBuf},
    slice,
};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::make::generate;
use crate::{
    base::document::text,
    chain::ChainError,
    cli::common::{
        error::CliError,
        private_files,
        spending::{Proposal, SpendArgs, Spender},
    },
    net::certificate_files::{PemError, PemFiles, PemPaths},
    provider::certificate::{Certificate, LIFETIME_DAYS},
};

/// What is added to the names of a new pair's files until the chain has its certificate.
const NEXT_SUFFIX: &str = ".next";

/// Why no certificate is published.
#[derive(Debug, thiserror::Error)]
enum PublishError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(
        "give --gateway-chain-cert and --gateway-chain-key, the files to use or to make; or turn publish-certificate on"
    )]
    NoFiles,
    #[error("a new certificate needs the name that tenants dial; give --cluster-public-hostname")]
    NoHostname,
    #[error("cannot use {path}: {source}; add --renew to replace it")]
    Unusable { path: String, source: PemError },
    #[error("the certificate in {path} {fault}; add --renew to replace it")]
    Unfit { path: String, fault: &'static str },
}

// The arguments of `cert publish`.
#[derive(Args)]
pub(super) struct PublishArgs {
    /// Make a new key and certificate, which replace the files once the chain has it
    #[arg(long)]
    renew: bool,
    /// How many days a new certificate is valid
    #[arg(long, default_value_t = LIFETIME_DAYS, value_parser = clap::value_parser!(u64).range(1..=36500))]
    days: u64,
}

/// The pair to publish.
struct Candidate {
    files: PemFiles,
    certificate: Certificate,
    is_on_chain: bool,
}

pub(super) async fn run(command: SpendArgs<PublishArgs>) -> Result<(), CliError> {
    let (args, spender) = command.open()?;
    let gateway = &spender.settings.gateway;
    if gateway.chain_cert.is_empty() {
        return Err(CliError::command(PublishError::NoFiles));
    }
    let with_suffix = |suffix| {
        PemPaths::new(
            "gateway-chain-cert",
            &format!("{}{suffix}", gateway.chain_cert),
            &format!("{}{suffix}", gateway.chain_key),
        )
    };
    let in_use = with_suffix("");
    let next = with_suffix(NEXT_SUFFIX);

    // An earlier run that was cut off may have left a pair, and may have paid for it.
    let left_behind = match examine(&spender, &next).await {
        Err(error @ PublishError::Chain(_)) => return Err(CliError::command(error)),
        examined => examined.ok(),
    };
    let is_new = left_behind.is_some() || args.renew || !paths_of(&in_use).iter().any(|path| path.exists());
    let candidate = match left_behind {
        Some(candidate) => candidate,
        None if is_new => make(&spender, args.days)?,
        None => examine(&spender, &in_use).await.map_err(CliError::command)?,
    };

    let Certificate { serial, not_after, .. } = &candidate.certificate;
    let details =
        json!({"serial": serial, "notAfter": not_after, "certificate": in_use.certificate, "key": in_use.key});
    if candidate.is_on_chain {
        spender.conclude_unsent(
            details,
            &format!("The certificate {serial} is on chain already, and ends at {not_after}."),
        )?;
    } else {
        let origin = if is_new { "a new certificate, which then goes into" } else { "the certificate in" };
        let description = format!(
            "This publishes {origin} {}. Its serial is {serial}, and it ends at {not_after}.",
            in_use.certificate
        );
        let proposal = Proposal { message: candidate.certificate.publication(), description, details };
        let Some(approved) = spender.propose(proposal).await? else { return Ok(()) };
        if is_new {
            write(&next, &candidate.files)?;
        }
        spender.send(approved).await?;
    }
    if is_new && !spender.is_dry_run() {
        write(&in_use, &candidate.files)?;
        for path in paths_of(&next) {
            // One that stays is only found on chain and copied again.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

fn paths_of(paths: &PemPaths) -> [PathBuf; 2] {
    [paths.certificate.clone().into(), paths.key.clone().into()]
}

fn write(paths: &PemPaths, files: &PemFiles) -> Result<(), CliError> {
    private_files::replace(Path::new(&paths.key), &files.key).map_err(CliError::command)?;
    private_files::replace(Path::new(&paths.certificate), &files.certificate).map_err(CliError::command)
}

/// Makes a new pair, in memory.
fn make(spender: &Spender, days: u64) -> Result<Candidate, CliError> {
    let hostname = &spender.settings.pods.public_hostname;
    if hostname.is_empty() {
        return Err(CliError::command(PublishError::NoHostname));
    }
    let made = generate(&spender.chain().provider, slice::from_ref(hostname), days)?;
    let files = PemFiles::pair(made.certificate, made.key);
    let certificate = read_certificate(&files).map_err(CliError::command)?;
    Ok(Candidate { files, certificate, is_on_chain: false })
}

/// Reads a pair, and checks that its certificate is worth publishing or serving.
async fn examine(spender: &Spender, paths: &PemPaths) -> Result<Candidate, PublishError> {
    let path = || paths.certificate.clone();
    let unusable = |source| PublishError::Unusable { path: path(), source };
    let files = paths.read().map_err(unusable)?;
    let certificate = read_certificate(&files).map_err(unusable)?;
    let on_chain = spender.chain().own_certificates(Some(&certificate.serial)).await?;
    let published = certificate.find_in(&on_chain);
    let fault = if certificate.common_name != spender.chain().provider.as_str() {
        "is not in the provider's name"
    } else if certificate.not_after <= Timestamp::now() {
        "has expired"
    } else if published.is_some_and(|published| published.is_revoked) {
        "is revoked"
    } else {
        return Ok(Candidate { is_on_chain: published.is_some(), files, certificate });
    };
    Err(PublishError::Unfit { path: path(), fault })
}

/// The certificate of a pair, which must go with its key.
fn read_certificate(files: &PemFiles) -> Result<Certificate, PemError> {
    files.certified_key()?;
    Certificate::read(text::decode(&files.certificate).unwrap_or_default().as_bytes()).ok_or(PemError::NoCertificate)
}
