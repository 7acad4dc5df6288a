//! What the driving daemon stores of a release. It holds a manifest and credentials, so it lives in a Secret.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    format::{self, NewerFormat},
    handled_requests::HandledRequests,
    position::{Phase, Position},
    tuning::Levels,
    versioned::Versioned,
};
use crate::{
    base::{identity::ObjectIdentity, json::text_at},
    lease::LeaseId,
};

/// The `type` of a release's Secret, and the key of the label that holds the release's name.
pub(crate) const RELEASE_SECRET_TYPE: &str = "leasehold.dev/release";
/// The name of the release that changes commit levels. No application may have it.
pub(crate) const LEVELS_RELEASE_NAME: &str = "commit-levels";

/// A stored release, or the reason why it cannot be read.
pub(crate) type StoredRelease = Result<Versioned<Release>, UnreadableRelease>;

/// Why the Secret of a release is left untouched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnreadableRelease {
    /// The parser's message is dropped, since it could quote a credential.
    #[error("the Secret {secret} is left untouched, as it is damaged; delete it, and submit the version again")]
    Damaged { secret: String },
    #[error("the Secret {secret} is left untouched, as {cause}")]
    Newer {
        secret: String,
        #[source]
        cause: NewerFormat,
    },
}

/// An application's versions, or a change of commit levels, on its way through a fleet's locations.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Release {
    pub format: u32,
    pub name: String,
    /// A number that rises with each submission, retry, abort and kill, so that locations can tell a late directive.
    pub epoch: u64,
    /// The epoch of the first submission after the last one that ended. An abort goes back to before it.
    pub since: u64,
    /// The latest few submissions, oldest first.
    pub versions: Vec<Submission>,
    pub goal: ReleaseGoal,
    /// Every location that the release has ever been given, by name.
    #[serde(rename = "sites")]
    pub locations: BTreeMap<String, Location>,
    /// The names of the locations in each wave of the latest version.
    pub waves: Vec<Vec<String>>,
    /// The time over which the waves are spread.
    pub over_seconds: u32,
    pub position: Position,
    pub watch: HealthHistory,
    /// The ids of the latest requests that changed this record.
    #[serde(default, skip_serializing_if = "HandledRequests::is_empty")]
    pub handled_requests: HandledRequests,
}

impl Release {
    /// Reads a release from its Secret.
    pub fn read(secret: &Value) -> StoredRelease {
        let ObjectIdentity { name, resource_version, .. } = ObjectIdentity::read(secret);
        let damaged = || UnreadableRelease::Damaged { secret: name.clone() };
        let content = content(secret).ok_or_else(damaged)?;
        format::check_spec(&content).map_err(|cause| UnreadableRelease::Newer { secret: name.clone(), cause })?;
        let spec = serde_json::from_value(content).map_err(|_| damaged())?;
        Ok(Versioned { resource_version, spec })
    }

    /// Refuses a release's Secret that a newer Leasehold wrote. One that is only damaged passes.
    pub fn check_format(secret: &Value) -> Result<(), NewerFormat> {
        content(secret).map_or(Ok(()), |content| format::check_spec(&content))
    }

    /// The name of the Secret of the release called `name`.
    pub fn secret_name(name: &str) -> String {
        format!("fleet-{name}")
    }

    /// The Secret that stores it.
    pub fn to_secret(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": RELEASE_SECRET_TYPE,
            "metadata": {"name": Self::secret_name(&self.name), "labels": {RELEASE_SECRET_TYPE: self.name}},
            "data": {"release": BASE64.encode(json!(self).to_string().as_bytes())},
        })
    }
}

/// The JSON that a release's Secret holds.
fn content(secret: &Value) -> Option<Value> {
    let bytes = BASE64.decode(text_at(secret, &["data", "release"])?.as_bytes()).ok()?;
    serde_json::from_slice(&bytes).ok()
}

/// One version that was submitted to a release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Submission {
    pub number: u32,
    /// A manifest's hash, or commit levels in words.
    pub version: String,
    pub submitted_at: Timestamp,
}

/// What a release brings to each location.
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
    /// The application is closed everywhere, for good. The record stays, and refuses submissions.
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

/// One cluster of a fleet, and what the release has done there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Location {
    pub access: LocationAccess,
    pub lease: LeaseId,
    pub group: Option<String>,
    /// Whether the release may have changed anything there. It is stored before the location is first told anything, so
    /// an abort knows where to go.
    pub is_touched: bool,
    /// Whether its change of levels is to be resumed.
    pub is_resumed: bool,
    /// The commit levels that it had before the release.
    pub before: Option<Levels>,
    /// How often its containers had restarted when the version was first seen to have traffic.
    pub restarts: Option<u32>,
}

/// How the locations have been looking.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HealthHistory {
    /// When the locations were last looked at. It is renewed now and then, so that time with no leader does not count
    /// as a soak.
    pub checked_at: Timestamp,
    /// When the step's clock stopped, if it stands still.
    pub stalled_at: Option<Timestamp>,
    /// What the step waits for.
    pub awaited: String,
    /// When a location was first seen short of pods, if it has been ever since.
    #[serde(rename = "ailingSince")]
    pub degraded_since: Option<Timestamp>,
}

impl HealthHistory {
    /// The history of a step that has just begun. Its clock starts once its locations are seen to have their share.
    pub fn start(now: Timestamp) -> Self {
        Self { checked_at: now, stalled_at: Some(now), awaited: String::new(), degraded_since: None }
    }
}

impl Release {
    /// The latest version that was submitted.
    pub fn version(&self) -> &str {
        self.versions.last().map_or("", |latest| &latest.version)
    }

    /// The release's state in a word, as `fleet status` shows it.
    pub fn state(&self) -> String {
        match (&self.goal, self.position.phase) {
            (ReleaseGoal::Killed, Phase::Aborted) => "Deleted".into(),
            (ReleaseGoal::Killed, _) => "Deleting".into(),
            (_, phase) => phase.as_str().into(),
        }
    }

    /// The locations that the release may have changed.
    pub fn touched_locations(&self) -> impl Iterator<Item = (&String, &Location)> {
        self.locations.iter().filter(|(_, location)| location.is_touched)
    }
}
