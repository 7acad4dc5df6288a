//! The result of one check.

use std::fmt::Display;

use serde::Serialize;

use crate::cluster::client::KubeError;

/// How a check has come out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckOutcome {
    Ok,
    /// Leases run, and something is missing or could not be checked.
    Warning,
    Failed,
}

/// What one check has found.
#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    /// The name of the check.
    pub check: &'static str,
    pub verdict: CheckOutcome,
    pub message: String,
    /// What the operator should do. It is empty if all is well.
    pub fix: String,
}

impl Finding {
    pub(super) fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, verdict: CheckOutcome::Ok, message: message.to_string(), fix: String::new() }
    }

    pub(super) fn warning(check: &'static str, message: impl Display, fix: impl Into<String>) -> Self {
        Self { check, verdict: CheckOutcome::Warning, message: message.to_string(), fix: fix.into() }
    }

    pub(super) fn failed(check: &'static str, message: impl Display, fix: impl Into<String>) -> Self {
        Self { check, verdict: CheckOutcome::Failed, message: message.to_string(), fix: fix.into() }
    }

    /// The failure of a check that the API server did not let finish.
    pub(super) fn unchecked(check: &'static str, error: &KubeError) -> Self {
        Self::failed(
            check,
            format!("it could not be checked: {error}"),
            "run `leasehold doctor` as an administrator of the cluster",
        )
    }
}
