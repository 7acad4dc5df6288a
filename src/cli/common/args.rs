//! Arguments that several commands have.

use std::{error::Error, time::Duration};

use clap::Args;

use super::error::CliError;
use crate::{base::time::parse_duration, client::proto::wire, record::tuning::Levels, settings::commit::CommitLevel};

// The lease that a command acts on.
#[derive(Args)]
pub(crate) struct LeaseArg {
    /// The lease: its dseq, its id, its namespace, a hostname, :NODE-PORT or a leased IP
    #[arg(value_name = "ID")]
    pub lease: String,
}

// Why a command is given.
#[derive(Args, Default)]
pub(crate) struct ReasonArg {
    /// Why; it is kept in the lease's history
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

// The arguments of a command that acts on a lease and has no others.
#[derive(Args)]
pub(crate) struct LeaseAndReason {
    #[command(flatten)]
    pub target: LeaseArg,
    #[command(flatten)]
    pub why: ReasonArg,
}

// The conditions that select leases.
#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Only this owner's leases
    #[arg(long, value_name = "ADDRESS")]
    owner: Option<String>,
    /// Only leases in one of these states, such as Failed, or that are serving, partial or down
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    states: Vec<String>,
    /// Only leases with a pod on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only leases with this image, in any spelling; * stands for any text
    #[arg(long, value_name = "PATTERN")]
    image: Option<String>,
}

impl FilterArgs {
    pub fn request(&self) -> wire::ListRequest {
        let text = |given: &Option<String>| given.clone().unwrap_or_default();
        wire::ListRequest {
            owner: text(&self.owner),
            states: self.states.clone(),
            node: text(&self.node),
            image: text(&self.image),
        }
    }
}

// The arguments of a command that has none of its own.
#[derive(Args)]
pub(crate) struct NoArgs {}

// Whether and how long to follow a change that goes in waves.
#[derive(Args, Default)]
pub(crate) struct WaitArgs {
    /// Follow the change to its end, and fail if it halts
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the change itself goes on [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl WaitArgs {
    /// Runs `follow` if `--wait` was given, and fails with `timed_out` if it outlasts `--timeout`.
    pub async fn wait_for(
        &self,
        follow: impl Future<Output = Result<(), CliError>>,
        timed_out: impl Error + Send + Sync + 'static,
    ) -> Result<(), CliError> {
        if !self.wait {
            return Ok(());
        }
        let verdict = tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), follow).await;
        verdict.unwrap_or_else(|_| Err(CliError::command(timed_out)))
    }
}

// The commit levels to change to.
#[derive(Args)]
pub(crate) struct CommitLevelArgs {
    /// The CPU level, from 1 to 100. A level that is not given stays as it is
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    cpu: Option<CommitLevel>,
    /// The memory level
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    memory: Option<CommitLevel>,
    /// The level of ephemeral storage
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    storage: Option<CommitLevel>,
    /// How many time-sliced shares of each GPU to sell
    #[arg(long, value_name = "LEVEL", value_parser = CommitLevel::parse)]
    gpu: Option<CommitLevel>,
    /// Give new pods to services that cannot be resized, or that other settings have changed
    #[arg(long)]
    pub allow_restarts: bool,
}

impl CommitLevelArgs {
    /// The levels that were given.
    pub fn given(&self) -> Levels {
        Levels { cpu: self.cpu, memory: self.memory, storage: self.storage, gpu: self.gpu }
    }
}
