//! The report of a restore, as JSON and as text.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    backup::{file::SavedRecord, kind::RecordKind, outcome::LeaseOutcome, record::RecordKey},
    lease::{LeaseId, LeaseNamespace},
};

/// What a restore did, or would do.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RestoreReport {
    pub dry_run: bool,
    /// When the backup was made.
    pub created_at: Timestamp,
    /// The namespace that the records go to.
    pub manifest_namespace: String,
    /// Every lease of the backup or of the cluster, in the order of their namespaces.
    pub leases: Vec<LeaseReport>,
    /// The records that belong to no lease, and any record that was refused.
    pub records: Vec<RecordReport>,
}

/// What becomes of one lease.
#[derive(Serialize)]
pub(super) struct LeaseReport {
    pub namespace: LeaseNamespace,
    /// The lease's id. `None` if neither its record nor its namespace gives one.
    pub lease: Option<LeaseId>,
    pub outcome: LeaseOutcome,
    /// How the workloads of a held lease differ from its record.
    pub difference: Option<String>,
    pub warnings: Vec<String>,
}

/// What becomes of one record.
#[derive(Serialize)]
pub(super) struct RecordReport {
    #[serde(flatten)]
    pub key: RecordKey,
    pub outcome: RecordOutcome,
}

/// Whether a record of the backup is created.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RecordOutcome {
    Restored,
    /// The cluster has one of its name.
    Kept,
    /// The API server finds it invalid.
    Refused,
}

impl RestoreReport {
    /// Notes that the create of `record` had another `outcome` than was foreseen.
    pub fn amend(&mut self, record: &SavedRecord<'_>, outcome: RecordOutcome) {
        match self.records.iter_mut().find(|report| report.key == record.key) {
            Some(report) => report.outcome = outcome,
            None if outcome == RecordOutcome::Refused => {
                self.records.push(RecordReport { key: record.key.clone(), outcome });
            }
            None => {}
        }
        let lease_outcome = match (record.key.kind, outcome) {
            (RecordKind::Tenancy, RecordOutcome::Kept) => LeaseOutcome::Kept,
            (RecordKind::Tenancy | RecordKind::Revision | RecordKind::Manifest, RecordOutcome::Refused) => {
                LeaseOutcome::Refused
            }
            _ => return,
        };
        if let Some(lease) = self.leases.iter_mut().find(|lease| record.lease.as_ref() == Some(&lease.namespace)) {
            lease.outcome = lease_outcome;
            lease.difference = None;
        }
    }

    pub fn has_refusals(&self) -> bool {
        self.records.iter().any(|record| record.outcome == RecordOutcome::Refused)
    }

    /// A line for each lease and record, and then the number of leases with each outcome.
    pub fn view(&self) -> String {
        let mut lines = vec![format!("Backup of {}, into namespace {}:", self.created_at, self.manifest_namespace)];
        lines.extend(self.leases.iter().map(LeaseReport::view));
        lines.extend(self.records.iter().map(RecordReport::view));
        let mut counts: BTreeMap<LeaseOutcome, usize> = BTreeMap::new();
        for lease in &self.leases {
            *counts.entry(lease.outcome).or_default() += 1;
        }
        let counts: Vec<_> =
            counts.into_iter().map(|(outcome, count)| format!("{count} {}", words(outcome).0)).collect();
        if !counts.is_empty() {
            lines.push(format!("Leases: {}.", counts.join(", ")));
        }
        if self.dry_run {
            lines.push("This was a dry run, and nothing was written.".into());
        }
        lines.join("\n")
    }
}

impl LeaseReport {
    fn view(&self) -> String {
        let title = self.lease.as_ref().map_or_else(|| self.namespace.to_string(), ToString::to_string);
        let (outcome, meaning) = words(self.outcome);
        let mut lines = vec![format!("{title}: {outcome}; {meaning}")];
        lines.extend(self.difference.iter().map(|difference| format!("  differs: {difference}")));
        lines.extend(self.warnings.iter().map(|warning| format!("  warning: {warning}")));
        lines.join("\n")
    }
}

impl RecordReport {
    fn view(&self) -> String {
        let outcome = match self.outcome {
            RecordOutcome::Restored => "restored",
            RecordOutcome::Kept => "kept; the cluster has one",
            RecordOutcome::Refused => "refused; the API server finds it invalid, and `kubectl create` of it shows why",
        };
        format!("{}: {outcome}", self.key)
    }
}

/// An outcome's name, and what it means for the lease.
fn words(outcome: LeaseOutcome) -> (&'static str, &'static str) {
    match outcome {
        LeaseOutcome::Kept => ("kept", "the cluster has its record"),
        LeaseOutcome::Restored => ("restored", "its workloads match"),
        LeaseOutcome::Held => ("held", "it is restored, and left as it runs until you deploy, roll back or close it"),
        LeaseOutcome::Recreated => {
            ("recreated", "it has no namespace, so it starts with empty volumes, even if it was closed since")
        }
        LeaseOutcome::Closed => ("closed", "it was closed before the backup"),
        LeaseOutcome::Unreadable => ("unreadable", "it is restored as it was saved, with a damaged or missing record"),
        LeaseOutcome::Unrecorded => {
            ("unrecorded", "the backup has no Tenancy for it, so deploy its manifest or close it")
        }
        LeaseOutcome::Refused => ("refused", "one of its records is invalid, so it is not restored"),
    }
}
