//! `leasehold backup`: writes every record to a file that only its owner can read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::{self, Path, PathBuf},
};

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::connect;
use crate::{
    backup::{
        file::{BackupWriter, WriteError},
        kind::RecordKind,
        record::{self, RecordKey},
    },
    base::time::floor_to_second,
    cli::common::{
        error::CliError,
        output::{self, Format},
        setting_args::{RecordSettings, SettingArgs},
        signals::cancel_on_signal,
        table::table,
    },
    cluster::{Cluster, client::KubeError},
};

/// Why no backup was written. The text continues a sentence about the backup.
#[derive(Debug, thiserror::Error)]
enum BackupError {
    #[error("the records cannot be listed: {0}")]
    List(#[from] KubeError),
    #[error(transparent)]
    Write(#[from] WriteError),
    /// An empty backup would replace a good one just after the records were lost.
    #[error("the namespace {0} holds no records; name the daemon's with --k8s-manifest-ns")]
    NoRecords(String),
    #[error("it is not a regular file; name one, or `-` for stdout")]
    NotAFile,
    #[error("the command was interrupted; run it again")]
    Interrupted,
}

impl From<io::Error> for BackupError {
    fn from(error: io::Error) -> Self {
        Self::Write(error.into())
    }
}

/// A backup failed, and any earlier file of its name is as it was.
#[derive(Debug, thiserror::Error)]
#[error("no backup was written to {file}: {cause}")]
struct NotWritten {
    file: String,
    #[source]
    cause: BackupError,
}

/// What a backup holds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BackupSummary {
    file: String,
    created_at: Timestamp,
    manifest_namespace: String,
    /// How many records it has of each kind.
    records: BTreeMap<RecordKind, usize>,
    /// The records that a newer release wrote.
    newer_records: Vec<RecordKey>,
}

// The arguments of `backup`.
#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The file to write or replace, for its owner alone; - is stdout
    file: PathBuf,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    settings: SettingArgs<RecordSettings>,
}

impl BackupArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let cluster = connect(self.settings.resolve()?).await?;
        let written = if self.is_to_stdout() {
            self.write(&cluster, io::stdout()).await
        } else {
            self.replace_file(&cluster).await
        };
        let summary = written.map_err(|cause| CliError::command(NotWritten { file: self.file_name(), cause }))?;

        if !self.is_to_stdout() {
            output::print(self.output, &summary, summary_view)?;
        } else if self.output == Format::Json {
            output::note(serde_json::json!(summary));
        } else {
            output::note(summary_view(&summary));
        }
        let advice = if self.is_to_stdout() { "Keep it from other users" } else { "Only its owner can read it" };
        output::note(format_args!(
            "note: the backup holds tenants' env values and registry passwords, signing keys and fleets' credentials, unencrypted. {advice}."
        ));
        if let Some(newer) = summary.newer_records.first() {
            output::note(format_args!(
                "warning: a newer release wrote the {newer}, so only that can restore this backup"
            ));
        }
        Ok(())
    }

    fn is_to_stdout(&self) -> bool {
        self.file == Path::new("-")
    }

    fn file_name(&self) -> String {
        if self.is_to_stdout() { "<stdout>".into() } else { self.file.display().to_string() }
    }

    /// Writes a temporary file beside the wanted one, and renames it once it is whole and on disk.
    async fn replace_file(&self, cluster: &Cluster) -> Result<BackupSummary, BackupError> {
        // A rename would replace a link or a device itself.
        let path = self.file.canonicalize().or_else(|_| path::absolute(&self.file))?;
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(BackupError::NotAFile);
        }
        let directory = path.parent().ok_or(BackupError::NotAFile)?;
        let interrupt = cancel_on_signal()?;
        // It has mode 0600 from the start, and is removed when dropped.
        let temporary = NamedTempFile::with_prefix_in(".leasehold-backup-", directory)?;
        let written = interrupt.run_until_cancelled(self.write(cluster, temporary.as_file())).await;
        let summary = written.ok_or(BackupError::Interrupted)??;
        temporary.as_file().sync_all()?;
        temporary.persist(&path).map_err(io::Error::from)?;
        // The backup is in place by now, and not every file system can sync a directory.
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
        Ok(summary)
    }

    /// Writes each record to `output` as it is listed.
    async fn write(&self, cluster: &Cluster, output: impl Write) -> Result<BackupSummary, BackupError> {
        let mut summary = BackupSummary {
            file: self.file_name(),
            created_at: floor_to_second(Timestamp::now()),
            manifest_namespace: cluster.manifest_namespace.to_string(),
            records: BTreeMap::new(),
            newer_records: Vec::new(),
        };
        let mut writer = BackupWriter::start(BufWriter::new(output), &summary.manifest_namespace, summary.created_at)?;
        for kind in RecordKind::ALL {
            let mut count = 0;
            let mut written = Ok(());
            let save = |listed| {
                count += 1;
                if record::check_format(kind, &listed).is_err() {
                    summary.newer_records.push(RecordKey::new(kind, &listed));
                }
                if written.is_ok() {
                    written = writer.add(&record::to_saved(kind, listed));
                }
            };
            cluster.each_record(kind, save).await?;
            written?;
            summary.records.insert(kind, count);
        }
        if summary.records.values().all(|count| *count == 0) {
            return Err(BackupError::NoRecords(summary.manifest_namespace));
        }
        writer.finish()?;
        Ok(summary)
    }
}

fn summary_view(summary: &BackupSummary) -> String {
    let BackupSummary { file, manifest_namespace, records, .. } = summary;
    let present = records.iter().filter(|(_, count)| **count > 0);
    let rows = present.map(|(kind, count)| [kind.as_str().into(), count.to_string()]);
    format!("Saved the records of namespace {manifest_namespace} to {file}.\n{}", table(["KIND", "RECORDS"], rows))
}
