//! `--wait`: follows a change to its end, and shows each service's progress on stderr.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tonic::Code;

use super::{
    Failure,
    connection::{Client, is_transient},
    output, views,
};
use crate::client::proto::wire::{self, ChangeReply, LeaseStatus};

const RECONNECT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// The change's revision is deployed.
    Deployed,
    Running,
    Stopped,
    Closed,
}

/// The last status seen, and whether the goal was reached.
pub(super) async fn until(
    client: &mut Client,
    change: &ChangeReply,
    goal: Goal,
    limit: Duration,
) -> (Option<LeaseStatus>, Result<(), Failure>) {
    let (mut last, mut progress) = (None, Progress::default());
    let follow = async {
        loop {
            match follow(client, change, goal, &mut last, &mut progress).await {
                // With no retention, a closed lease's record goes at once.
                Err(status) if status.code() == Code::NotFound && goal == Goal::Closed => return Ok(()),
                // The daemon is restarting, and the rollout goes on without it.
                Err(status) if is_transient(&status) => {
                    tokio::time::sleep(RECONNECT).await;
                }
                ended => return ended?.map_err(Failure::Refused),
            }
        }
    };
    let verdict = tokio::time::timeout(limit, follow).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(limit);
        Err(Failure::Refused(format!(
            "not done after {limit}; the daemon goes on, and `leasehold watch {}` follows it",
            change.namespace
        )))
    });
    let _ = progress.bars.clear();
    (last, verdict)
}

async fn follow(
    client: &mut Client,
    change: &ChangeReply,
    goal: Goal,
    last: &mut Option<LeaseStatus>,
    progress: &mut Progress,
) -> Result<Result<(), String>, tonic::Status> {
    let mut statuses = client.watch(wire::LeaseRequest { lease: change.lease.clone() }).await?.into_inner();
    while let Some(status) = statuses.message().await? {
        progress.show(&status);
        if let Some(verdict) = judge(last.insert(status), change, goal) {
            return Ok(verdict);
        }
    }
    Err(tonic::Status::unavailable("the stream ended"))
}

/// `None` while the change is under way.
fn judge(status: &LeaseStatus, change: &ChangeReply, goal: Goal) -> Option<Result<(), String>> {
    let state = status.state.as_str();
    let overtaken =
        || Some(Err(format!("the lease is now {state}: {}", status.message).trim_end_matches([':', ' ']).into()));
    if matches!(state, "Unrecorded" | "Unreadable") && goal != Goal::Closed {
        return overtaken();
    }
    if status.observed_generation < change.generation {
        return None;
    }
    let wanted = status.revision.as_ref().map_or(0, |revision| revision.number);
    let all_up = status.services.iter().all(|service| service.ready >= service.count);
    match (goal, state) {
        (Goal::Closed, _) => (state == "Closed").then_some(Ok(())),
        (Goal::Stopped, "Suspended") => (!has_pods(status)).then_some(Ok(())),
        (Goal::Stopped, _) | (_, "Suspended" | "Closing" | "Closed") => overtaken(),
        (Goal::Running, _) => (state == "Running" || (state == "Failed" && all_up)).then_some(Ok(())),
        _ if status.deployed_revision == change.revision => Some(Ok(())),
        _ if wanted > change.revision => {
            Some(Err(format!("revision {} was superseded by revision {wanted}", change.revision)))
        }
        (_, "Failed") => Some(Err(status.message.clone())),
        _ => None,
    }
}

fn has_pods(status: &LeaseStatus) -> bool {
    let of_services = status.services.iter().flat_map(|service| &service.pods);
    of_services.chain(&status.proofs).chain(&status.other_pods).next().is_some()
}

/// Bars on a terminal; elsewhere a line for each change.
#[derive(Default)]
struct Progress {
    bars: MultiProgress,
    shown: BTreeMap<String, (String, Option<ProgressBar>)>,
}

impl Progress {
    fn show(&mut self, status: &LeaseStatus) {
        for service in &status.services {
            self.update(&service.name, (service.ready.min(service.updated), service.count), views::progress(service));
        }
        for prepull in &status.proofs {
            self.update(&prepull.name, (0, 1), format!("pulling the new image first: {}", prepull.state));
        }
        if status.state == "Deploying" && !status.message.is_empty() {
            self.update("lease", (0, 1), status.message.clone());
        }
    }

    fn update(&mut self, name: &str, (done, total): (u32, u32), line: String) {
        let (shown, bar) = self.shown.entry(name.into()).or_insert_with(|| {
            let bar = io::stderr().is_terminal().then(|| {
                let style = ProgressStyle::with_template("{spinner} {prefix:16} {bar:20} {wide_msg}");
                let bar = self
                    .bars
                    .add(ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
                bar.enable_steady_tick(Duration::from_millis(120));
                bar.with_prefix(name.to_owned())
            });
            (String::new(), bar)
        });
        match bar {
            Some(bar) => {
                bar.set_length(total.into());
                bar.set_position(done.into());
                bar.set_message(line.clone());
            }
            None if *shown != line => output::note(format_args!("{name}: {line}")),
            None => {}
        }
        *shown = line;
    }
}
