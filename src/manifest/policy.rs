//! A service's policy: its probes, how it is updated, and its jobs. It travels in a reserved env entry, because the
//! manifest has no field for it and its hash is on chain.

use std::{borrow::Cow, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::service::Service;
use crate::base::diagnostic::printable;

pub(crate) const VARIABLE: &str = "LEASEHOLD_POLICY";
const MAX_POLICY_BYTES: usize = 8 << 10;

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
    pub min_ready: Option<Span>,
    /// How long a stopping pod goes on serving before it is signalled.
    pub drain: Option<Span>,
    pub spread: Option<Spread>,
    /// A rolling update with up to this many extra pods.
    pub surge: u32,
    /// An update through a second workload, in these steps.
    pub canary: Option<Vec<CanaryStep>>,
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
    pub delay: Option<Span>,
    pub period: Option<Span>,
    pub timeout: Option<Span>,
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
    pub scale_down_delay: Option<Span>,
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
    /// How many measurements; 1 by default.
    pub count: Option<u32>,
    /// Between them; 10s by default.
    pub interval: Option<Span>,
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
    pub deadline: Option<Span>,
    #[serde(default)]
    pub continue_on_failure: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Span(pub Duration);

/// `None` waits for `promote`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pause(pub Option<Duration>);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        crate::base::time::duration(&text).map(Self)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        crate::base::time::show_duration(span.0)
    }
}

impl TryFrom<String> for Pause {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let timed = (text != "manual").then(|| crate::base::time::duration(&text));
        timed.transpose().map(Self).map_err(|fix| format!("{fix}, or manual"))
    }
}

impl From<Pause> for String {
    fn from(pause: Pause) -> Self {
        pause.0.map_or("manual".into(), |length| Span(length).into())
    }
}

/// Text, although YAML reads `[sleep, 5]` and `[false]` as other types.
fn word<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(text) => Ok(text),
        plain if plain.is_number() || plain.is_boolean() => Ok(plain.to_string()),
        _ => Err(serde::de::Error::custom("a word is missing, or needs quotes")),
    }
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    struct Word(#[serde(deserialize_with = "word")] String);
    Ok(Vec::<Word>::deserialize(from)?.into_iter().map(|word| word.0).collect())
}

fn some_words<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    words(from).map(Some)
}

macro_rules! written_as {
    ($($kind:ident: $pattern:literal),*) => {$(
        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "pattern": $pattern})
            }
        }
    )*};
}
written_as!(Span: "^([0-9]+ ?[a-z]+ ?)+$", Pause: "^(manual|([0-9]+ ?[a-z]+ ?)+)$");

impl Policy {
    /// The error quotes at most one word of it.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_POLICY_BYTES {
            return Err("it is longer than 8 KiB".into());
        }
        let tree = if text.trim().is_empty() { serde_json::Value::Null } else { crate::base::document::plain(text)? };
        serde_json::from_value(if tree.is_null() { serde_json::json!({}) } else { tree }).map_err(|error| {
            let cause = error.to_string();
            let (found, expected) = cause.split_once(", expected").unwrap_or((&cause, ""));
            [printable(found), expected.into()].join(if expected.is_empty() { "" } else { ", expected" })
        })
    }

    /// With the place of its env entry. As for any variable, the last one counts.
    pub fn of(service: &Service) -> Option<(usize, Result<Self, String>)> {
        let (index, entry) = service.env().iter().enumerate().rfind(|(_, entry)| entry.name() == VARIABLE)?;
        Some((index, Self::parse(entry.value())))
    }

    pub fn is_progressive(&self) -> bool {
        self.canary.is_some() || self.blue_green.is_some()
    }

    pub fn ways_to_update(&self) -> usize {
        [self.surge > 0, self.canary.is_some(), self.blue_green.is_some()].into_iter().filter(|way| *way).count()
    }

    pub fn steps(&self) -> &[CanaryStep] {
        self.canary.as_deref().unwrap_or_default()
    }

    pub fn probes(&self) -> impl Iterator<Item = (&'static str, &Probe)> {
        let all = [("readiness", &self.readiness), ("liveness", &self.liveness), ("startup", &self.startup)];
        all.into_iter().filter_map(|(name, probe)| Some((name, probe.as_ref()?)))
    }

    pub fn metrics(&self) -> impl Iterator<Item = &Metric> {
        let of_steps = self
            .steps()
            .iter()
            .flat_map(|step| if let CanaryStep::Analysis(metrics) = step { metrics.as_slice() } else { &[] });
        of_steps.chain(self.blue_green.iter().flat_map(|it| it.before.iter().chain(&it.after)))
    }

    pub fn all_jobs(&self) -> impl Iterator<Item = &Job> {
        let Jobs { provision, upgrade, close } = &self.jobs;
        provision.iter().chain(upgrade).chain(close).chain(self.metrics().filter_map(|metric| metric.job.as_ref()))
    }
}

impl Metric {
    pub fn count(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(10), |span| span.0)
    }
}

impl Job {
    pub fn deadline(&self) -> Duration {
        self.deadline.map_or(Duration::from_mins(5), |span| span.0)
    }
}
