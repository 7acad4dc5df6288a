//! A request about a lease, as it travels between replicas.

use serde::{Deserialize, Serialize};

use super::rollout_control::Order;
use crate::lease::LeaseId;

pub(crate) const LONGEST_REQUEST_ID: usize = 64;

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    /// Makes a retry harmless.
    pub id: String,
    pub lease: LeaseId,
    pub command: Command,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Command {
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
    Steer(Order),
    /// The failed revision's manifest again.
    Retry,
    Follow(Directive),
}

/// Travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Directive {
    pub application: String,
    pub epoch: u64,
    pub since: u64,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Run { document: String, group: Option<String>, share: u32 },
    Hold,
    Back,
    Close,
}
