//! `leasehold cert`: makes, publishes and revokes the gateway's on-chain certificate.

mod make;
mod publish;
mod revoke;

use clap::{Args, Subcommand};

use super::common::{error::CliError, spending::SpendArgs};

// The arguments of `cert`. With no subcommand it needs no key, and writes a transaction for another machine to sign.
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(super) struct CertArgs {
    #[command(subcommand)]
    subcommand: Option<CertSubcommand>,
    #[command(flatten)]
    make: make::MakeArgs,
}

// The commands under `cert`.
#[derive(Subcommand)]
enum CertSubcommand {
    /// Publish the certificate in gateway-chain-cert, and make it first if the file is missing
    Publish(SpendArgs<publish::PublishArgs>),
    /// Revoke one of the provider's certificates
    Revoke(SpendArgs<revoke::RevokeArgs>),
}

impl CertArgs {
    pub async fn run(self) -> Result<(), CliError> {
        match self.subcommand {
            Some(CertSubcommand::Publish(command)) => publish::run(command).await,
            Some(CertSubcommand::Revoke(command)) => revoke::run(command).await,
            None => self.make.run(),
        }
    }
}
