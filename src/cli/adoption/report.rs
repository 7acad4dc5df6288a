//! What `adopt` reports about each lease.

use serde::Serialize;

use crate::{
    adoption::{
        handback::HandbackError,
        takeover::{Consequences, TakeoverError},
    },
    cluster::client::KubeError,
    observed::lease::Observed,
};

/// Whether a lease was adopted or handed back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum AdoptionOutcome {
    /// This run did it, or in a dry run would do it.
    #[default]
    Done,
    /// An earlier run did it.
    Already,
    Skipped,
}

/// Why a lease was not adopted, or not handed back.
#[derive(Debug, thiserror::Error)]
pub(super) enum SkipReason {
    /// Its `Tenancy` cannot be read, and `message` is what its status says about that.
    #[error("{message}")]
    UnreadableRecord { message: String },
    #[error(transparent)]
    CannotAdopt(TakeoverError),
    #[error(
        "its namespace has no Manifest, and is left as it is; restore that and adopt again, or `leasehold close` it"
    )]
    NoManifest,
    #[error("its record could not be stored; run this again: {0}")]
    NotStored(#[source] KubeError),
    #[error(transparent)]
    CannotHandBack(HandbackError),
    /// A write of the handback failed. Only its status code is kept, as its text may quote what was sent.
    #[error("cannot {action} (status {code}); run this again")]
    WriteFailed { action: String, code: u16 },
}

/// What was done with one lease, and what follows from it.
#[derive(Debug, Default, Serialize)]
pub(super) struct AdoptionReport {
    /// The name of its `Manifest`, and of its namespace.
    pub name: String,
    /// Its id, which is empty if it cannot be read.
    pub lease: String,
    pub outcome: AdoptionOutcome,
    /// Why it was skipped.
    pub problem: String,
    #[serde(flatten)]
    pub consequences: Consequences,
    /// The pods that the Go provider will restart once.
    pub restarts: Vec<String>,
}

impl AdoptionReport {
    /// Starts the report of the lease in the namespace `name`, as done and with no consequences.
    pub fn new(name: &str, observed: &Observed) -> Self {
        Self { name: name.into(), lease: observed.id().map(String::from).unwrap_or_default(), ..Self::default() }
    }

    /// Marks the lease as one that an earlier run has dealt with.
    pub fn already_done(self) -> Self {
        Self { outcome: AdoptionOutcome::Already, ..self }
    }

    /// Marks the lease as skipped.
    pub fn skipped(self, reason: &SkipReason) -> Self {
        Self { outcome: AdoptionOutcome::Skipped, problem: reason.to_string(), ..self }
    }
}
