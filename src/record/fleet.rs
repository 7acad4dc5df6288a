//! What the driving daemon stores of a release. It holds a manifest and credentials, so it lives in a Secret.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    handled_requests::HandledRequests,
    position::{Phase, Position},
    tuning::Levels,
};
use crate::lease::LeaseId;

/// The name of the release that changes commit levels. No application may have it.
pub(crate) const LEVELS_RELEASE_NAME: &str = "commit-levels";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Release {
    pub format: u32,
    pub name: String,
    /// Rises with each submission, retry, abort and kill, so that locations can tell a late directive.
    pub epoch: u64,
    /// The epoch of the first submission after the last one that ended. An abort goes back to before it.
    pub since: u64,
    /// The latest few, oldest first.
    pub versions: Vec<Submission>,
    pub goal: ReleaseGoal,
    /// Every location that it has ever been given, by name.
    pub sites: BTreeMap<String, Location>,
    /// Of the latest version.
    pub waves: Vec<Vec<String>>,
    pub over_seconds: u32,
    pub position: Position,
    pub watch: HealthHistory,
    /// The latest requests that changed it.
    #[serde(default, skip_serializing_if = "HandledRequests::is_empty")]
    pub handled_requests: HandledRequests,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Submission {
    pub number: u32,
    /// A manifest's hash, or levels in words.
    pub version: String,
    pub submitted_at: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum ReleaseGoal {
    Run {
        document: String,
    },
    Levels {
        levels: Levels,
        allow_restarts: bool,
    },
    /// For good: the record stays, and refuses submissions.
    Killed,
}

/// How a daemon is reached. An empty `server` is the driving daemon itself.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct LocationAccess {
    pub server: String,
    pub server_ca: String,
    pub client_cert: String,
    pub client_key: String,
    pub token: String,
    pub kubeconfig: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Location {
    pub access: LocationAccess,
    pub lease: LeaseId,
    pub group: Option<String>,
    /// Stored before it is first told anything, so an abort knows where to go.
    pub is_touched: bool,
    /// Its change of levels is to be resumed.
    pub is_resumed: bool,
    /// The levels that it had before.
    pub before: Option<Levels>,
    /// Its containers' restarts when the version was first seen to have traffic.
    pub restarts: Option<u32>,
}

/// How the locations have been looking.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HealthHistory {
    /// Renewed now and then, so that time with no driver does not count as a soak.
    pub checked_at: Timestamp,
    /// Since when the step's clock has stood still, and what it waits for.
    pub stalled_at: Option<Timestamp>,
    pub awaited: String,
    /// Since when a location has been seen short of pods, without a break.
    pub ailing_since: Option<Timestamp>,
}

impl HealthHistory {
    /// A step's clock starts once its locations are seen to have their share.
    pub fn start(now: Timestamp) -> Self {
        Self { checked_at: now, stalled_at: Some(now), awaited: String::new(), ailing_since: None }
    }
}

impl Release {
    pub fn version(&self) -> &str {
        self.versions.last().map_or("", |latest| &latest.version)
    }

    pub fn state(&self) -> String {
        match (&self.goal, self.position.phase) {
            (ReleaseGoal::Killed, Phase::Aborted) => "Deleted".into(),
            (ReleaseGoal::Killed, _) => "Deleting".into(),
            (_, phase) => phase.as_str().into(),
        }
    }

    /// The locations that it has anything to do with now.
    pub fn touched(&self) -> impl Iterator<Item = (&String, &Location)> {
        self.sites.iter().filter(|(_, location)| location.is_touched)
    }
}
