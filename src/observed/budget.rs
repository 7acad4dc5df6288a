//! What a PodDisruptionBudget allows now.

use jiff::Timestamp;
use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudgetSpec, PodDisruptionBudgetStatus},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use crate::base::decode::{self, count};

/// The state of a PodDisruptionBudget.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DisruptionBudget {
    /// The budget's `spec.maxUnavailable`, or 0 if that is missing or a percentage.
    pub max_unavailable: u32,
    /// How many of its pods are missing or not ready.
    pub unavailable: u32,
    /// Since when it has allowed no eviction, if it allows none.
    pub exhausted_since: Option<Timestamp>,
}

impl DisruptionBudget {
    pub(super) fn read(budget: &Value) -> Self {
        let spec: PodDisruptionBudgetSpec = decode::spec(budget).value;
        let status: PodDisruptionBudgetStatus = decode::status(budget).value;
        let max_unavailable = match spec.max_unavailable {
            Some(IntOrString::Int(number)) => count(Some(number)),
            Some(IntOrString::String(_)) | None => 0,
        };
        let mut conditions = status.conditions.iter().flatten();
        let exhausted =
            conditions.find(|condition| condition.type_ == "DisruptionAllowed" && condition.status == "False");
        Self {
            max_unavailable,
            unavailable: count(Some(status.expected_pods)).saturating_sub(count(Some(status.current_healthy))),
            exhausted_since: exhausted.map(|condition| condition.last_transition_time.0),
        }
    }
}
