//! `tune`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};

use super::views;
use crate::{
    base::time::duration,
    cli::{
        Failure,
        connection::{TunerClient, With, is_transient},
        files,
        output::{self, Format},
    },
    client::proto::wire::{self, TuneControl, TuneStatus},
    record::tuning::Levels,
    settings::commit::CommitLevel,
};

const POLL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub(in crate::cli) enum TuneSubcommand {
    /// Show what new levels would do, and change nothing
    Plan(With<Preview>),
    /// Store new levels, and move the running leases to them in waves
    Apply(With<Apply>),
    /// Show the levels in effect, and how far the latest change is
    Status(With<Wait>),
    /// Move no further lease until `resume`
    Pause(With<Nothing>),
    /// Go on after a pause, or after a halt without the leases that caused it
    Resume(With<Wait>),
    /// Go back from the latest change, also after it is done
    Abort(With<Wait>),
    /// Drop the stored levels, so that the daemon's flags hold again
    Reset(With<Nothing>),
}

#[derive(Args)]
pub(in crate::cli) struct Nothing {}

#[derive(Args, Default)]
pub(in crate::cli) struct Wait {
    /// Follow the change to its end, and fail if it halts
    #[arg(long)]
    pub wait: bool,
    /// How long --wait waits; the change itself goes on [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub(in crate::cli) struct NewLevels {
    /// The CPU level, from 1 to 100. A level that is not given stays as it is
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    cpu: Option<CommitLevel>,
    /// The memory level
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    memory: Option<CommitLevel>,
    /// The level of ephemeral storage
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    storage: Option<CommitLevel>,
    /// How many time-sliced shares of each card to sell
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    gpu: Option<CommitLevel>,
    /// Give new pods to services that cannot be resized, or that other settings have changed
    #[arg(long)]
    pub allow_restarts: bool,
}

impl NewLevels {
    pub fn given(&self) -> Levels {
        Levels { cpu: self.cpu, memory: self.memory, storage: self.storage, gpu: self.gpu }
    }
}

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    levels: NewLevels,
    /// Give adopted leases Leasehold's network policies; no pod restarts
    #[arg(long)]
    tighten_policies: bool,
    /// How long each wave is watched before the next
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    soak: Duration,
    /// How many leases of one wave may fail without halting the change
    #[arg(long, value_name = "LEASES", default_value_t = 0)]
    tolerate: u32,
}

#[derive(Args)]
pub(in crate::cli) struct Preview {
    #[command(flatten)]
    options: Options,
    /// Also count how many more of this SDL or manifest would fit
    #[arg(long, value_name = "FILE")]
    fit: Option<PathBuf>,
    /// Its group, if it has several
    #[arg(long, value_name = "NAME", requires = "fit")]
    group: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Apply {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    waiting: Wait,
}

impl Options {
    fn request(&self) -> wire::TuneRequest {
        wire::TuneRequest {
            levels: Some(self.levels.given().into()),
            allow_restarts: self.levels.allow_restarts,
            tighten_policies: self.tighten_policies,
            soak_seconds: Some(self.soak.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)),
            tolerate: self.tolerate,
            ..wire::TuneRequest::default()
        }
    }
}

impl TuneSubcommand {
    pub async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Plan(With { own: Preview { options, fit, group }, output, connection }) => {
                let document = fit.map(|path| files::load(&path)).transpose()?.map(|document| document.source().into());
                let request = wire::TuneRequest {
                    document: document.unwrap_or_default(),
                    group: group.unwrap_or_default(),
                    ..options.request()
                };
                let plan = connection.tuner().await?.plan(request).await?.into_inner();
                output::either(output, &plan, |plan| views::plan(plan, options.soak))
            }
            Self::Apply(With { own: Apply { options, waiting }, output, connection }) => {
                let mut client = connection.tuner().await?;
                waiting.follow(client.apply(options.request()).await?.into_inner(), client, output).await
            }
            Self::Status(With { own, output, connection }) => {
                let mut client = connection.tuner().await?;
                own.follow(client.status(TuneControl {}).await?.into_inner(), client, output).await
            }
            Self::Resume(With { own, output, connection }) => {
                let mut client = connection.tuner().await?;
                own.follow(client.resume(TuneControl {}).await?.into_inner(), client, output).await
            }
            Self::Abort(With { own, output, connection }) => {
                let mut client = connection.tuner().await?;
                own.follow(client.abort(TuneControl {}).await?.into_inner(), client, output).await
            }
            Self::Pause(With { output, connection, .. }) => {
                output::either(output, connection.tuner().await?.pause(TuneControl {}).await?.get_ref(), views::status)
            }
            Self::Reset(With { output, connection, .. }) => {
                output::either(
                    output,
                    connection.tuner().await?.reset(TuneControl {}).await?.get_ref(),
                    views::status,
                )?;
                output::note(
                    "New leases follow the flags again. `leasehold tune apply` moves the running ones to them.",
                );
                Ok(())
            }
        }
    }
}

impl Wait {
    async fn follow(&self, mut status: TuneStatus, mut client: TunerClient, format: Format) -> Result<(), Failure> {
        let first = status.change.clone().filter(|_| self.wait);
        let watch = async {
            let mut shown = String::new();
            while let Some(first) = &first {
                let Some(change) = status.change.as_ref().filter(|change| change.id == first.id) else { break };
                let line = views::progress(change);
                if std::mem::replace(&mut shown, line) != shown {
                    output::note(&shown);
                }
                match change.state.as_str() {
                    "Halted" => return Err(Failure::Refused(format!("the change is halted: {}", change.reason))),
                    "Aborted" if !first.state.starts_with("Abort") => {
                        return Err(Failure::Refused("the change was aborted".into()));
                    }
                    "Done" | "Aborted" => break,
                    _ => tokio::time::sleep(POLL).await,
                }
                match client.status(TuneControl {}).await {
                    // The daemon is restarting, and the change goes on without us.
                    Err(error) if is_transient(&error) => {}
                    reply => status = reply?.into_inner(),
                }
            }
            Ok(())
        };
        let verdict = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), watch).await.unwrap_or_else(|_| {
            Err(Failure::Refused(
                "not done in time; the daemon goes on, and `leasehold tune status --wait` follows it".into(),
            ))
        });
        output::either(format, &status, views::status)?;
        verdict
    }
}
