//! A request about a lease, as it travels between replicas.

use serde::{Deserialize, Serialize};

use super::rollout_control::RolloutCommand;
use crate::{
    builder::hardware::OrderedHardware,
    lease::LeaseId,
    manifest::service::ServiceName,
    record::audit::{Actor, EXEC},
};

/// The longest id that a request may have.
pub(crate) const MAX_REQUEST_ID_BYTES: usize = 64;

/// A command for one lease. It travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LeaseRequest {
    /// The sender's id for the request, which makes a retry harmless.
    pub id: String,
    pub lease: LeaseId,
    pub command: LeaseCommand,
    #[serde(default)]
    pub by: Attribution,
}

/// Who sends a request and why, for the lease's audit trail.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attribution {
    pub actor: Actor,
    /// One line, which may be empty. A suspension and a close have their reason in the command itself.
    pub reason: String,
}

impl From<Actor> for Attribution {
    fn from(actor: Actor) -> Self {
        Self { actor, reason: String::new() }
    }
}

/// Something that is done to a lease by other means than its record.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OutsideAction {
    Exec,
    CloseOnChain,
}

/// What a lease can be told to do.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LeaseCommand {
    /// Runs a manifest, on a new lease or as an update.
    Deploy {
        /// The text of an SDL file or a manifest.
        document: String,
        /// The group to run, if the document has several.
        group: Option<String>,
        /// The document has been checked against the chain.
        #[serde(default)]
        on_chain: bool,
        /// What the group's order on chain asks of the hardware.
        #[serde(default)]
        ordered: OrderedHardware,
    },
    /// Runs an earlier revision's manifest again. With no revision named, that is the last one that was deployed.
    Rollback { revision: Option<u32> },
    /// Gives services new pods, which `pull` their image afresh if asked. With no services named, all get them.
    Restart { services: Vec<ServiceName>, pull: bool },
    /// Stops every pod, and keeps all else.
    Suspend { reason: String },
    /// Ends a suspension.
    Resume,
    /// Removes the lease for good, with its volumes.
    Close {
        reason: String,
        /// The lease has ended on chain, or is being closed there.
        #[serde(default)]
        is_unpaid: bool,
    },
    /// Promotes, pauses, resumes or aborts the update that is under way.
    #[serde(rename = "steer")]
    ControlRollout(RolloutCommand),
    /// Runs the failed revision's manifest again.
    Retry,
    /// Does what a fleet's release wants of the lease.
    Follow(FleetDirective),
    /// Gives up a host of which another tenant has proven to be the owner.
    YieldHost { host: String },
    /// Takes a contested host, as its owner has proven the right to it or no one else has one.
    ClaimHost { host: String },
    /// Adds an entry to the audit trail, and changes nothing else.
    Audit(OutsideAction),
}

impl LeaseCommand {
    /// The deploy of a `document` that has not been checked against the chain.
    #[cfg(test)]
    pub fn deploy(document: String, group: Option<String>) -> Self {
        Self::Deploy { document, group, on_chain: false, ordered: OrderedHardware::default() }
    }

    /// What the audit trail calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deploy { .. } => "deploy",
            Self::Rollback { .. } => "rollback",
            Self::Restart { .. } => "restart",
            Self::Suspend { .. } => "suspend",
            Self::Resume => "resume",
            Self::Close { .. } => "close",
            Self::ControlRollout(RolloutCommand::Promote) => "rollout promote",
            Self::ControlRollout(RolloutCommand::PromoteFully) => "rollout promote --full",
            Self::ControlRollout(RolloutCommand::Pause) => "rollout pause",
            Self::ControlRollout(RolloutCommand::Resume) => "rollout resume",
            Self::ControlRollout(RolloutCommand::Abort) => "rollout abort",
            Self::Retry => "rollout retry",
            Self::Follow(directive) => match directive.action {
                DirectiveAction::Run { .. } | DirectiveAction::Hold => "fleet deploy",
                DirectiveAction::Back => "fleet abort",
                DirectiveAction::Close => "fleet kill",
            },
            Self::YieldHost { .. } => "yield hostname",
            Self::ClaimHost { .. } => "claim hostname",
            Self::Audit(OutsideAction::Exec) => EXEC,
            Self::Audit(OutsideAction::CloseOnChain) => "close on chain",
        }
    }

    /// Whether it may make a new revision.
    pub fn may_revise(&self) -> bool {
        matches!(
            self,
            Self::Deploy { .. } | Self::Rollback { .. } | Self::Restart { .. } | Self::Retry | Self::Follow(_)
        )
    }

    /// Whether it brings an SDL or a manifest to read.
    pub fn has_file(&self) -> bool {
        matches!(self, Self::Deploy { .. } | Self::Follow(FleetDirective { action: DirectiveAction::Run { .. }, .. }))
    }
}

/// What a fleet tells one of its application's leases. It travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FleetDirective {
    pub application: String,
    /// Orders the directives. One with a lower epoch than the lease has seen is late.
    pub epoch: u64,
    /// The first directive from this epoch on notes the revision that [`DirectiveAction::Back`] returns to.
    pub since: u64,
    pub action: DirectiveAction,
}

/// What a [`FleetDirective`] wants done.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DirectiveAction {
    /// Runs `document`, and gives it up to `share` percent of the traffic.
    Run { document: String, group: Option<String>, share: u32 },
    /// Keeps the update at its current step.
    Hold,
    /// Goes back to what ran before the release.
    Back,
    /// Closes the lease.
    Close,
}
