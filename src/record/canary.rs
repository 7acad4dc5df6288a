//! Where a service's canary stands. It is stored in the `Tenancy`'s status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{position::Position, template::TemplateId};
use crate::manifest::service::ServiceName;

/// The stages of a canary or blue-green update, in the order that they come. It begins by stepping through
/// its policy, and ends by removing the canary's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub(crate) enum CanaryStage {
    Stepping,
    /// All traffic moves to the canary.
    Switching,
    /// The stable Deployment gets the new template.
    Promoting,
    /// All traffic goes back to the stable Deployment, whichever template that ends with.
    Retiring,
    Removing,
}

impl CanaryStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stepping => "Stepping",
            Self::Switching => "Switching",
            Self::Promoting => "Promoting",
            Self::Retiring => "Retiring",
            Self::Removing => "Removing",
        }
    }
}

/// The stages of an experiment, in the order that they come. Its step has ended by the time that it drains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ExperimentStage {
    /// The experiment's pods are starting, and get no traffic.
    Starting,
    Running,
    /// The experiment's traffic has been taken back, and the routers are given time to notice.
    Draining,
    Removing,
}

impl ExperimentStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "Starting",
            Self::Running => "Running",
            Self::Draining => "Draining",
            Self::Removing => "Removing",
        }
    }
}

/// Where one service's canary stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CanaryStatus {
    /// The digest of the canary's pod template.
    pub template: TemplateId,
    /// The digest of the steps that it goes through.
    pub steps: String,
    pub stage: CanaryStage,
    /// The current step. Its `since` is also when the stage began.
    pub position: Position,
    #[schemars(with = "super::schema::Time")]
    pub started_at: Time,
    /// Whether the stable Deployment has been given the new template.
    #[serde(default)]
    pub was_promoted: bool,
    /// When the stage's routing was first seen in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub routed_at: Option<Time>,
    /// The results of each metric of the latest analysis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "tallies")]
    pub metric_results: Vec<MetricResults>,
    /// The results of each metric of the background analysis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub background_results: Vec<MetricResults>,
    /// The stage of its experiment, while one has pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub experiment: Option<ExperimentStage>,
    /// When its lease was suspended. Its clocks stand still from then until its pods are back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub suspended_at: Option<Time>,
}

impl CanaryStatus {
    /// Whether the canary is on its way out, after its promotion or an abort.
    pub fn is_leaving(&self) -> bool {
        self.stage >= CanaryStage::Retiring
    }

    /// Whether an experiment has ended and may still have pods.
    pub fn is_experiment_leaving(&self) -> bool {
        matches!(self.experiment, Some(ExperimentStage::Draining | ExperimentStage::Removing))
    }
}

/// A metric's measurements so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct MetricResults {
    pub passed: u32,
    pub failed: u32,
    /// How many measurements in a row could not be taken.
    pub errors: u32,
    /// How many measurements were tried, whatever came of them.
    pub taken: u32,
    /// What the latest measurement saw.
    pub last: String,
    /// When the latest measurement was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<super::schema::Time>")]
    pub at: Option<Time>,
    /// The sum of an experiment's HTTP checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<CheckCounts>,
}

/// How the HTTP checks of an experiment's two sides have gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct CheckCounts {
    /// How many requests each side was sent.
    pub requests: u32,
    pub baseline_errors: u32,
    pub candidate_errors: u32,
}

/// Each canary's status, by service.
pub(crate) type CanaryStatuses = BTreeMap<ServiceName, CanaryStatus>;
