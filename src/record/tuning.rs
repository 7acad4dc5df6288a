//! The `Tuning`: the commit levels that are stored in the cluster, and the latest change of them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{autopilot::Autopilot, handled_requests::HandledRequests, position::Position, versioned::Versioned};
use crate::{
    lease::LeaseNamespace,
    settings::commit::{CommitLevel, CommitLevels},
};

/// The name of the only `Tuning`, which is in the manifests namespace.
pub(crate) const TUNING_NAME: &str = "commit-levels";
pub(crate) const DEFAULT_SOAK_SECONDS: u32 = 300;
pub(crate) const MAX_SOAK_SECONDS: u32 = 7 * 24 * 3600;

/// Commit levels that win over the daemon's flags.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasehold.dev",
    version = "v1alpha1",
    kind = "Tuning",
    category = "leasehold",
    namespaced,
    doc = "Leasehold's commit levels. Change them with `leasehold tune`, which also moves the running leases.",
    printcolumn = r#"{"name":"CPU","type":"number","jsonPath":".spec.levels.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"number","jsonPath":".spec.levels.memory"}"#,
    printcolumn = r#"{"name":"Storage","type":"number","jsonPath":".spec.levels.storage"}"#,
    printcolumn = r#"{"name":"GPU","type":"number","jsonPath":".spec.levels.gpu"}"#,
    printcolumn = r#"{"name":"Change","type":"string","jsonPath":".spec.change.position.phase"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TuningSpec {
    /// The format of this record.
    pub format: u32,
    /// The levels in force.
    #[serde(default)]
    pub levels: Levels,
    /// The latest change of the levels, and how far it has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<LevelChange>,
    /// The autopilot, if it has ever been turned on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autopilot: Option<Autopilot>,
    /// The ids of the latest requests that changed this record.
    #[serde(default, skip_serializing_if = "HandledRequests::is_empty")]
    pub handled_requests: HandledRequests,
}

/// A commit level for each resource. One that is absent follows the daemon's flag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Levels {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CommitLevel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<CommitLevel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<CommitLevel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<CommitLevel>,
}

/// Shows the levels that are set, such as `cpu 3, memory 1.5`.
impl std::fmt::Display for Levels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let given = self.named().into_iter().filter_map(|(name, level)| Some(format!("{name} {}", level?)));
        f.write_str(&given.collect::<Vec<_>>().join(", "))
    }
}

impl Levels {
    /// Each level with the name of its resource.
    pub fn named(self) -> [(&'static str, Option<CommitLevel>); 4] {
        [("cpu", self.cpu), ("memory", self.memory), ("storage", self.storage), ("gpu", self.gpu)]
    }

    /// `base`, with each level that is set here in place of its own.
    pub fn over(self, base: CommitLevels) -> CommitLevels {
        CommitLevels {
            cpu: self.cpu.unwrap_or(base.cpu),
            memory: self.memory.unwrap_or(base.memory),
            storage: self.storage.unwrap_or(base.storage),
            gpu: self.gpu.unwrap_or(base.gpu),
            ..base
        }
    }

    /// Says of each level in `flags` that is over 1 and is not used, which of these is used in its place.
    pub fn overridden_flags(self, flags: CommitLevels) -> Vec<String> {
        let given = [flags.cpu, flags.memory, flags.storage, flags.gpu];
        let mut overridden = Vec::new();
        for ((name, stored), flag) in self.named().into_iter().zip(given) {
            if let Some(stored) = stored.filter(|stored| *stored != flag && flag != CommitLevel::NONE) {
                overridden.push(format!("{name}-commit-level is {flag}, but the stored level {stored} is in effect"));
            }
        }
        overridden
    }

    /// These levels, and the `old` one for each that is absent.
    #[must_use]
    pub fn or(self, old: Self) -> Self {
        Self {
            cpu: self.cpu.or(old.cpu),
            memory: self.memory.or(old.memory),
            storage: self.storage.or(old.storage),
            gpu: self.gpu.or(old.gpu),
        }
    }
}

/// How running leases may be moved.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TuningOptions {
    pub allow_restarts: bool,
    /// Whether adopted leases get Leasehold's network policies.
    #[serde(default)]
    pub tighten_policies: bool,
    /// Whether the cluster can resize running pods.
    pub can_resize: bool,
}

/// How cautiously a change goes through its waves.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pace {
    /// How long each wave is watched before the next begins.
    pub soak_seconds: u32,
    /// How many leases of one wave may fail without halting the change.
    pub tolerate: u32,
}

/// A change of the commit levels, which moves the running leases in waves.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LevelChange {
    /// The id by which the records of the leases that it has moved name it.
    pub id: String,
    /// The levels that an abort goes back to.
    pub previous: Levels,
    #[schemars(with = "super::schema::Time")]
    pub started_at: Time,
    pub means: TuningOptions,
    pub pace: Pace,
    /// The number of leases in each wave: as moved for the first `filled`, and as planned for the rest.
    pub waves: Vec<u32>,
    /// How many waves have all their leases.
    pub filled: u32,
    /// How far it has come. Each wave has two steps: its move and its soak.
    pub position: Position,
    /// The namespaces of the leases that halted it. A resume goes on without them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<LeaseNamespace>,
    /// Which way the autopilot is going, if this change is the autopilot's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automatic: Option<Direction>,
}

/// Whether a change raises levels or lowers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Direction {
    Up,
    Down,
}

impl LevelChange {
    /// The current wave, counted from 0.
    pub fn wave(&self) -> u32 {
        self.position.step / 2
    }
}

impl TuningSpec {
    /// This spec with `change` as its latest change.
    #[must_use]
    pub fn with(&self, change: LevelChange) -> Self {
        Self { change: Some(change), ..self.clone() }
    }
}

/// The `Tuning` as it was read.
pub(crate) type StoredTuning = Versioned<TuningSpec>;
