//! A service's policy: its probes, how it is updated, and its jobs. It travels in a reserved env entry, because the
//! manifest has no field for it and its hash is on chain.

use std::{borrow::Cow, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{margin::Margin, metadata_files::MetadataFiles, policy_error::PolicyError, service::Service};
use crate::base::{
    document,
    time::{self, DurationError},
};

/// The name of the env entry that holds a service's policy.
pub(crate) const POLICY_VARIABLE: &str = "LEASEHOLD_POLICY";
const MAX_POLICY_BYTES: usize = 8 << 10;

/// A pause that is neither a duration nor `manual`.
#[derive(Debug, thiserror::Error)]
#[error("{0}, or manual")]
pub(crate) struct PauseError(#[from] DurationError);

/// What a service asks of Leasehold, as one line of YAML or JSON in the env entry `LEASEHOLD_POLICY`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(crate) struct Policy {
    /// A pod gets traffic only while this passes.
    pub readiness: Option<Probe>,
    /// A container is restarted when this fails.
    pub liveness: Option<Probe>,
    /// Holds the other two back until it passes.
    pub startup: Option<Probe>,
    /// How long a new pod must be ready to count as available.
    pub min_ready: Option<PolicyDuration>,
    /// How long a stopping pod goes on serving before it is signalled.
    pub drain: Option<PolicyDuration>,
    /// How long a pod may run after SIGTERM; 30s by default.
    pub grace: Option<PolicyDuration>,
    pub spread: Option<Spread>,
    /// The metadata service's documents as files, for an image that cannot ask for them.
    pub files: Option<MetadataFiles>,
    /// An update stops every pod before it starts a new one.
    pub recreate: bool,
    /// A rolling update with up to this many extra pods.
    pub surge: u32,
    /// An update through a second workload, in these steps.
    pub canary: Option<Vec<CanaryStep>>,
    /// Metrics that are measured all through the canary's steps.
    pub background: Option<BackgroundAnalysis>,
    /// A cookie keeps a client on its version during a canary.
    pub affinity: bool,
    pub blue_green: Option<BlueGreen>,
    /// Going back to one of this many earlier revisions skips the steps.
    pub rollback_window: u32,
    pub jobs: Jobs,
}

/// Exactly one of `http`, `tcp`, `exec` and `grpc`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Probe {
    /// A path.
    pub http: Option<String>,
    /// A port.
    pub tcp: Option<u16>,
    #[serde(deserialize_with = "some_words")]
    pub exec: Option<Vec<String>>,
    /// A port.
    pub grpc: Option<u16>,
    /// Of `http`; by default the service's first.
    pub port: Option<u16>,
    pub delay: Option<PolicyDuration>,
    pub period: Option<PolicyDuration>,
    pub timeout: Option<PolicyDuration>,
    pub failures: Option<u16>,
}

/// What is kept on different nodes where possible.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Spread {
    Replicas,
    Revisions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum CanaryStep {
    /// The canary's percentage of the traffic.
    Weight(u8),
    /// Its number of pods, whatever its weight.
    Scale(u32),
    Pause(Pause),
    /// Requests with this header go to it.
    Header {
        name: String,
        #[serde(deserialize_with = "word")]
        value: String,
    },
    /// It gets a copy of each request, and its answers are dropped.
    Mirror(bool),
    Analysis(Vec<Metric>),
    Experiment(Experiment),
}

/// Fresh pods of the old version, the baseline, beside as many of the new one, the candidate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Experiment {
    /// How long it runs once both sides are available.
    pub duration: PolicyDuration,
    /// The pods of each side; 1 by default.
    #[serde(default)]
    pub replicas: Option<u32>,
    /// Each side's percentage of the traffic.
    #[serde(default)]
    pub weight: u8,
    #[serde(default)]
    pub analysis: Vec<Metric>,
}

/// An analysis that runs beside a canary's steps, until the last has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct BackgroundAnalysis {
    /// The step at which it starts, counted from 1.
    #[serde(default)]
    pub from_step: Option<u32>,
    pub analysis: Vec<Metric>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(crate) struct BlueGreen {
    /// The new version's pods until it is promoted; by default all.
    pub preview_replicas: Option<u32>,
    pub before: Vec<Metric>,
    /// The wait before the switch.
    pub promote: Option<Pause>,
    pub after: Vec<Metric>,
    /// How long the old pods stay after the switch.
    pub scale_down_delay: Option<PolicyDuration>,
}

/// Exactly one of `http`, `job` and `prometheus`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(crate) struct Metric {
    /// A path that each new pod must answer with 2xx.
    pub http: Option<String>,
    pub port: Option<u16>,
    pub job: Option<Job>,
    /// The name of one of the provider's queries, whose value must be from `min` to `max`.
    pub prometheus: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    // The four margins are left out while unset. A running canary knows its steps by a digest of this JSON, and would
    // start over if that changed.
    /// In an experiment, by how many points the candidate's percentage of failed `http` checks may exceed the baseline's; 5 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_error_increase: Option<Margin>,
    /// In an experiment, how much longer the candidate's median `http` check may take, such as 20% or 30ms; 50% by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_latency_increase: Option<Margin>,
    /// In an experiment, how far the candidate's `prometheus` value may be above the baseline's, such as 10% or 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_increase: Option<Margin>,
    /// In an experiment, how far it may be below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_decrease: Option<Margin>,
    /// How many measurements. By default 1, and in an experiment or in the background as many as there is time for.
    pub count: Option<u32>,
    /// Between them; 10s by default.
    pub interval: Option<PolicyDuration>,
    /// How many may fail.
    pub failure_limit: u32,
    /// It is measured and shown, and decides nothing.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Jobs {
    /// Before the service first starts.
    pub provision: Vec<Job>,
    /// Before anything of an update to it is applied.
    pub upgrade: Vec<Job>,
    /// Before its lease is removed.
    pub close: Vec<Job>,
}

/// It has the service's env, and no volume or GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Job {
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    /// By default the service's.
    #[serde(default)]
    pub image: Option<String>,
    #[serde(default)]
    pub retries: u8,
    /// For all its tries; 5m by default.
    #[serde(default)]
    pub deadline: Option<PolicyDuration>,
    #[serde(default)]
    pub continue_on_failure: bool,
}

/// A duration as a policy writes it, such as `30s`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct PolicyDuration(pub Duration);

/// A wait in an update: a duration, or `None` to wait for `promote`, which is written `manual`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pause(pub Option<Duration>);

impl TryFrom<String> for PolicyDuration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        time::parse_tenants_duration(&text).map(Self)
    }
}

impl From<PolicyDuration> for String {
    fn from(span: PolicyDuration) -> Self {
        time::show_duration(span.0)
    }
}

impl TryFrom<String> for Pause {
    type Error = PauseError;

    fn try_from(text: String) -> Result<Self, PauseError> {
        if text == "manual" { Ok(Self(None)) } else { Ok(Self(Some(time::parse_tenants_duration(&text)?))) }
    }
}

impl From<Pause> for String {
    fn from(pause: Pause) -> Self {
        pause.0.map_or("manual".into(), |length| PolicyDuration(length).into())
    }
}

/// Deserializes any scalar as text, since YAML reads the words of `[sleep, 5]` and `[false]` as other types.
fn word<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => Ok(text),
        plain if plain.is_number() || plain.is_boolean() => Ok(plain.to_string()),
        _ => Err(serde::de::Error::custom("a word is missing, or needs quotes")),
    }
}

/// Deserializes a list of scalars, each as [`word`] does.
fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    struct Word(#[serde(deserialize_with = "word")] String);
    Ok(Vec::<Word>::deserialize(from)?.into_iter().map(|word| word.0).collect())
}

fn some_words<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    words(from).map(Some)
}

/// Gives a type the schema of a string that matches a pattern. The schema's name is published.
macro_rules! string_schema {
    ($kind:ident, $name:literal, $pattern:literal) => {
        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "pattern": $pattern})
            }
        }
    };
}
string_schema!(PolicyDuration, "Span", "^([0-9]+ ?[a-z]+ ?)+$");
string_schema!(Pause, "Pause", "^(manual|([0-9]+ ?[a-z]+ ?)+)$");

impl Policy {
    /// Parses one line of YAML or JSON. Empty text and null give the default policy.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(PolicyError::too_long(MAX_POLICY_BYTES));
        }
        let tree = if text.trim().is_empty() {
            Value::Null
        } else {
            document::parse_to_json(text).map_err(|error| PolicyError::of_syntax(&error))?
        };
        let mapping = if tree.is_null() { json!({}) } else { tree };
        serde_path_to_error::deserialize(&mapping).map_err(|error| PolicyError::of_value(&error, &mapping))
    }

    /// Finds a service's own policy, with the index of its env entry. As for any variable, the last entry counts.
    pub fn of(service: &Service) -> Option<(usize, Result<Self, PolicyError>)> {
        let (index, entry) = service.env().iter().enumerate().rfind(|(_, entry)| entry.name() == POLICY_VARIABLE)?;
        Some((index, Self::parse(entry.value())))
    }

    /// Whether an update goes through a second workload, as a canary or blue-green.
    pub fn is_progressive(&self) -> bool {
        self.canary.is_some() || self.blue_green.is_some()
    }

    /// Counts how many of `recreate`, `surge`, `canary` and `blueGreen` are set. A valid policy has at most one.
    pub fn ways_to_update(&self) -> usize {
        [self.recreate, self.surge > 0, self.canary.is_some(), self.blue_green.is_some()].map(usize::from).iter().sum()
    }

    /// Returns the canary's steps, which are none if there is no canary.
    pub fn steps(&self) -> &[CanaryStep] {
        self.canary.as_deref().unwrap_or_default()
    }

    /// Returns the probes that are set, each with its key.
    pub fn probes(&self) -> impl Iterator<Item = (&'static str, &Probe)> {
        let all = [("readiness", &self.readiness), ("liveness", &self.liveness), ("startup", &self.startup)];
        all.into_iter().filter_map(|(name, probe)| Some((name, probe.as_ref()?)))
    }

    /// Returns the metrics of every analysis, each with its path in the policy and the kind of analysis that it is in.
    pub fn keyed_metrics(&self) -> Vec<(String, AnalysisKind, &Metric)> {
        let mut lists = Vec::new();
        for (index, step) in self.steps().iter().enumerate() {
            let key = if step.experiment().is_some() { "experiment.analysis" } else { "analysis" };
            lists.push((format!("canary[{index}].{key}"), step.analysis_kind(), step.metrics()));
        }
        if let Some(update) = &self.blue_green {
            lists.push(("blueGreen.before".into(), AnalysisKind::Step, &update.before));
            lists.push(("blueGreen.after".into(), AnalysisKind::Step, &update.after));
        }
        if let Some(background) = &self.background {
            lists.push(("background.analysis".into(), AnalysisKind::Background, &background.analysis));
        }
        let keyed = lists.into_iter().flat_map(|(key, kind, metrics)| {
            metrics.iter().enumerate().map(move |(index, metric)| (format!("{key}[{index}]"), kind, metric))
        });
        keyed.collect()
    }

    /// Returns the metrics of every analysis.
    pub fn metrics(&self) -> impl Iterator<Item = &Metric> {
        self.keyed_metrics().into_iter().map(|(_, _, metric)| metric)
    }

    /// Returns the canary's experiments.
    pub fn experiments(&self) -> impl Iterator<Item = &Experiment> {
        self.steps().iter().filter_map(CanaryStep::experiment)
    }

    /// Returns every job, including those that analyses run.
    pub fn all_jobs(&self) -> impl Iterator<Item = &Job> {
        let Jobs { provision, upgrade, close } = &self.jobs;
        provision.iter().chain(upgrade).chain(close).chain(self.metrics().filter_map(|metric| metric.job.as_ref()))
    }
}

/// Where an analysis stands in a policy, which decides how long it runs and what it measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnalysisKind {
    /// A step of its own, which lasts until each metric has its measurements.
    Step,
    Experiment,
    Background,
}

impl CanaryStep {
    /// Returns the step's metrics. Only an analysis and an experiment have any.
    pub fn metrics(&self) -> &[Metric] {
        match self {
            Self::Analysis(metrics) => metrics,
            Self::Experiment(experiment) => &experiment.analysis,
            _ => &[],
        }
    }

    /// Returns the step's experiment, if it is one.
    pub fn experiment(&self) -> Option<&Experiment> {
        if let Self::Experiment(experiment) = self { Some(experiment) } else { None }
    }

    /// Returns the kind of analysis that the step's metrics make up.
    pub fn analysis_kind(&self) -> AnalysisKind {
        if self.experiment().is_some() { AnalysisKind::Experiment } else { AnalysisKind::Step }
    }
}

impl Experiment {
    /// Returns how many pods each side has.
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }
}

impl BackgroundAnalysis {
    /// Returns the index of the step at which it starts.
    pub fn first_step(&self) -> u32 {
        self.from_step.unwrap_or(1).saturating_sub(1)
    }
}

impl Metric {
    /// Returns the key that says how it is measured.
    pub fn key(&self) -> &'static str {
        match (&self.job, &self.prometheus) {
            (Some(_), _) => "job",
            (None, Some(_)) => "prometheus",
            (None, None) => "http",
        }
    }

    /// Returns the fewest measurements that give a verdict. One of them must have passed.
    pub fn count(&self) -> u32 {
        self.count.unwrap_or(self.failure_limit.saturating_add(1))
    }

    /// Whether the metric sets a query's value for the candidate against its value for the baseline.
    pub fn compares_query(&self) -> bool {
        self.max_increase.is_some() || self.max_decrease.is_some()
    }

    /// Returns the time between measurements.
    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(10), |span| span.0)
    }
}

impl Job {
    /// Returns how long all of the job's tries may take together.
    pub fn deadline(&self) -> Duration {
        self.deadline.map_or(Duration::from_mins(5), |span| span.0)
    }
}
