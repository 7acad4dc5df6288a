//! `--wait`: follows a change to a lease until it has reached its goal, or no longer can.

use std::time::Duration;

use tonic::{Code, Status};

use super::{goal::LeaseGoal, progress::ProgressDisplay};
use crate::{
    cli::common::{connection::is_transient, error::CliError},
    client::{
        dial::DaemonConnection,
        proto::wire::{self, ChangeReply, LeaseStatus},
    },
};

const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// How long a command without `--wait` waits for the state that follows from it.
const STATUS_DEADLINE: Duration = Duration::from_secs(1);

/// Why a change that was waited for did not reach its goal.
#[derive(Debug, thiserror::Error)]
enum LeaseWaitError {
    #[error(
        "not done after {}; the daemon goes on, and `leasehold watch {namespace}` follows it",
        humantime::format_duration(*.timeout)
    )]
    TimedOut { timeout: Duration, namespace: String },
    /// Something else has put the lease into a state from which the goal is not reached.
    #[error("{}", format!("the lease is now {state}: {message}").trim_end_matches([':', ' ']))]
    Overtaken { state: String, message: String },
    #[error("revision {revision} was superseded by revision {newer}")]
    Superseded { revision: u32, newer: u32 },
    /// The revision failed, and `message` is the lease's own explanation.
    #[error("{message}")]
    Failed { message: String },
}

/// Follows one change through the daemon's stream of statuses, and shows its progress.
pub(super) struct ChangeWaiter<'a> {
    daemon: &'a DaemonConnection,
    change: &'a ChangeReply,
    goal: LeaseGoal,
    progress: ProgressDisplay,
    /// The latest status that the daemon has sent.
    last_status: Option<LeaseStatus>,
}

impl<'a> ChangeWaiter<'a> {
    pub fn new(daemon: &'a DaemonConnection, change: &'a ChangeReply, goal: LeaseGoal) -> Self {
        Self { daemon, change, goal, progress: ProgressDisplay::default(), last_status: None }
    }

    /// Waits up to `timeout` for the goal to be reached.
    pub async fn wait(&mut self, timeout: Duration) -> Result<(), CliError> {
        let verdict = tokio::time::timeout(timeout, self.follow()).await;
        self.progress.clear();
        verdict.unwrap_or_else(|_| {
            Err(CliError::command(LeaseWaitError::TimedOut { timeout, namespace: self.change.namespace.clone() }))
        })
    }

    /// Ends the progress display, and returns the latest status that the daemon has sent.
    pub fn into_last_status(self) -> Option<LeaseStatus> {
        self.last_status
    }

    /// Watches the lease until there is a verdict, and watches again whenever the stream breaks.
    async fn follow(&mut self) -> Result<(), CliError> {
        loop {
            match self.watch().await {
                Ok(verdict) => return verdict.map_err(CliError::command),
                // With no retention, a closed lease's record goes at once.
                Err(status) if status.code() == Code::NotFound && self.goal == LeaseGoal::Closed => return Ok(()),
                // The daemon is restarting, and the rollout goes on without it.
                Err(status) if is_transient(&status) => tokio::time::sleep(RECONNECT_DELAY).await,
                Err(status) => return Err(status.into()),
            }
        }
    }

    /// Reads one stream of statuses, and returns the verdict. The outer error is that of the stream.
    async fn watch(&mut self) -> Result<Result<(), LeaseWaitError>, Status> {
        let request = wire::LeaseRequest::of(self.change.lease.clone());
        let mut statuses = self.daemon.operator().watch(request).await?.into_inner();
        while let Some(status) = statuses.message().await? {
            // Before the change is seen, and once it has failed, the services are those of another revision.
            let is_of_another_revision = self.goal == LeaseGoal::Deployed && status.state == "Failed";
            if status.observed_generation >= self.change.generation && !is_of_another_revision {
                self.progress.show(&status);
            }
            let verdict = judge(&status, self.change, self.goal);
            self.last_status = Some(status);
            if let Some(verdict) = verdict {
                return Ok(verdict);
            }
        }
        Err(Status::unavailable("the stream ended"))
    }
}

/// The lease's first status that reflects `change`, if the daemon sends one soon.
pub(super) async fn status_after(daemon: &DaemonConnection, change: &ChangeReply) -> Option<LeaseStatus> {
    let first_current = async {
        let mut statuses =
            daemon.operator().watch(wire::LeaseRequest::of(change.lease.clone())).await.ok()?.into_inner();
        loop {
            let status = statuses.message().await.ok()??;
            if status.observed_generation >= change.generation {
                return Some(status);
            }
        }
    };
    tokio::time::timeout(STATUS_DEADLINE, first_current).await.ok()?
}

/// Decides from `status` whether `change` has reached its `goal`. It returns `None` while the change is under way.
fn judge(status: &LeaseStatus, change: &ChangeReply, goal: LeaseGoal) -> Option<Result<(), LeaseWaitError>> {
    let state = status.state.as_str();
    let overtaken = || Some(Err(LeaseWaitError::Overtaken { state: state.into(), message: status.message.clone() }));
    if matches!(state, "Unrecorded" | "Unreadable") && goal != LeaseGoal::Closed {
        return overtaken();
    }
    if status.observed_generation < change.generation {
        return None;
    }
    let wanted_revision = status.revision.as_ref().map_or(0, |revision| revision.number);
    let is_all_ready = status.services.iter().all(|service| service.ready >= service.count);
    let is_reached = match (goal, state) {
        (LeaseGoal::Closed, _) => state == "Closed",
        (LeaseGoal::Stopped, "Suspended") => !has_pods(status),
        (LeaseGoal::Stopped, _) | (_, "Suspended" | "Closing" | "Closed") => return overtaken(),
        (LeaseGoal::Running, _) => state == "Running" || (state == "Failed" && is_all_ready),
        (LeaseGoal::Deployed, _) if status.deployed_revision == change.revision => true,
        (LeaseGoal::Deployed, _) if wanted_revision > change.revision => {
            return Some(Err(LeaseWaitError::Superseded { revision: change.revision, newer: wanted_revision }));
        }
        (LeaseGoal::Deployed, "Failed") => {
            return Some(Err(LeaseWaitError::Failed { message: status.message.clone() }));
        }
        (LeaseGoal::Deployed, _) => false,
    };
    if is_reached { Some(Ok(())) } else { None }
}

fn has_pods(status: &LeaseStatus) -> bool {
    let has_service_pods = status.services.iter().any(|service| !service.pods.is_empty());
    has_service_pods || !status.proofs.is_empty() || !status.other_pods.is_empty()
}
