//! `leasehold settings`: prints the settings of the flags, variables and file, under the commit levels that the
//! cluster has stored.

use std::{env, time::Duration};

use clap::Args;

use super::common::{
    connection::ConnectionArgs,
    error::CliError,
    figures,
    output::{self, Format},
    setting_args::{AllSettings, SettingArgs},
};
use crate::{
    client::proto::wire,
    cluster::client::{ConnectError, KubeClient, KubeError, ResourceType},
    record::{
        error::RecordError,
        tuning::{StoredTuning, TUNING_NAME},
    },
    settings::{Settings, layers::EffectiveSetting, table},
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
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl ShowSettingsArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let (settings, mut effective) = self.settings.resolve_with_sources(None)?;
        let stored = tokio::time::timeout(STORED_LEVELS_DEADLINE, self.stored_levels(&settings)).await;
        match stored.unwrap_or(Err(StoredLevelsError::TimedOut)) {
            Ok(levels) => apply_stored_levels(&mut effective, settings, levels),
            Err(cause) => output::note(format_args!(
                "note: commit levels stored by `leasehold tune` win over these, and were not read: {cause}"
            )),
        }
        let rows = effective.iter().map(|setting| [setting.name.into(), setting.value.clone(), setting.source.clone()]);
        output::print(self.output, &effective, |_| output::table(["SETTING", "VALUE", "SOURCE"], rows))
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

/// Rewrites the row of each commit level that the cluster has `stored`, and the rows of its aliases.
fn apply_stored_levels(effective: &mut [EffectiveSetting], mut settings: Settings, stored: Option<wire::Levels>) {
    for (resource, level) in figures::commit_levels(stored).named() {
        let Some(level) = level else { continue };
        let name = format!("{resource}-commit-level");
        for definition in table::all().filter(|definition| definition.alias_of.unwrap_or(definition.name) == name) {
            // An alias is not set: it shows the setting that it stands for.
            if definition.alias_of.is_none() {
                let Ok(()) = (definition.set)(&mut settings, &level.to_string()) else { continue };
            }
            if let Some(row) = effective.iter_mut().find(|row| row.name == definition.name) {
                row.source = format!("cluster (Tuning {TUNING_NAME}), over {} from {}", row.value, row.source);
                row.value = (definition.show)(&settings);
            }
        }
    }
}
