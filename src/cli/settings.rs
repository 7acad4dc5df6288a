//! `leasehold settings`: prints the running daemon's settings, or those that a daemon would get from this command's flags,
//! variables and file.

use std::{env, time::Duration};

use clap::Args;

use super::common::{
    connection::ConnectionArgs,
    error::CliError,
    figures,
    output::{self, Format},
    setting_args::{AllSettings, SettingArgs},
    table::Table,
};
use crate::{
    client::proto::wire,
    cluster::client::{ConnectError, KubeClient, KubeError, ResourceType},
    record::{
        error::RecordError,
        tuning::{StoredTuning, TUNING_NAME},
    },
    settings::Settings,
    tuning::sources,
};

/// How long the daemon or the cluster gets to give the stored commit levels.
const STORED_LEVELS_DEADLINE: Duration = Duration::from_secs(3);

/// Why the commit levels that `leasehold tune` has stored were not read.
#[derive(Debug, thiserror::Error)]
enum StoredLevelsError {
    #[error("there was no answer")]
    TimedOut,
    #[error("no daemon is running here; give --server or --kubeconfig")]
    NowhereToAsk,
    #[error(transparent)]
    Daemon(CliError),
    #[error(transparent)]
    Kubeconfig(#[from] ConnectError),
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error(transparent)]
    Record(#[from] RecordError),
}

// The arguments of `settings`.
#[derive(Args)]
pub(super) struct ShowSettingsArgs {
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// Show what this shell's flags, variables and file give, and not the daemon's; any setting's flag implies it
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl ShowSettingsArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let rows = match self.of_daemon().await {
            Some(rows) => rows,
            None => self.of_this_shell().await?,
        };
        output::print(self.output, &rows, |rows| {
            let cells = rows.iter().cloned().map(|row| [row.name, row.value, row.source]);
            Table::new(["SETTING", "VALUE", "SOURCE"], cells).with_whole_addresses().to_string()
        })
    }

    /// The daemon's settings, unless others are asked for or it does not give them. It says on stderr whose are shown.
    async fn of_daemon(&self) -> Option<Vec<wire::Setting>> {
        let daemon = self.connection.daemon_name();
        if self.local || self.settings.has_flags() {
            output::note("These are the settings of this command's flags, variables and file, not a running daemon's.");
            return None;
        }
        match self.connection.daemon_settings().await {
            Ok(reply) => {
                output::note(format_args!("These are the settings of {daemon}."));
                Some(reply.settings)
            }
            Err(error) => {
                output::note(format_args!(
                    "These are the settings of this shell's variables and file, not a daemon's: {error}"
                ));
                None
            }
        }
    }

    async fn of_this_shell(&self) -> Result<Vec<wire::Setting>, CliError> {
        let (settings, mut effective) = self.settings.resolve_with_sources(None)?;
        let stored = tokio::time::timeout(STORED_LEVELS_DEADLINE, self.stored_levels(&settings)).await;
        match stored.unwrap_or(Err(StoredLevelsError::TimedOut)) {
            Ok(levels) => sources::show_stored_levels(&mut effective, figures::commit_levels(levels)),
            Err(cause) => output::note(format_args!(
                "note: commit levels stored by `leasehold tune` win over these, and were not read: {cause}"
            )),
        }
        Ok(effective.into_iter().map(Into::into).collect())
    }

    /// Reads the stored commit levels from the daemon, or else from a cluster that the user has named.
    ///
    /// The current kube context is not asked, as it may be any cluster at all.
    async fn stored_levels(&self, settings: &Settings) -> Result<Option<wire::Levels>, StoredLevelsError> {
        let names_cluster = !settings.daemon.kubeconfig.is_empty() || env::var_os("KUBECONFIG").is_some();
        match self.levels_from_daemon().await {
            Ok(levels) => Ok(levels),
            Err(_) if names_cluster => levels_from_cluster(settings).await,
            Err(error) if self.connection.names_server() => Err(StoredLevelsError::Daemon(error)),
            Err(_) => Err(StoredLevelsError::NowhereToAsk),
        }
    }

    async fn levels_from_daemon(&self) -> Result<Option<wire::Levels>, CliError> {
        let mut tuner = self.connection.connect().await?.tuner();
        Ok(tuner.status(wire::TuneControl {}).await?.into_inner().stored)
    }
}

async fn levels_from_cluster(settings: &Settings) -> Result<Option<wire::Levels>, StoredLevelsError> {
    let client = KubeClient::connect(&settings.daemon).await?;
    let path = ResourceType::TUNING.collection(Some(&settings.manifest_namespace)).join(TUNING_NAME);
    let Some(object) = client.get(&path).await? else { return Ok(None) };
    let tuning = StoredTuning::read(&object)?;
    Ok(Some(tuning.spec.levels.into()))
}
