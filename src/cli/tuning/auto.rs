//! `leasehold tune auto`: turns the autopilot on and off, and shows what it has decided.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};

use super::{advise::RiskArgs, views};
use crate::{
    base::time::{parse_duration, show_duration, whole_seconds},
    cli::common::{
        args::NoArgs,
        connection::ClientArgs,
        error::CliError,
        figures::commit_levels,
        output::{self, facts},
        table::table,
    },
    client::proto::wire::{self, TuneControl, TuneStatus},
    record::tuning::Levels,
    settings::commit::CommitLevel,
    usage::verdict::show_risk,
};

// The arguments of `tune auto`, which shows the autopilot if it is given no command.
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct AutoArgs {
    #[command(subcommand)]
    command: Option<AutoSubcommand>,
    #[command(flatten)]
    show: ClientArgs<NoArgs>,
}

// The commands under `tune auto`.
#[derive(Subcommand)]
enum AutoSubcommand {
    /// Follow the advice within these bounds; no pod is restarted
    On(Box<ClientArgs<PolicyArgs>>),
    /// Go on after a manual `tune` has paused it
    Resume(ClientArgs<NoArgs>),
    /// Stop; the levels stay as they are
    Off(ClientArgs<NoArgs>),
}

// The arguments of `tune auto on`.
#[derive(Args)]
#[command(group = ArgGroup::new("highest").required(true).multiple(true))]
struct PolicyArgs {
    /// The highest CPU level. Without it, that level is left alone
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, group = "highest")]
    max_cpu: Option<CommitLevel>,
    /// The highest memory level. Without it, that level is left alone
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, group = "highest")]
    max_memory: Option<CommitLevel>,
    /// The lowest CPU level that it goes down to [default: 1]
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, requires = "max_cpu")]
    min_cpu: Option<CommitLevel>,
    /// The lowest memory level that it goes down to [default: 1]
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse, requires = "max_memory")]
    min_memory: Option<CommitLevel>,
    #[command(flatten)]
    risks: RiskArgs,
    /// The least time between two rises of a level [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    rise_every: Option<Duration>,
    /// How long each wave of a rise is watched [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    soak: Option<Duration>,
    /// How many leases of one wave may fail without undoing the rise
    #[arg(long, value_name = "LEASES", default_value_t = 0)]
    tolerate: u32,
    /// Record what it would do, and change no level
    #[arg(long)]
    dry_run: bool,
}

impl PolicyArgs {
    fn request(&self) -> wire::AutopilotRequest {
        let policy = wire::AutopilotPolicy {
            max: Some(Levels { cpu: self.max_cpu, memory: self.max_memory, ..Levels::default() }.into()),
            min: Some(Levels { cpu: self.min_cpu, memory: self.min_memory, ..Levels::default() }.into()),
            cpu_risk: self.risks.cpu_risk.map(f64::from),
            memory_risk: self.risks.memory_risk.map(f64::from),
            rise_seconds: self.rise_every.map(whole_seconds),
            soak_seconds: self.soak.map(whole_seconds),
            tolerate: self.tolerate,
        };
        wire::AutopilotRequest { policy: Some(policy), dry_run: self.dry_run }
    }
}

impl AutoArgs {
    pub async fn run(self) -> Result<(), CliError> {
        let (format, status) = match self.command {
            None => (self.show.output, self.show.connection.connect().await?.tuner().status(TuneControl {}).await?),
            Some(AutoSubcommand::On(on)) => {
                (on.output, on.connection.connect().await?.tuner().start_autopilot(on.args.request()).await?)
            }
            Some(AutoSubcommand::Resume(ClientArgs { output, connection, .. })) => {
                (output, connection.connect().await?.tuner().resume_autopilot(TuneControl {}).await?)
            }
            Some(AutoSubcommand::Off(ClientArgs { output, connection, .. })) => {
                (output, connection.connect().await?.tuner().stop_autopilot(TuneControl {}).await?)
            }
        };
        output::print(format, status.get_ref(), view)
    }
}

fn view(status: &TuneStatus) -> String {
    let Some(autopilot) = &status.autopilot else {
        return "The autopilot is off. `leasehold tune auto on --max-cpu LEVEL --dry-run` shows what it would do."
            .into();
    };
    let policy = autopilot.policy.unwrap_or_default();
    let min = commit_levels(policy.min);
    let max = commit_levels(policy.max);
    let bounds = |min: Option<CommitLevel>, max: Option<CommitLevel>, risk: Option<f64>| match min.zip(max) {
        Some((min, max)) => format!("from {min} to {max}, at a risk of {}", show_risk(risk.unwrap_or_default())),
        None => "left alone".into(),
    };
    let duration = |seconds: Option<u32>| show_duration(Duration::from_secs(seconds.unwrap_or_default().into()));
    let mode = match autopilot.mode.as_str() {
        "DryRun" => "a dry run, which changes no level",
        "Paused" => "Paused; `leasehold tune auto resume` goes on",
        other => other,
    };
    let summary = facts([
        ("Autopilot", mode.into()),
        ("CPU", bounds(min.cpu, max.cpu, policy.cpu_risk)),
        ("Memory", bounds(min.memory, max.memory, policy.memory_risk)),
        ("Rises", format!("{} apart, with a soak of {}", duration(policy.rise_seconds), duration(policy.soak_seconds))),
    ]);
    let rows = autopilot.decisions.iter().map(|made| [made.at.clone(), made.action.clone(), made.reason.clone()]);
    [summary, views::levels_in_effect(status), table(["TIME", "DECISION", "REASON"], rows)].join("\n\n")
}
