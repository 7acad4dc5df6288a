//! A request about a lease, as it travels between replicas.

use serde::{Deserialize, Serialize};

use super::rollout_control::RolloutCommand;
use crate::lease::LeaseId;

pub(crate) const MAX_REQUEST_ID_BYTES: usize = 64;

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LeaseRequest {
    /// Makes a retry harmless.
    pub id: String,
    pub lease: LeaseId,
    pub command: LeaseCommand,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LeaseCommand {
    Deploy {
        document: String,
        group: Option<String>,
        /// It has been checked against the chain.
        #[serde(default)]
        on_chain: bool,
    },
    /// With no revision: the last one before this that was deployed.
    Rollback {
        revision: Option<u32>,
    },
    /// With no services: all.
    Restart {
        services: Vec<String>,
        pull: bool,
    },
    Suspend {
        reason: String,
    },
    Resume,
    Close {
        reason: String,
    },
    Steer(RolloutCommand),
    /// The failed revision's manifest again.
    Retry,
    Follow(FleetDirective),
}

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FleetDirective {
    pub application: String,
    pub epoch: u64,
    pub since: u64,
    pub action: DirectiveAction,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DirectiveAction {
    Run { document: String, group: Option<String>, share: u32 },
    Hold,
    Back,
    Close,
}
