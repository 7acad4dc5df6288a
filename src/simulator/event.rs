//! What can happen in a sequence, and the sentence that tells it.

use std::fmt;

use super::tenant_file::Edit;
use crate::{builder::object::Kind, intake::rollout_control::RolloutCommand};

/// The leases of a sequence. Commands go to the main one; the other two compete for its hostname.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lease {
    Main,
    /// Another lease of the same owner.
    Twin,
    /// A lease of another tenant.
    Stranger,
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Main => "the lease",
            Self::Twin => "the owner's other lease",
            Self::Stranger => "a stranger's lease",
        })
    }
}

/// What a write to the API server meets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A 503, and nothing is stored.
    Unavailable,
    /// A 422 that quotes the object, and nothing is stored.
    Invalid,
    /// The write is stored, and its reply never comes.
    ReplyLost,
    /// The daemon is killed just before it sends the write.
    KilledBefore,
    /// The write is stored, and the daemon is killed before the reply.
    KilledAfter,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::Unavailable, Self::Invalid, Self::ReplyLost, Self::KilledBefore, Self::KilledAfter];
}

/// A part of the cluster that can fall behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Watches,
    Controllers,
    Kubelet,
}

/// A field of a pod template whose default is `true`, and which Leasehold sets to `false`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hardening {
    AutomountServiceAccountToken,
    EnableServiceLinks,
    AllowPrivilegeEscalation,
}

impl Hardening {
    pub const ALL: [Self; 3] =
        [Self::AutomountServiceAccountToken, Self::EnableServiceLinks, Self::AllowPrivilegeEscalation];

    /// The JSON pointer of the object that has the field in a workload, and the field's name.
    pub fn place(self) -> (&'static str, &'static str) {
        match self {
            Self::AutomountServiceAccountToken => ("/spec/template/spec", "automountServiceAccountToken"),
            Self::EnableServiceLinks => ("/spec/template/spec", "enableServiceLinks"),
            Self::AllowPrivilegeEscalation => {
                ("/spec/template/spec/containers/0/securityContext", "allowPrivilegeEscalation")
            }
        }
    }
}

/// What someone does to the main lease's objects behind the daemon's back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drift {
    /// Deletes every object of this kind.
    Delete(Kind),
    /// Opens the lease's network policy to all.
    WidenPolicy,
    /// Removes a field from this service's pod template.
    RemoveField(&'static str, Hardening),
    /// Sets the number of this service's replicas.
    Scale(&'static str, u32),
}

/// What the operator asks of the commit levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TuneAction {
    Apply {
        cpu: u32,
        allow_restarts: bool,
    },
    Pause,
    Resume,
    Abort,
    /// Turns the autopilot on, and lets the advice be this CPU level from then on.
    Auto {
        advised_cpu: u32,
    },
    AutoOff,
}

/// Which nodes an event is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nodes {
    /// The node of this service's first pod.
    Of(&'static str),
    All,
}

impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(service) => write!(f, "the node of {service}"),
            Self::All => f.write_str("every node"),
        }
    }
}

/// What happens to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeEvent {
    Cordon,
    Lose,
    Drain,
    /// The operator announces a drain for 10 minutes later.
    Announce,
    /// The node comes back, is undrained and is uncordoned.
    Mend,
}

/// What an order asks for besides a small replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    /// A volume, in a class whose size nothing tells.
    Volume,
    /// An IP, of which the cluster has no pool.
    LeasedIp,
}

/// One thing that happens in a sequence: a command, a disruption, a fault, or the passing of time.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The tenant edits these services and deploys.
    Deploy(Vec<(&'static str, Edit)>),
    /// The tenant edits these services, runs `plan`, and deploys.
    PlanAndDeploy(Vec<(&'static str, Edit)>),
    Rollback(Option<u32>),
    /// The tenant restarts one service, or all.
    Restart(Option<&'static str>),
    Suspend,
    Resume,
    Close(Lease),
    /// The operator blocks the main lease's owner.
    Block {
        suspend: bool,
    },
    Unblock {
        resume: bool,
    },
    /// The operator runs a command in a pod, which the audit trail notes.
    Exec,
    Steer(RolloutCommand),
    Retry,
    Tune(TuneAction),
    /// The request that came this many before the latest is sent again with its id, as after a lost reply.
    SendAgain(usize),
    /// The Go provider deploys the edited file, and the operator adopts it.
    Adopt(Vec<(&'static str, Edit)>),
    /// This lease deploys a file that asks for the main lease's hostname.
    RivalDeploys(Lease),
    MigrateHostTo(Lease),
    /// The daemon looks the hostname up for each lease, and finds that it points here. Its TXT record names the owners
    /// of these leases.
    LookUpHost(&'static [Lease]),

    /// The bidder asks whether it may bid on an order.
    Order(Extra),

    Node(Nodes, NodeEvent),
    Drift(Drift),
    Evict(&'static str),
    /// The daemon reads from the chain that the lease is being reclaimed, and that its funds are low.
    Notice,
    /// The version that the service runs now crashes from here on.
    StartCrashing(&'static str),
    /// The Secret of the revision that came this many before the wanted one is deleted.
    LoseRevision(usize),
    /// A cron job deletes every pod that has ended.
    SweepFinishedPods,
    /// Once everything has settled, all records are backed up, deleted, and restored with no status.
    Restore,
    /// The main lease's records are backed up.
    BackUp,
    /// Once everything has settled, they are replaced by that backup. The checker cannot follow a lease back in time, so
    /// this ends the sequence.
    RestoreOldBackup,

    /// The daemon's write after this many more meets the fault.
    FailWrite(u32, Fault),
    /// An admission webhook refuses every write of this kind, until [`Self::StopRefusing`].
    Refuse(Kind),
    StopRefusing,
    /// The watch of this kind is forbidden, until [`Self::MendWatch`].
    BreakWatch(Kind),
    MendWatch,
    /// A pod of the Go provider runs beside the daemon, until [`Self::GoProviderStops`].
    GoProviderReturns,
    GoProviderStops,
    /// This part does nothing for this many rounds.
    Lag(Part, u32),
    /// The daemon plans, and acts on that plan only in the next round.
    SlowReconcile,
    RestartDaemon,
    RestartDaemonWithOtherSettings,
    /// The daemon is down for this many minutes.
    Outage(u64),

    /// The daemon, the controllers and the kubelet each take this many steps.
    Rounds(u32),
    /// Rounds go on until nothing more is about to happen.
    Settle,
    Minutes(u64),
}

fn write_edits(f: &mut fmt::Formatter<'_>, sentence: &str, edits: &[(&str, Edit)]) -> fmt::Result {
    f.write_str(sentence)?;
    for (index, (service, edit)) in edits.iter().enumerate() {
        let separator = if index == 0 { ":" } else { "," };
        write!(f, "{separator} {service} {edit}")?;
    }
    Ok(())
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deploy(edits) => write_edits(f, "the tenant deploys", edits),
            Self::PlanAndDeploy(edits) => write_edits(f, "the tenant runs `plan` and deploys", edits),
            Self::Rollback(None) => write!(f, "the tenant rolls back"),
            Self::Rollback(Some(number)) => write!(f, "the tenant rolls back to revision {number}"),
            Self::Restart(service) => write!(f, "the tenant restarts {}", service.unwrap_or("every service")),
            Self::Suspend => write!(f, "the operator suspends the lease"),
            Self::Resume => write!(f, "the operator resumes the lease"),
            Self::Block { suspend } => {
                write!(f, "the operator runs `block owner{}`", if *suspend { " --suspend" } else { "" })
            }
            Self::Unblock { resume } => {
                write!(f, "the operator runs `unblock owner{}`", if *resume { " --resume" } else { "" })
            }
            Self::Exec => write!(f, "the operator runs `exec`"),
            Self::Close(lease) => write!(f, "{lease} is closed"),
            Self::Steer(command) => {
                let command = match command {
                    RolloutCommand::Promote => "promote",
                    RolloutCommand::PromoteFully => "promote --full",
                    RolloutCommand::Pause => "pause",
                    RolloutCommand::Resume => "resume",
                    RolloutCommand::Abort => "abort",
                };
                write!(f, "the tenant runs `rollout {command}`")
            }
            Self::Retry => write!(f, "the tenant runs `rollout retry`"),
            Self::Tune(TuneAction::Apply { cpu, allow_restarts }) => {
                let flag = if *allow_restarts { " --allow-restarts" } else { "" };
                write!(f, "the operator runs `tune apply --cpu {cpu}{flag}`")
            }
            Self::Tune(TuneAction::Auto { advised_cpu }) => {
                write!(f, "the operator runs `tune auto on`, and the advice is --cpu {advised_cpu}")
            }
            Self::Tune(TuneAction::AutoOff) => write!(f, "the operator runs `tune auto off`"),
            Self::Tune(TuneAction::Pause) => write!(f, "the operator runs `tune pause`"),
            Self::Tune(TuneAction::Resume) => write!(f, "the operator runs `tune resume`"),
            Self::Tune(TuneAction::Abort) => write!(f, "the operator runs `tune abort`"),
            Self::SendAgain(0) => write!(f, "the last request is sent again"),
            Self::SendAgain(back) => write!(f, "the request {back} before the last is sent again"),
            Self::Adopt(edits) => write_edits(f, "the lease is adopted from the Go provider", edits),
            Self::RivalDeploys(lease) => write!(f, "{lease} asks for the hostname"),
            Self::MigrateHostTo(lease) => write!(f, "the hostname is migrated to {lease}"),
            Self::LookUpHost(named) => {
                write!(f, "the hostname is looked up, and its TXT record names the owners of {named:?}")
            }
            Self::Order(extra) => write!(f, "an order comes that also asks for: {extra:?}"),
            Self::Node(nodes, NodeEvent::Cordon) => write!(f, "{nodes} is cordoned"),
            Self::Node(nodes, NodeEvent::Lose) => write!(f, "{nodes} is lost"),
            Self::Node(nodes, NodeEvent::Drain) => write!(f, "the operator drains {nodes}"),
            Self::Node(nodes, NodeEvent::Announce) => write!(f, "the operator announces a drain of {nodes}"),
            Self::Node(nodes, NodeEvent::Mend) => write!(f, "{nodes} is back in service"),
            Self::Drift(Drift::Delete(kind)) => write!(f, "someone deletes each {kind}"),
            Self::Drift(Drift::WidenPolicy) => write!(f, "someone opens the network policy to all"),
            Self::Drift(Drift::RemoveField(service, field)) => {
                let (_, name) = field.place();
                write!(f, "someone removes `{name}: false` from {service}")
            }
            Self::Drift(Drift::Scale(service, replicas)) => write!(f, "someone scales {service} to {replicas}"),
            Self::Notice => write!(f, "the chain shows a reclamation and low funds"),
            Self::Evict(service) => write!(f, "a pod of {service} is evicted"),
            Self::StartCrashing(service) => write!(f, "the running version of {service} starts to crash"),
            Self::LoseRevision(0) => write!(f, "someone deletes the wanted revision's Secret"),
            Self::LoseRevision(back) => {
                write!(f, "someone deletes the Secret of the revision {back} before the wanted one")
            }
            Self::SweepFinishedPods => write!(f, "a cron job deletes the pods that have ended"),
            Self::Restore => write!(f, "all records are backed up, deleted, and restored with no status"),
            Self::BackUp => write!(f, "the lease's records are backed up"),
            Self::RestoreOldBackup => write!(f, "that backup is restored"),
            Self::GoProviderReturns => f.write_str("the Go provider comes back"),
            Self::GoProviderStops => f.write_str("the Go provider is stopped"),
            Self::BreakWatch(kind) => write!(f, "the watch of each {kind} is forbidden"),
            Self::MendWatch => write!(f, "the watch is allowed again"),
            Self::FailWrite(skipped, fault) => {
                let what = match fault {
                    Fault::Unavailable => "will get a 503",
                    Fault::Invalid => "will get a 422",
                    Fault::ReplyLost => "will lose its reply",
                    Fault::KilledBefore => "will not be sent, as the daemon is killed",
                    Fault::KilledAfter => "will be the last before the daemon is killed",
                };
                write!(f, "write {} from now {what}", skipped + 1)
            }
            Self::Refuse(kind) => write!(f, "a webhook starts to refuse each {kind}"),
            Self::StopRefusing => write!(f, "the webhook is removed"),
            Self::Lag(part, rounds) => write!(f, "{part:?} will do nothing for {rounds} rounds"),
            Self::SlowReconcile => write!(f, "the daemon plans, and has not acted yet"),
            Self::RestartDaemon => write!(f, "the daemon restarts"),
            Self::RestartDaemonWithOtherSettings => write!(f, "the daemon restarts with other settings"),
            Self::Outage(minutes) => write!(f, "the daemon is down for {minutes} minutes"),
            Self::Rounds(1) => write!(f, "a round passes"),
            Self::Rounds(count) => write!(f, "{count} rounds pass"),
            Self::Settle => write!(f, "everything settles"),
            Self::Minutes(minutes) => write!(f, "{minutes} minutes pass"),
        }
    }
}

/// How the provider differs from the plainest one, for a whole sequence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variation {
    GatewayApi,
    /// Admission is on, and the node has room for six pods.
    SmallNode,
    /// Admission is on, and there are three nodes with room for two pods each. Only these can be cordoned, drained or lost.
    SeveralNodes,
    /// A lease keeps two revisions.
    ShortHistory,
    MetadataService,
    /// The provider publishes DNS entries, checks domains, issues certificates and takes proof of ownership.
    Domains,
    /// The daemon sees every state that a pod passes through, also while everything settles.
    SlowCluster,
}

/// One run of the simulator.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sequence {
    pub variations: Vec<Variation>,
    pub events: Vec<Event>,
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.variations.is_empty() {
            writeln!(f, "  With {:?}:", self.variations)?;
        }
        for (event, number) in self.events.iter().zip(1..) {
            writeln!(f, "  {number}. {event}")?;
        }
        Ok(())
    }
}
