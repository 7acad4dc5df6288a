//! `leasehold provider`: sets a new provider up, shows how it stands on chain, and publishes its record.

mod init;
mod publish;
mod show;

use clap::Subcommand;

use super::common::{error::CliError, spending::SpendArgs};

// The commands under `provider`.
#[derive(Subcommand)]
pub(super) enum ProviderSubcommand {
    /// Make a new key, and a settings file to start from
    Init(init::InitArgs),
    /// Show the provider's balance, record, auditors and certificates on chain
    Show(show::ShowArgs),
    /// Create or update the record on chain, from the settings and the cluster's GPUs and storage
    Publish(SpendArgs<publish::PublishArgs>),
}

impl ProviderSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Init(args) => args.run(),
            Self::Show(args) => args.run().await,
            Self::Publish(command) => publish::run(command).await,
        }
    }
}
