//! The part of the `Tuning` that belongs to the autopilot, which changes the commit levels by itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::commit::{CommitLevel, Risk};

/// What the operator has asked of the autopilot, and what it has decided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Autopilot {
    pub mode: AutopilotMode,
    pub policy: AutopilotPolicy,
    /// When it was last turned on.
    #[schemars(with = "super::schema::Time")]
    pub since: Time,
    /// What it remembers of the CPU level.
    #[serde(default)]
    pub cpu: Course,
    /// What it remembers of the memory level.
    #[serde(default)]
    pub memory: Course,
    /// Its latest decisions, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
}

/// Whether the autopilot acts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum AutopilotMode {
    On,
    /// It records what it would do, and changes no level.
    DryRun,
    /// An operator has tuned by hand since it was turned on.
    Paused,
    Off,
}

impl AutopilotMode {
    pub const ALL: [Self; 4] = [Self::On, Self::DryRun, Self::Paused, Self::Off];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::On => "On",
            Self::DryRun => "DryRun",
            Self::Paused => "Paused",
            Self::Off => "Off",
        }
    }

    /// Whether it makes decisions.
    pub fn is_active(self) -> bool {
        matches!(self, Self::On | Self::DryRun)
    }
}

/// What the autopilot may do.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AutopilotPolicy {
    /// The bounds of the CPU level. Without them, that level is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Bounds>,
    /// The same for memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bounds>,
    pub risks: Risks,
    /// The least time between two rises of a level.
    pub rise_seconds: u32,
    /// How long each wave of a rise is watched.
    pub soak_seconds: u32,
    /// How many leases of one wave may fail without undoing the rise.
    pub tolerate: u32,
}

/// The lowest and the highest level that the autopilot may set.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Bounds {
    pub min: CommitLevel,
    pub max: CommitLevel,
}

/// The share of the time for which a sold-out node may want more of each resource than it has.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Risks {
    pub cpu: Risk,
    pub memory: Risk,
}

impl Default for Risks {
    fn default() -> Self {
        Self { cpu: Risk::DEFAULT_FOR_CPU, memory: Risk::DEFAULT_FOR_MEMORY }
    }
}

/// What the autopilot remembers of one level.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Course {
    /// When it last raised the level.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub raised_at: Option<Time>,
    /// When it last lowered the level, or undid a rise.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub lowered_at: Option<Time>,
    /// The latest level at which pods were killed or evicted, and when the autopilot backed off from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<DatedLevel>,
    /// The advice that last brought the level down, and when the advice was last about that low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dip: Option<DatedLevel>,
    /// The level that a dry run would have reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run_level: Option<CommitLevel>,
}

/// A level, and a time that goes with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DatedLevel {
    pub level: CommitLevel,
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
}

/// One thing that the autopilot did, or that was done to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Decision {
    #[schemars(with = "super::schema::Time")]
    pub at: Time,
    /// What was done, such as `raised cpu from 2 to 2.5`.
    pub action: String,
    pub reason: String,
}
