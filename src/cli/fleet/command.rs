//! The arguments of the `fleet` commands, and what each does.

use std::{
    io::{self, IsTerminal},
    path::{self, Path, PathBuf},
    time::Duration,
};

use clap::{Args, Subcommand};

use super::{
    capacity, driver,
    file::FleetFile,
    status, views,
    wait::{self, ReleaseWaitError},
};
use crate::{
    base::time::parse_duration,
    cli::common::{
        args::{CommitLevelArgs, WaitArgs},
        diagnostics,
        error::CliError,
        input,
        output::{self, Format},
    },
    client::proto::wire::FleetReply,
    record::fleet::{LEVELS_RELEASE_NAME, ReleaseGoal},
};

/// Why a `fleet` command stops before it calls any daemon.
#[derive(Debug, thiserror::Error)]
enum FleetUsageError {
    #[error("{0}; name the fleet file with --fleet")]
    NoFleetFile(#[source] CliError),
    /// Some locations are the same daemon, and there is a message for each.
    #[error("{}", .messages.join("\n"))]
    RepeatedServers { messages: Vec<String> },
    #[error("nothing was done: a kill {}; confirm it with --yes", kill_effect(.application, *.locations))]
    KillNotConfirmed { application: String, locations: usize },
}

// The arguments of `fleet`.
#[derive(Args)]
pub(crate) struct FleetArgs {
    #[command(subcommand)]
    subcommand: FleetSubcommand,
    /// The file that lists the locations
    #[arg(long, global = true, env = "LEASEHOLD_FLEET", value_name = "FILE", default_value = "fleet.yaml")]
    fleet: PathBuf,
    /// The output format
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
}

// The commands under `fleet`.
#[derive(Subcommand)]
enum FleetSubcommand {
    /// Show each application's versions, locations, listeners, traffic and schedule
    Status,
    /// Show what each location has, and the sum
    Capacity,
    /// Take a version of an application through the locations in waves
    Deploy {
        /// An SDL or a manifest; `-` reads stdin
        file: PathBuf,
        /// The application
        #[arg(long, value_name = "NAME")]
        app: String,
        #[command(flatten)]
        pace: PaceArgs,
    },
    /// Take commit levels through the locations in waves
    Tune {
        #[command(flatten)]
        levels: CommitLevelArgs,
        #[command(flatten)]
        pace: PaceArgs,
    },
    /// Hold every location where it is
    Pause(ReleaseArg),
    /// Go on after a pause, or try again after a halt
    Resume(FollowedReleaseArgs),
    /// Go back to the previous version everywhere, also after the waves are done
    Abort(FollowedReleaseArgs),
    /// Close an application everywhere, with its volumes, for good
    Kill {
        /// The application
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: WaitArgs,
    },
}

// How a new release goes through its waves.
#[derive(Args)]
struct PaceArgs {
    /// The time for all waves, if every location keeps up
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    over: Duration,
    /// Print the waves and the timeline, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    waiting: WaitArgs,
}

// The release that a command acts on.
#[derive(Args)]
struct ReleaseArg {
    /// An application, or commit-levels [default: the only release under way]
    name: Option<String>,
}

// The release that a command acts on, and whether to follow it afterwards.
#[derive(Args)]
struct FollowedReleaseArgs {
    #[command(flatten)]
    release: ReleaseArg,
    #[command(flatten)]
    waiting: WaitArgs,
}

impl FleetArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let fleet = read_fleet_file(&self.fleet)?;
        let repeated = fleet.repeated_servers();
        if !repeated.is_empty() && self.subcommand.needs_distinct_servers() {
            return Err(CliError::command(FleetUsageError::RepeatedServers { messages: repeated }));
        }
        show_warnings(&repeated);
        self.subcommand.run(&fleet, self.output).await
    }
}

impl FleetSubcommand {
    /// Whether the command is refused if two locations are the same daemon. The others only warn of it.
    fn needs_distinct_servers(&self) -> bool {
        match self {
            Self::Deploy { pace, .. } | Self::Tune { pace, .. } => !pace.dry_run,
            Self::Capacity => true,
            Self::Status | Self::Pause(_) | Self::Resume(_) | Self::Abort(_) | Self::Kill { .. } => false,
        }
    }

    async fn run(self, fleet: &FleetFile, format: Format) -> Result<(), CliError> {
        match self {
            Self::Status => output::print(format, &status::collect(fleet).await, views::status),
            Self::Capacity => output::print(format, &capacity::collect(fleet).await, views::capacity),
            Self::Deploy { file, app, pace } => {
                let goal = ReleaseGoal::Run { document: input::read_document(&file)?.source().into() };
                start_release(fleet, app, goal, &pace, format).await
            }
            Self::Tune { levels, pace } => {
                let goal = ReleaseGoal::Levels { levels: levels.given(), allow_restarts: levels.allow_restarts };
                start_release(fleet, LEVELS_RELEASE_NAME.into(), goal, &pace, format).await
            }
            Self::Pause(release) => {
                let reply = driver::connect(fleet).await?.pause(driver::control_request(fleet, release.name)).await?;
                report_change(fleet, reply.into_inner(), &WaitArgs::default(), format).await
            }
            Self::Resume(FollowedReleaseArgs { release, waiting }) => {
                let reply = driver::connect(fleet).await?.resume(driver::control_request(fleet, release.name)).await?;
                report_change(fleet, reply.into_inner(), &waiting, format).await
            }
            Self::Abort(FollowedReleaseArgs { release, waiting }) => {
                let reply = driver::connect(fleet).await?.abort(driver::control_request(fleet, release.name)).await?;
                report_change(fleet, reply.into_inner(), &waiting, format).await
            }
            Self::Kill { name, yes, waiting } => {
                if !yes {
                    confirm_kill(&name, fleet)?;
                }
                let reply = driver::connect(fleet).await?.kill(driver::control_request(fleet, Some(name))).await?;
                report_change(fleet, reply.into_inner(), &waiting, format).await
            }
        }
    }
}

/// Reads the fleet file, and prints its diagnostics.
fn read_fleet_file(path: &Path) -> Result<FleetFile, CliError> {
    let bytes = input::read(path).map_err(|error| CliError::command(FleetUsageError::NoFleetFile(error)))?;
    let name = input::display_name(path);
    let absolute = path::absolute(path).map_err(CliError::command)?;
    let directory = absolute.parent().unwrap_or(&absolute);
    let (fleet, warnings) =
        FleetFile::parse(&bytes, directory).map_err(|refusal| diagnostics::refuse(&name, &refusal))?;
    diagnostics::show(&name, &warnings);
    Ok(fleet)
}

/// Starts to take the release `name` to `goal`, or in a dry run only prints how that would go.
async fn start_release(
    fleet: &FleetFile,
    name: String,
    goal: ReleaseGoal,
    pace: &PaceArgs,
    format: Format,
) -> Result<(), CliError> {
    let over_seconds = pace.over.as_secs().try_into().unwrap_or(u32::MAX);
    if pace.dry_run {
        let reply = driver::dry_run(fleet, name, goal, over_seconds).await?;
        show_warnings(&reply.warnings);
        output::note("This is a dry run, so nothing was changed.");
        return print_reply(&reply, format);
    }
    let reply = driver::submit(fleet, name, goal, over_seconds).await?;
    report_change(fleet, reply, &pace.waiting, format).await
}

/// Prints the driving daemon's `reply` to a change. With `--wait`, it first follows the release to its end.
async fn report_change(
    fleet: &FleetFile,
    mut reply: FleetReply,
    waiting: &WaitArgs,
    format: Format,
) -> Result<(), CliError> {
    show_warnings(&reply.warnings);
    if !reply.changed {
        output::note("It was like this already, so nothing was changed.");
    }
    let release = reply.release.get_or_insert_default();
    let verdict = waiting.wait_for(wait::follow(fleet, release), ReleaseWaitError::TimedOut).await;
    print_reply(&reply, format)?;
    verdict
}

fn print_reply(reply: &FleetReply, format: Format) -> Result<(), CliError> {
    output::print(format, reply, |reply| reply.release.as_ref().map(views::release).unwrap_or_default())
}

fn show_warnings(warnings: &[String]) {
    for warning in warnings {
        output::note(format_args!("warning: {warning}"));
    }
}

/// Has the user type the application's name. With no terminal to ask on, the kill is refused.
fn confirm_kill(application: &str, fleet: &FleetFile) -> Result<(), CliError> {
    let locations = fleet.locations.len();
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        output::note(format_args!("This {}. Type its name to go on:", kill_effect(application, locations)));
        io::stdin().read_line(&mut answer)?;
    }
    if answer.trim() == application {
        return Ok(());
    }
    Err(CliError::command(FleetUsageError::KillNotConfirmed { application: application.into(), locations }))
}

fn kill_effect(application: &str, locations: usize) -> String {
    format!("closes {application} in {locations} locations, with its volumes, and the name cannot be used again")
}
