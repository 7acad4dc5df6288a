//! `settings`: those of the flags, variables and file, under the commit levels that the cluster has.

use std::time::Duration;

use clap::Args;

use super::{
    Failure,
    capacity::levels,
    connection::Connection,
    output::{self, Format},
    setting_args::{AllSettings, SettingArgs},
};
use crate::{
    client::proto::wire,
    cluster::client::{KubeClient, ResourceType},
    record::tuning::{StoredTuning, TUNING_NAME},
    settings::{Settings, layers::Effective, table},
};

const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(super) struct Show {
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<AllSettings>,
    #[command(flatten)]
    connection: Connection,
}

impl Show {
    pub async fn run(self) -> Result<(), Failure> {
        let (settings, mut effective) = self.settings.resolve()?;
        let stored = tokio::time::timeout(DEADLINE, self.stored_levels(&settings)).await;
        match stored.unwrap_or_else(|_| Err("there was no answer".into())) {
            Ok(levels) => overrule(&mut effective, settings, levels),
            Err(cause) => output::note(format_args!(
                "note: commit levels stored by `leasehold tune` win over these, and were not read: {cause}"
            )),
        }
        let rows = effective.iter().map(|setting| [setting.name.into(), setting.value.clone(), setting.source.clone()]);
        output::either(self.output, &effective, |_| output::table(["SETTING", "VALUE", "SOURCE"], rows))
    }

    /// From the daemon, or else from a cluster that was named. The current kube context may be any cluster at all.
    async fn stored_levels(&self, settings: &Settings) -> Result<Option<wire::Levels>, String> {
        let asked = async {
            Ok::<_, Failure>(self.connection.tuner().await?.status(wire::TuneControl {}).await?.into_inner().stored)
        };
        let names_cluster = !settings.daemon.kubeconfig.is_empty() || std::env::var_os("KUBECONFIG").is_some();
        match asked.await {
            Err(_) if names_cluster => {}
            Err(_) if !self.connection.names_server() => {
                return Err("no daemon is running here; give --server or --kubeconfig".into());
            }
            reply => return reply.map_err(|failure| failure.to_string()),
        }
        let path = ResourceType::TUNING.of(Some(&settings.manifest_namespace)).join(TUNING_NAME);
        let client = KubeClient::connect(&settings.daemon).await.map_err(|error| error.to_string())?;
        let Some(tuning) = client.get(&path).await.map_err(|error| error.to_string())? else { return Ok(None) };
        Ok(Some(StoredTuning::read(&tuning).map_err(|error| error.to_string())?.spec.levels.into()))
    }
}

fn overrule(effective: &mut [Effective], mut settings: Settings, stored: Option<wire::Levels>) {
    for (resource, level) in levels(stored).named() {
        let Some(level) = level else { continue };
        let name = format!("{resource}-commit-level");
        for definition in table::all().filter(|definition| definition.alias_of.unwrap_or(definition.name) == name) {
            let is_set = definition.alias_of.is_some() || (definition.set)(&mut settings, &level.to_string()).is_ok();
            if let Some(row) = effective.iter_mut().find(|row| is_set && row.name == definition.name) {
                row.source = format!("cluster (Tuning {TUNING_NAME}), over {} from {}", row.value, row.source);
                row.value = (definition.show)(&settings);
            }
        }
    }
}
