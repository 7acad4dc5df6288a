//! What an operator gives to services' policies, and allows them.

use std::{collections::BTreeMap, time::Duration};

use super::value::Show;
use crate::manifest::policy::{CanaryStep, Policy};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PolicySettings {
    /// The extra pods of an update, as a percentage of the service's count.
    pub surge: usize,
    pub gpu_surge: usize,
    pub drain: Duration,
    pub max_rollout: Duration,
    pub max_job: Duration,
    pub close_deadline: Duration,
    pub mirroring: bool,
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
            close_deadline: Duration::from_mins(5),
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
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let read = crate::base::document::plain(text).ok().and_then(|tree| serde_json::from_value(tree).ok());
        read.map(Self).ok_or_else(|| "write a mapping such as {errors: 'sum(…)'}".into())
    }
}

impl Show for Queries {
    fn show(&self) -> String {
        if self.0.is_empty() { String::new() } else { serde_json::json!(self.0).to_string() }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct DefaultPolicy {
    pub policy: Policy,
    written: String,
}

impl DefaultPolicy {
    /// It must suit any service, so it may name nothing of one.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let policy = Policy::parse(text)?;
        let is_plain = |step: &CanaryStep| {
            matches!(step, CanaryStep::Weight(..=100) | CanaryStep::Scale(_) | CanaryStep::Pause(_))
        };
        let names_something = policy.probes().count() + policy.all_jobs().count() + policy.metrics().count() > 0;
        if names_something || policy.affinity || !policy.steps().iter().all(is_plain) || policy.ways_to_update() > 1 {
            return Err(
                "give it at most one way to update, and no probe, job, analysis, header, mirror or affinity".into()
            );
        }
        Ok(Self { policy, written: text.into() })
    }
}

impl Show for DefaultPolicy {
    fn show(&self) -> String {
        self.written.clone()
    }
}
