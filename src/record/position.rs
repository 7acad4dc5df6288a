//! How far a gradual change has come. Canaries, changes of commit levels and fleet releases each store one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a gradual change is moving, stopped or over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Phase {
    Running,
    Paused,
    /// A check failed. The change goes on only when it is resumed.
    Halted,
    Done,
    Aborting,
    Aborted,
}

impl Phase {
    pub const ALL: [Self; 6] = [Self::Running, Self::Paused, Self::Halted, Self::Done, Self::Aborting, Self::Aborted];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Paused => "Paused",
            Self::Halted => "Halted",
            Self::Done => "Done",
            Self::Aborting => "Aborting",
            Self::Aborted => "Aborted",
        }
    }

    /// Whether nothing more will happen.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Aborted)
    }
}

/// How far a gradual change has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Position {
    pub phase: Phase,
    /// The current step, counted from 0.
    pub step: u32,
    /// When the step began, moved forward by the length of each pause.
    #[schemars(with = "super::schema::Time")]
    pub since: Time,
    /// When it was paused or halted, or ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub stopped_at: Option<Time>,
    /// Why it is halted.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}
