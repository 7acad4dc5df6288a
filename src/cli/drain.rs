//! `leasehold drain` and `leasehold undrain`: move every lease off a node, and put the node back in service.

use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::common::{
    connection::{ClientArgs, is_transient},
    error::CliError,
    figures::owner_and_sequences,
    output,
    table::table,
};
use crate::{
    base::time::{add_duration, parse_duration, show_duration},
    client::{
        dial::DaemonConnection,
        proto::wire::{self, DrainStatus, PodMove},
    },
    drain::survey::DrainState,
};

const POLL_PERIOD: Duration = Duration::from_millis(500);

/// Why a drain that was waited for has not emptied its node.
#[derive(Debug, thiserror::Error)]
enum DrainError {
    #[error("not done after {}; the daemon goes on, and `leasehold drain {node} --plan` shows what is left", show_duration(*.timeout))]
    TimedOut { timeout: Duration, node: String },
    #[error("some pods cannot move; the node stays cordoned, and each moves once it can")]
    Blocked,
    #[error("someone has ended the drain")]
    Ended,
}

/// The value of `--at` is neither a time nor a duration.
#[derive(Debug, thiserror::Error)]
#[error("write a time with its zone, such as 2030-01-31T22:00:00Z, or how long from now, such as 12h")]
struct InvalidTime;

// The two commands, which stand at the top level.
#[derive(Subcommand)]
pub(super) enum DrainSubcommand {
    /// Cordon a node and move its leases, one replica of a service at a time; exit 1 if some cannot move
    Drain(ClientArgs<DrainArgs>),
    /// Call a node's drain off or end it, and sell its room again
    Undrain(ClientArgs<NodeArgs>),
}

// The node that a command is about.
#[derive(Args)]
pub(super) struct NodeArgs {
    /// The node's name
    node: String,
}

// The arguments of `drain`.
#[derive(Args)]
pub(super) struct DrainArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Only show each lease there: whether it fits elsewhere, what ties it, and the downtime to expect
    #[arg(long, conflicts_with_all = ["at", "no_wait", "timeout"])]
    plan: bool,
    /// Announce it to the leases now, and begin at this time or after this long
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Return once the drain has begun
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for the node to be empty
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

fn parse_time(text: &str) -> Result<Timestamp, InvalidTime> {
    let from_now = || parse_duration(text).ok().map(|delay| add_duration(Timestamp::now(), delay));
    text.parse().ok().or_else(from_now).ok_or(InvalidTime)
}

impl DrainSubcommand {
    pub async fn run(self) -> Result<(), CliError> {
        match self {
            Self::Drain(command) => drain(command).await,
            Self::Undrain(ClientArgs { args: NodeArgs { node }, output, connection }) => {
                let status =
                    connection.connect().await?.nodes().undrain(wire::NodeRequest { node }).await?.into_inner();
                output::print(output, &status, headline)
            }
        }
    }
}

async fn drain(ClientArgs { args, output, connection }: ClientArgs<DrainArgs>) -> Result<(), CliError> {
    let daemon = connection.connect().await?;
    let node = args.target.node;
    if args.plan {
        let status = daemon.nodes().survey(wire::NodeRequest { node }).await?.into_inner();
        return output::print(output, &status, status_view);
    }
    let at = args.at.map(|at| at.to_string()).unwrap_or_default();
    let mut status = daemon.nodes().drain(wire::DrainRequest { node, at }).await?.into_inner();
    if args.no_wait || is_in(&status, DrainState::Scheduled) {
        return output::print(output, &status, status_view);
    }
    let outcome = follow(&daemon, &mut status, args.timeout).await;
    output::print(output, &status, status_view)?;
    outcome
}

fn is_in(status: &DrainStatus, state: DrainState) -> bool {
    status.state == state.as_str()
}

/// Keeps `status` up to date until the drain has done all that it can, and tells of each pod that leaves.
async fn follow(daemon: &DaemonConnection, status: &mut DrainStatus, timeout: Duration) -> Result<(), CliError> {
    let deadline = Instant::now() + timeout;
    while is_in(status, DrainState::Draining) {
        if Instant::now() >= deadline {
            return Err(CliError::command(DrainError::TimedOut { timeout, node: status.node.clone() }));
        }
        sleep(POLL_PERIOD).await;
        let latest = match daemon.nodes().survey(wire::NodeRequest { node: status.node.clone() }).await {
            Ok(reply) => reply.into_inner(),
            Err(error) if is_transient(&error) => continue,
            Err(error) => return Err(error.into()),
        };
        let is_still_there =
            |old: &&PodMove| latest.pods.iter().any(|new| (&new.namespace, &new.pod) == (&old.namespace, &old.pod));
        for gone in status.pods.iter().filter(|old| !is_still_there(old)) {
            output::note(format_args!("{} of {} has left", gone.pod, lease_of(gone)));
        }
        *status = latest;
    }
    if is_in(status, DrainState::Drained) {
        Ok(())
    } else if is_in(status, DrainState::Blocked) {
        Err(CliError::command(DrainError::Blocked))
    } else {
        Err(CliError::command(DrainError::Ended))
    }
}

fn headline(status: &DrainStatus) -> String {
    let node = &status.node;
    if is_in(status, DrainState::Scheduled) {
        format!("Node {node} is drained from {}. Its room is not sold, and its leases are told.", status.at)
    } else if is_in(status, DrainState::Drained) {
        format!("Node {node} is cordoned and has no lease's pod. `kubectl drain {node}` moves the other pods.")
    } else if !is_in(status, DrainState::InService) {
        format!("Node {node} is cordoned, and has been draining since {}.", status.at)
    } else if status.is_cordoned {
        format!("Node {node} has no drain, and is cordoned; `kubectl uncordon {node}` opens it.")
    } else {
        format!("Node {node} is in service.")
    }
}

/// The shortest name of the pod's lease.
fn lease_of(pod: &PodMove) -> String {
    let (_, sequences) = owner_and_sequences(&pod.lease);
    if sequences.is_empty() { pod.namespace.clone() } else { sequences }
}

fn status_view(status: &DrainStatus) -> String {
    let mut lines = vec![headline(status)];
    let mut pods: Vec<&PodMove> = status.pods.iter().collect();
    pods.sort_by_key(|pod| (&pod.namespace, &pod.pod));
    if !pods.is_empty() {
        let rows = pods.iter().map(|pod| {
            let ties = if pod.ties.is_empty() { "-".into() } else { pod.ties.join(", ") };
            [lease_of(pod), pod.pod.clone(), pod.state.clone(), ties, pod.downtime.clone()]
        });
        lines.push(format!("\n{}", table(["LEASE", "POD", "STATE", "TIED TO", "DOWNTIME"], rows)));
    } else if !is_in(status, DrainState::Drained) {
        lines.push("It has no lease's pod.".into());
    }
    let reasons = pods
        .iter()
        .filter(|pod| !pod.reason.is_empty())
        .map(|pod| format!("{} of {}: {}", pod.pod, lease_of(pod), pod.reason));
    let volumes = status.idle_volumes.iter().map(|lease| format!("{lease} has a volume on the node, and no pod there"));
    let notes: Vec<String> = reasons.chain(volumes).collect();
    if !notes.is_empty() {
        lines.push(format!("\n{}", notes.join("\n")));
    }
    lines.join("\n")
}
