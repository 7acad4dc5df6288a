//! The CRD schemas of the Kubernetes types that records use.
//!
//! `k8s-openapi` has them behind a feature that compiles a schema for every type of the API, which costs a release build
//! more than any other dependency.

#![expect(dead_code, reason = "only the types' schemas are used")]

use schemars::JsonSchema;

/// A time, in the form of RFC 3339.
#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
pub(super) struct Time(String);

/// One aspect of how a lease is doing.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(super) struct Condition {
    /// When `status` last changed.
    last_transition_time: Time,
    /// The details, for a person to read. It may be empty.
    message: String,
    /// The generation of the record that the condition is about.
    #[schemars(default, skip_serializing_if = "never_shown")]
    observed_generation: i64,
    /// The cause in one word, for a program to read.
    reason: String,
    /// True or False.
    status: String,
    /// Ready, Progressing or Reconciled.
    r#type: String,
}

/// Makes a field optional without giving it a default or allowing null.
fn never_shown<T>(_: &T) -> bool {
    true
}
