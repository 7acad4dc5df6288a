//! `leasehold restore`: checks a backup's file whole, and then creates the records that the cluster lacks.

use std::path::PathBuf;

use clap::Args;

use super::{connect, report::RestoreReport, restorer::Restorer};
use crate::{
    backup::file::{self, Backup, MAX_BACKUP_BYTES, ReadError},
    cli::common::{
        error::CliError,
        input,
        output::{self, Format},
        setting_args::{RecordSettings, SettingArgs},
    },
    settings::layers::Layer,
};

/// A file was refused before the cluster was reached.
#[derive(Debug, thiserror::Error)]
#[error("nothing was restored from {file}, as {cause}")]
struct FileRefused {
    file: String,
    #[source]
    cause: ReadError,
}

// The arguments of `restore`.
#[derive(Args)]
#[command(mut_arg("k8s-manifest-ns", |flag| {
    flag.help("The namespace to put the records in [default: the backup's] [env: AKASH_K8S_MANIFEST_NS]")
}))]
pub(crate) struct RestoreArgs {
    /// A file that `backup` wrote; - is stdin
    file: PathBuf,
    /// Only report, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<RecordSettings>,
}

impl RestoreArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let refuse = |cause| CliError::command(FileRefused { file: input::display_name(&self.file), cause });
        let text = file::decode(&input::read_up_to(&self.file, MAX_BACKUP_BYTES)?).map_err(refuse)?;
        let backup = Backup::read(&text).map_err(refuse)?;

        let saved_from = backup.manifest_namespace.as_str();
        let settings = self.settings.resolve_over(Some(Layer::flags([("k8s-manifest-ns", saved_from)])))?;
        let restorer = Restorer::read(connect(settings).await?, &backup).await.map_err(CliError::command)?;
        let report = restorer.restore(self.dry_run).await.map_err(CliError::command)?;

        output::print(self.output, &report, RestoreReport::view)?;
        if report.manifest_namespace != saved_from {
            output::note(format_args!(
                "note: the backup is of namespace {saved_from}; run the daemon with --k8s-manifest-ns {}",
                report.manifest_namespace
            ));
        }
        if report.has_refusals() { Err(CliError::Reported) } else { Ok(()) }
    }
}
