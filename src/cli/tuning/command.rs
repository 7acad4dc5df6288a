//! The arguments of the `tune` commands, and the call to the daemon that each makes.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, Subcommand};

use super::{
    advise::{self, AdviseArgs},
    auto::AutoArgs,
    history::{self, HistoryArgs},
    views,
};
use crate::{
    base::time::{parse_duration, whole_seconds},
    cli::common::{
        args::{CommitLevelArgs, NoArgs, WaitArgs},
        connection::{ClientArgs, is_transient},
        error::CliError,
        figures::commit_levels,
        input,
        output::{self, Format},
    },
    client::{
        dial::DaemonChannel,
        proto::wire::{self, TuneControl, TuneStatus, tuner_client::TunerClient},
    },
    usage::verdict::Standing,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Why a change of commit levels that was waited for did not end as asked.
#[derive(Debug, thiserror::Error)]
enum TuneWaitError {
    #[error("the change is halted: {reason}")]
    Halted { reason: String },
    #[error("the change was aborted")]
    Aborted,
    #[error("not done in time; the daemon goes on, and `leasehold tune status --wait` follows it")]
    TimedOut,
}

/// The operator was asked about a level that is far past the advice, and did not want it.
#[derive(Debug, thiserror::Error)]
#[error("nothing was changed; `leasehold tune advise` shows the levels that the history allows")]
struct Declined;

// The commands under `tune`.
#[derive(Subcommand)]
pub(crate) enum TuneSubcommand {
    /// Show the highest levels that real use allows, with their risk
    Advise(Box<ClientArgs<AdviseArgs>>),
    /// Print the history of real use, as CSV
    History(ClientArgs<HistoryArgs>),
    /// Show what new levels would do, and change nothing
    Plan(ClientArgs<TunePlanArgs>),
    /// Store new levels, and move the running leases to them in waves
    Apply(ClientArgs<TuneApplyArgs>),
    /// Show the levels in effect, and how far the latest change is
    Status(ClientArgs<WaitArgs>),
    /// Move no further lease until `resume`
    Pause(ClientArgs<NoArgs>),
    /// Go on after a pause, or after a halt without the leases that caused it
    Resume(ClientArgs<WaitArgs>),
    /// Go back from the latest change, also after it is done
    Abort(ClientArgs<WaitArgs>),
    /// Drop the stored levels, so that the daemon's flags hold again
    Reset(ClientArgs<NoArgs>),
    /// Show or steer the autopilot, which follows the advice by itself
    Auto(AutoArgs),
}

// The change that `tune plan` forecasts and `tune apply` makes.
#[derive(Args)]
pub(crate) struct LevelChangeArgs {
    #[command(flatten)]
    levels: CommitLevelArgs,
    /// Give adopted leases Leasehold's network policies; no pod restarts
    #[arg(long)]
    tighten_policies: bool,
    /// How long each wave is watched before the next
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    soak: Duration,
    /// How many leases of one wave may fail without halting the change
    #[arg(long, value_name = "LEASES", default_value_t = 0)]
    tolerate: u32,
}

// The arguments of `tune plan`.
#[derive(Args)]
pub(crate) struct TunePlanArgs {
    #[command(flatten)]
    change: LevelChangeArgs,
    /// Also count how many more of this SDL or manifest would fit
    #[arg(long, value_name = "FILE")]
    fit: Option<PathBuf>,
    /// Its group, if it has several
    #[arg(long, value_name = "NAME", requires = "fit")]
    group: Option<String>,
}

// The arguments of `tune apply`.
#[derive(Args)]
pub(crate) struct TuneApplyArgs {
    #[command(flatten)]
    change: LevelChangeArgs,
    /// Do not ask before applying a level that is far past the advice
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: WaitArgs,
}

impl LevelChangeArgs {
    fn request(&self) -> wire::TuneRequest {
        wire::TuneRequest {
            levels: Some(self.levels.given().into()),
            allow_restarts: self.levels.allow_restarts,
            tighten_policies: self.tighten_policies,
            soak_seconds: Some(whole_seconds(self.soak)),
            tolerate: self.tolerate,
            ..wire::TuneRequest::default()
        }
    }
}

impl TuneSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Advise(command) => advise::run(*command).await,
            Self::History(command) => history::run(command).await,
            Self::Auto(command) => command.run().await,
            Self::Plan(command) => plan(command).await,
            Self::Apply(ClientArgs { args, output, connection }) => {
                let mut tuner = connection.connect().await?.tuner();
                warn_if_far_past(&mut tuner, &args).await?;
                let status = tuner.apply(args.change.request()).await?.into_inner();
                output::note("The levels are stored, and new leases get them now.");
                report(status, tuner, &args.waiting, output).await
            }
            Self::Status(ClientArgs { args, output, connection }) => {
                let mut tuner = connection.connect().await?.tuner();
                let status = tuner.status(TuneControl {}).await?.into_inner();
                report(status, tuner, &args, output).await
            }
            Self::Pause(ClientArgs { output, connection, .. }) => {
                let status = connection.connect().await?.tuner().pause(TuneControl {}).await?;
                output::note("The change is paused.");
                output::print(output, status.get_ref(), views::status)
            }
            Self::Resume(ClientArgs { args, output, connection }) => {
                let mut tuner = connection.connect().await?.tuner();
                let status = tuner.resume(TuneControl {}).await?.into_inner();
                output::note("The change goes on.");
                report(status, tuner, &args, output).await
            }
            Self::Abort(ClientArgs { args, output, connection }) => {
                let mut tuner = connection.connect().await?.tuner();
                let status = tuner.abort(TuneControl {}).await?.into_inner();
                output::note("The change is being undone.");
                report(status, tuner, &args, output).await
            }
            Self::Reset(ClientArgs { output, connection, .. }) => {
                let status = connection.connect().await?.tuner().reset(TuneControl {}).await?;
                output::print(output, status.get_ref(), views::status)?;
                output::note(
                    "New leases follow the flags again. `leasehold tune apply` moves the running ones to them.",
                );
                Ok(())
            }
        }
    }
}

async fn plan(ClientArgs { args, output, connection }: ClientArgs<TunePlanArgs>) -> Result<(), CliError> {
    let document = match &args.fit {
        Some(path) => input::read_document(path)?.source().into(),
        None => String::new(),
    };
    let request = wire::TuneRequest { document, group: args.group.unwrap_or_default(), ..args.change.request() };
    let plan = connection.connect().await?.tuner().plan(request).await?.into_inner();
    output::print(output, &plan, |plan| views::plan(plan, args.change.soak))
}

/// Warns of each level that would rise far past the advice. On a terminal it also asks, and fails if the answer is no.
///
/// With no terminal the change goes on, so that a script does what it was written to do.
async fn warn_if_far_past(tuner: &mut TunerClient<DaemonChannel>, args: &TuneApplyArgs) -> Result<(), CliError> {
    let given = args.change.levels.given();
    let before = commit_levels(tuner.status(TuneControl {}).await?.into_inner().levels);
    let is_rise = |resource: &str| match resource {
        "cpu" => given.cpu > before.cpu,
        _ => given.memory > before.memory,
    };
    if !is_rise("cpu") && !is_rise("memory") {
        return Ok(());
    }
    // A plan that fails holds nothing up. If the request is at fault, applying it says so.
    let plan = tuner.plan(args.change.request()).await.map(tonic::Response::into_inner).unwrap_or_default();
    let mut is_far_past = false;
    for verdict in &plan.verdicts {
        if verdict.standing == Standing::FarPast.as_str() && is_rise(&verdict.resource) {
            output::note(format_args!("warning: {}", verdict.message));
            is_far_past = true;
        }
    }
    let must_ask = is_far_past && !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal();
    if must_ask && !input::agrees_to("New leases get it at once. Apply it?")? {
        return Err(CliError::command(Declined));
    }
    Ok(())
}

/// Prints `status`. With `--wait`, it first follows the change to its end, and prints the last status instead.
async fn report(
    mut status: TuneStatus,
    tuner: TunerClient<DaemonChannel>,
    waiting: &WaitArgs,
    format: Format,
) -> Result<(), CliError> {
    let verdict = waiting.wait_for(follow(&mut status, tuner), TuneWaitError::TimedOut).await;
    output::print(format, &status, views::status)?;
    verdict
}

/// Keeps `status` up to date and notes its progress, until its change has ended or another has replaced it.
async fn follow(status: &mut TuneStatus, mut tuner: TunerClient<DaemonChannel>) -> Result<(), CliError> {
    let Some(first) = status.change.clone() else { return Ok(()) };
    let was_aborted_at_start = first.state.starts_with("Abort");
    let mut last_shown = String::new();
    while let Some(change) = status.change.as_ref().filter(|change| change.id == first.id) {
        let progress = views::progress(change);
        if progress != last_shown {
            output::note(&progress);
            last_shown = progress;
        }
        match change.state.as_str() {
            "Halted" => return Err(CliError::command(TuneWaitError::Halted { reason: change.reason.clone() })),
            "Aborted" if !was_aborted_at_start => return Err(CliError::command(TuneWaitError::Aborted)),
            "Done" | "Aborted" => break,
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
        match tuner.status(TuneControl {}).await {
            // The daemon is restarting, and the change goes on without us.
            Err(error) if is_transient(&error) => {}
            reply => *status = reply?.into_inner(),
        }
    }
    Ok(())
}
