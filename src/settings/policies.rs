//! What an operator gives to services' policies, and allows them.

use std::{collections::BTreeMap, time::Duration};

use super::{value::ShowValue, value_error::ValueError};
use crate::{
    base::document,
    manifest::policy::{CanaryStep, Policy},
};

/// The limits on services' policies, and the infrastructure that they may use.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PolicySettings {
    /// The extra pods of an update, as a percentage of the service's count.
    pub surge: usize,
    /// The extra pods of an update of a service with GPUs, as a percentage of its count.
    pub gpu_surge: usize,
    /// How long pods stay after their traffic has moved, so that routers catch up.
    pub drain: Duration,
    /// How long a canary or blue-green update may take, pauses included.
    pub max_rollout: Duration,
    /// The longest deadline that a policy's job may have.
    pub max_job: Duration,
    /// The longest grace period that a policy may give a pod.
    pub max_grace: Duration,
    /// How long its jobs may delay the removal of a closed lease.
    pub close_deadline: Duration,
    /// How long a service that lacks a ready replica may hold up the eviction of another.
    pub max_disruption_wait: Duration,
    /// Whether the Gateway supports the RequestMirror filter.
    pub mirroring: bool,
    /// The URL of the Prometheus that analyses query; empty for none.
    pub prometheus: String,
    pub queries: Queries,
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            surge: 100,
            gpu_surge: 0,
            drain: Duration::from_secs(30),
            max_rollout: Duration::from_hours(24),
            max_job: Duration::from_mins(30),
            max_grace: Duration::from_mins(5),
            close_deadline: Duration::from_mins(5),
            max_disruption_wait: Duration::from_mins(30),
            mirroring: false,
            prometheus: String::new(),
            queries: Queries::default(),
        }
    }
}

/// Prometheus queries by name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Queries(pub BTreeMap<String, String>);

impl Queries {
    /// Parses one line of YAML or JSON that maps names to queries.
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mapping = document::parse_to_json(text).map_err(|_| ValueError::Queries)?;
        serde_json::from_value(mapping).map(Self).map_err(|_| ValueError::Queries)
    }
}

impl ShowValue for Queries {
    fn show(&self) -> String {
        if self.0.is_empty() { String::new() } else { serde_json::json!(self.0).to_string() }
    }
}

/// The policy of services that have none of their own.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct DefaultPolicy {
    pub policy: Policy,
    /// The text that it was parsed from, which is how it is shown.
    written: String,
}

impl DefaultPolicy {
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        let policy = Policy::parse(text)?;
        if !suits_any_service(&policy) {
            return Err(ValueError::PolicyTooSpecific);
        }
        Ok(Self { policy, written: text.into() })
    }
}

/// Whether `policy` is valid for every service, which it is only if it names nothing of any one.
fn suits_any_service(policy: &Policy) -> bool {
    let is_plain =
        |step: &CanaryStep| matches!(step, CanaryStep::Weight(..=100) | CanaryStep::Scale(_) | CanaryStep::Pause(_));
    policy.probes().next().is_none()
        && policy.all_jobs().next().is_none()
        && policy.metrics().next().is_none()
        && policy.background.is_none()
        && !policy.affinity
        && policy.files.is_none()
        && policy.steps().iter().all(is_plain)
        && policy.ways_to_update() <= 1
}

impl ShowValue for DefaultPolicy {
    fn show(&self) -> String {
        self.written.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refusal_of_a_default_policy_names_its_key() {
        for (key, value) in [("files", "{}"), ("affinity", "true")] {
            let error = DefaultPolicy::parse(&format!("{{{key}: {value}}}")).unwrap_err();
            assert!(matches!(error, ValueError::PolicyTooSpecific) && error.to_string().contains(key), "{error}");
        }
    }
}
