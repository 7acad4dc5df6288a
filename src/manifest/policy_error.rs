//! Why a policy cannot be read, with the key at fault and an example of what belongs there.
//!
//! A policy is an env value, so an error repeats its keys and none of its values.

use serde_json::Value;
use serde_path_to_error::Segment;

use crate::base::diagnostic::{Diagnostic, nearest, printable};

const SEE_SCHEMA: &str = "`leasehold policy-schema` has every key";

/// The keys of a policy by what they hold, each with an example of its value.
#[rustfmt::skip]
const EXAMPLES: [(&str, &[(&str, &str)]); 7] = [
    ("a whole number", &[
        ("weight", "20"), ("scale", "1"), ("surge", "1"), ("replicas", "1"), ("previewReplicas", "1"), ("rollbackWindow", "3"),
        ("tcp", "80"), ("grpc", "9000"), ("port", "80"), ("failures", "3"), ("count", "3"), ("failureLimit", "0"),
        ("fromStep", "1"), ("retries", "2"),
    ]),
    ("a duration", &[
        ("minReady", "10s"), ("drain", "10s"), ("grace", "30s"), ("delay", "10s"), ("period", "10s"), ("timeout", "5s"),
        ("duration", "5m"), ("interval", "10s"), ("deadline", "5m"), ("scaleDownDelay", "30s"),
    ]),
    ("a duration or `manual`", &[("pause", "1m"), ("promote", "manual")]),
    ("true or false", &[
        ("recreate", "true"), ("affinity", "true"), ("mirror", "true"), ("dryRun", "true"), ("continueOnFailure", "true"),
    ]),
    ("a list", &[
        ("canary", "[{weight: 20}, {pause: 1m}]"), ("exec", "[cat, /tmp/ready]"), ("command", "[sh, -c, ./migrate]"),
        ("analysis", "[{http: /healthz}]"), ("before", "[{http: /healthz}]"), ("after", "[{http: /healthz}]"),
        ("provision", "[{command: [./seed]}]"), ("upgrade", "[{command: [./migrate]}]"), ("close", "[{command: [./export]}]"),
    ]),
    ("a mapping", &[
        ("readiness", "{http: /healthz}"), ("liveness", "{http: /healthz}"), ("startup", "{http: /healthz}"),
        ("blueGreen", "{promote: manual}"), ("background", "{analysis: [{http: /healthz}]}"), ("experiment", "{duration: 5m}"),
        ("header", "{name: X-Canary, value: always}"), ("jobs", "{upgrade: [{command: [./migrate]}]}"),
        ("job", "{command: [./check]}"), ("files", "{until: ready}"), ("templates", "{url: $(AKASH_OWNER)}"),
    ]),
    ("a single value", &[
        ("http", "/healthz"), ("spread", "replicas"), ("until", "ready"), ("prometheus", "errors"), ("min", "0.99"),
        ("max", "0.01"), ("maxErrorIncrease", "5%"), ("maxLatencyIncrease", "20%"), ("maxIncrease", "10%"),
        ("maxDecrease", "10%"), ("name", "X-Canary"), ("value", "always"), ("image", "busybox:1.37"),
        ("path", "/var/run/akash"), ("service", "db"), ("audience", "vault"),
    ]),
];

/// The keys of Kubernetes, Docker Compose and Argo Rollouts, each with the policy's own.
const FOREIGN_KEYS: [(&str, &str); 16] = [
    ("readinessProbe", "readiness"),
    ("livenessProbe", "liveness"),
    ("startupProbe", "startup"),
    ("healthcheck", "readiness"),
    ("httpGet", "http"),
    ("path", "http"),
    ("tcpSocket", "tcp"),
    ("initialDelaySeconds", "delay"),
    ("periodSeconds", "period"),
    ("timeoutSeconds", "timeout"),
    ("failureThreshold", "failures"),
    ("minReadySeconds", "minReady"),
    ("terminationGracePeriodSeconds", "grace"),
    ("maxSurge", "surge"),
    ("setWeight", "weight"),
    ("steps", "canary"),
];

/// A policy that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub(crate) struct PolicyError {
    pub cause: String,
    pub fix: String,
}

/// What one key holds.
struct Example {
    kind: &'static str,
    /// The key with a value, in backticks.
    entry: String,
}

impl Example {
    fn of(key: &str) -> Option<Self> {
        EXAMPLES.iter().find_map(|(kind, keys)| {
            let (_, value) = keys.iter().find(|(known, _)| *known == key)?;
            Some(Self { kind, entry: format!("`{key}: {value}`") })
        })
    }
}

impl PolicyError {
    pub(super) fn too_long(max_bytes: usize) -> Self {
        Self {
            cause: format!("it is longer than {} KiB", max_bytes / 1024),
            fix: "move long scripts into the image".into(),
        }
    }

    pub(super) fn of_syntax(error: &Diagnostic) -> Self {
        Self {
            cause: error.message().into(),
            fix: "write one line of YAML or JSON, such as `{readiness: {http: /healthz}}`".into(),
        }
    }

    /// Describes what serde has refused in `policy`. serde's own message quotes values, and names Rust's types.
    pub(super) fn of_value(error: &serde_path_to_error::Error<serde_json::Error>, policy: &Value) -> Self {
        let path = printable(&error.path().to_string());
        let mut value = policy;
        let mut last_key = "";
        let mut is_item = false;
        for segment in error.path() {
            match segment {
                Segment::Seq { index } if let Some(item) = value.get(index) => {
                    value = item;
                    is_item = true;
                }
                Segment::Map { key } | Segment::Enum { variant: key } if let Some(entry) = value.get(key) => {
                    value = entry;
                    last_key = key;
                    is_item = false;
                }
                // A step that is a word alone has that word in its path, and nothing under it.
                _ => {}
            }
        }

        // serde has no kinds of error, but these texts are fixed by its `Error` trait. Each names keys in backticks.
        let message = error.inner().to_string();
        let mut named = message.split('`').skip(1).step_by(2);
        let is_unknown_step = message.starts_with("unknown variant") && value.is_object();
        if message.starts_with("unknown field") && value.is_null() {
            // A value with a comma in it splits into a value and a stray key, which may be a password.
            let fix = "put a list in brackets, as in `command: [sh, -c, ./migrate]`, and text with a comma in quotes";
            return Self { cause: "it has an unknown key with no value".into(), fix: fix.into() };
        }
        if message.starts_with("unknown field") || is_unknown_step {
            let key = named.next().unwrap_or_default();
            let path = if is_unknown_step { format!("{path}.{}", printable(key)) } else { path };
            return Self::of_unknown_key(&path, key, &named.collect::<Vec<_>>());
        }
        if message.starts_with("missing field") {
            let key = named.next().unwrap_or_default();
            let entry = Example::of(key).map_or_else(|| format!("`{key}`"), |example| example.entry);
            return Self { cause: format!("`{path}` is missing `{key}`"), fix: format!("add it, as in {entry}") };
        }
        Self::of_wrong_value(&path, Example::of(last_key), is_item, value)
    }

    fn of_unknown_key(path: &str, key: &str, known: &[&str]) -> Self {
        let foreign = FOREIGN_KEYS.iter().find(|(foreign, own)| *foreign == key && known.contains(own));
        let meant = foreign.map(|(_, own)| *own).or_else(|| nearest(key, known.iter().copied()));
        let fix = match meant.and_then(Example::of) {
            Some(example) => format!("write {} in its place, with your own value", example.entry),
            None => format!("remove it; the keys here are {}", printable_keys(known)),
        };
        Self { cause: format!("`{path}` is not a key of a policy"), fix }
    }

    fn of_wrong_value(path: &str, example: Option<Example>, is_item: bool, found: &Value) -> Self {
        let Some(Example { kind, entry }) = example else {
            let what = if path == "." { "it is not a mapping".into() } else { format!("`{path}` has the wrong type") };
            return Self {
                cause: what,
                fix: format!("write one such as `{{readiness: {{http: /healthz}}}}`; {SEE_SCHEMA}"),
            };
        };
        let cause = match (kind, found) {
            _ if is_item => format!("`{path}` is not of the form that the list takes"),
            ("a whole number", Value::Number(_)) => format!("`{path}` is not a whole number in its range"),
            ("a whole number", Value::String(_)) => {
                format!("`{path}` must be {kind}, with no quotes and no unit")
            }
            ("a single value", Value::String(_) | Value::Number(_)) => {
                format!("`{path}` has a value that it does not take")
            }
            _ => format!("`{path}` must be {kind}"),
        };
        Self { cause, fix: format!("write it as in {entry}") }
    }
}

/// Lists those of `named` that are a policy's keys. An unknown key with a backtick in it puts its own text among them.
fn printable_keys(named: &[&str]) -> String {
    named.iter().copied().filter(|key| Example::of(key).is_some()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::policy::Policy;

    /// Collects the keys of every mapping that `schema` describes.
    fn collect_keys(schema: &Value, keys: &mut Vec<String>) {
        if let Some(properties) = schema.get("properties").and_then(Value::as_object) {
            keys.extend(properties.keys().cloned());
        }
        let parts = schema.as_object().into_iter().flat_map(|object| object.values());
        parts.chain(schema.as_array().into_iter().flatten()).for_each(|part| collect_keys(part, keys));
    }

    #[test]
    fn every_key_has_an_example_that_a_policy_takes() {
        const PLACES: [&str; 11] = [
            "{ENTRY}",
            "{readiness: {ENTRY}}",
            "{canary: [{ENTRY}]}",
            "{canary: [{experiment: {duration: 1m, ENTRY}}]}",
            "{canary: [{experiment: {ENTRY}}]}",
            "{canary: [{analysis: [{ENTRY}]}]}",
            "{background: {analysis: [], ENTRY}}",
            "{blueGreen: {ENTRY}}",
            "{jobs: {ENTRY}}",
            "{jobs: {close: [{command: [a], ENTRY}]}}",
            "{files: {ENTRY}}",
        ];
        let mut keys = Vec::new();
        collect_keys(schemars::schema_for!(Policy).as_value(), &mut keys);
        assert!(keys.len() > 50);
        for key in keys {
            let entry = Example::of(&key).unwrap_or_else(|| panic!("{key} has no example")).entry;
            // These are required, so each is in an example of its own mapping.
            if ["name", "value", "command"].contains(&key.as_str()) {
                continue;
            }
            let fits = |place: &&str| Policy::parse(&place.replace("ENTRY", entry.trim_matches('`'))).is_ok();
            assert!(PLACES.iter().any(fits), "{entry}");
        }
    }
}
