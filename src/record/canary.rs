//! Where a service's canary stands. It is stored in the `Tenancy`'s status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::position::Position;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub(crate) enum CanaryStage {
    Stepping,
    /// All traffic moves to the canary.
    Switching,
    /// The service's own Deployment gets the new template.
    Promoting,
    /// All traffic goes back to the service's own Deployment, whichever template that ends with.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CanaryStatus {
    /// The digests of the canary's template, and of the steps.
    pub template: String,
    pub steps: String,
    pub stage: CanaryStage,
    /// Its `since` is also when the stage began.
    pub position: Position,
    pub started_at: Time,
    /// The service's own Deployment has been given the new template.
    #[serde(default)]
    pub was_promoted: bool,
    /// Since when the stage's routing has been in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routed_at: Option<Time>,
    /// Of the latest analysis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tallies: Vec<MetricResults>,
    /// When its lease was suspended. Its clocks stand still from then until its pods are back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_at: Option<Time>,
}

impl CanaryStatus {
    pub fn is_leaving(&self) -> bool {
        self.stage >= CanaryStage::Retiring
    }
}

/// A metric's measurements so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct MetricResults {
    pub passed: u32,
    pub failed: u32,
    /// In a row.
    pub errors: u32,
    /// Of every kind.
    pub taken: u32,
    pub last: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
}

pub(crate) type CanaryStatuses = BTreeMap<String, CanaryStatus>;
