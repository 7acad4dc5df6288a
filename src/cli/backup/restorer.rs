//! Reads what a cluster has, foresees what a backup does to it, and creates the records.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::report::{LeaseReport, RecordOutcome, RecordReport, RestoreReport};
use crate::{
    backup::{
        claims,
        file::{Backup, SavedRecord},
        kind::RecordKind,
        outcome::{self, LeaseOutcome},
        record::RecordKey,
        restore::{RestorePlan, Sequence, has_tenancy},
    },
    cluster::{Cluster, client::KubeError, install::InstallError},
    lease::LeaseNamespace,
    plan::context::PlanContext,
};

/// How many sequences of records are under way at once. The client's own limit on requests also holds.
const MAX_PARALLEL_SEQUENCES: usize = 64;

/// Why a restore did not reach its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum RestoreError {
    #[error("nothing was restored, as the cluster cannot be read: {0}")]
    Read(#[from] KubeError),
    #[error("nothing was restored, as the namespace {0} is still being deleted; run this again once it is gone")]
    Terminating(String),
    #[error("nothing was restored: {0}")]
    Install(#[from] InstallError),
    /// The API server's own words are dropped, since they can quote the record.
    #[error(
        "the restore stopped, as the API server answered {code} to creating the {record}; see that this account may create it, and run this again to go on"
    )]
    Denied { record: RecordKey, code: u16 },
    #[error("the restore stopped at the {record}; run this again to go on: {cause}")]
    Interrupted {
        record: RecordKey,
        #[source]
        cause: KubeError,
    },
}

/// A record that was sent, and not created.
struct NotCreated<'a> {
    record: &'a SavedRecord<'a>,
    outcome: RecordOutcome,
}

/// Restores a backup, going by one listing of the cluster.
pub(super) struct Restorer<'a> {
    cluster: Cluster,
    backup: &'a Backup<'a>,
    /// The records that the cluster had before.
    existing: BTreeSet<RecordKey>,
    plan: RestorePlan<'a>,
}

impl<'a> Restorer<'a> {
    /// Lists the cluster's records and leases, and plans the writes.
    pub async fn read(cluster: Cluster, backup: &'a Backup<'a>) -> Result<Self, RestoreError> {
        if cluster.is_manifest_namespace_terminating().await? {
            return Err(RestoreError::Terminating(cluster.manifest_namespace.to_string()));
        }
        let mut existing = BTreeSet::new();
        for kind in RecordKind::ALL {
            let note = |record| {
                existing.insert(RecordKey::new(kind, &record));
            };
            cluster.each_record(kind, note).await?;
        }
        cluster.list_once().await?;
        let plan = RestorePlan::new(backup, &existing);
        Ok(Self { cluster, backup, existing, plan })
    }

    /// Restores the backup, and reports on it. A dry run only reports.
    pub async fn restore(&self, is_dry_run: bool) -> Result<RestoreReport, RestoreError> {
        let mut report = self.foresee(is_dry_run);
        if is_dry_run {
            return Ok(report);
        }
        self.cluster.install().await?;
        for stage in self.plan.stages() {
            let sequences = stream::iter(stage).map(|sequence| self.create(sequence));
            let not_created: Vec<_> = sequences.buffer_unordered(MAX_PARALLEL_SEQUENCES).try_concat().await?;
            for NotCreated { record, outcome } in not_created {
                report.amend(record, outcome);
            }
        }
        Ok(report)
    }

    /// Creates a sequence's records in order, up to the first that the API server finds invalid.
    async fn create(&self, sequence: &Sequence<'a>) -> Result<Vec<NotCreated<'a>>, RestoreError> {
        let mut not_created = Vec::new();
        for &record in sequence {
            let object = record.object(&self.cluster.manifest_namespace);
            let Err(error) = self.cluster.create_record(record.key.kind, &object).await else { continue };
            match error.code() {
                Some(409) => not_created.push(NotCreated { record, outcome: RecordOutcome::Kept }),
                // It would be refused on every run, so it must not keep the other leases from being restored.
                Some(_) if error.is_invalid() => {
                    not_created.push(NotCreated { record, outcome: RecordOutcome::Refused });
                    break;
                }
                Some(code) => return Err(RestoreError::Denied { record: record.key.clone(), code }),
                None => return Err(RestoreError::Interrupted { record: record.key.clone(), cause: error }),
            }
        }
        Ok(not_created)
    }

    /// The report of a restore in which every create succeeds.
    fn foresee(&self, is_dry_run: bool) -> RestoreReport {
        let mut warnings = self.claim_warnings();
        for record in self.plan.records() {
            self.cluster.assume_record(record.key.kind, &record.object(&self.cluster.manifest_namespace));
        }
        let index = &self.cluster.index;
        let environment = index.environment();
        let holder = |claim: &_| index.holder(claim);
        let context = PlanContext::at(Timestamp::now(), &environment.settings, None, &holder);

        let mut leases = BTreeMap::new();
        for (namespace, observed) in index.leases() {
            let (outcome, difference) = if has_tenancy(&self.existing, &namespace) {
                (LeaseOutcome::Kept, None)
            } else {
                outcome::judge(&observed, &context)
            };
            let warnings = warnings.remove(&namespace).unwrap_or_default();
            let report =
                LeaseReport { namespace: namespace.clone(), lease: observed.id(), outcome, difference, warnings };
            leases.insert(namespace, report);
        }
        let others = self.backup.records.iter().filter(|record| record.lease.is_none());
        RestoreReport {
            dry_run: is_dry_run,
            created_at: self.backup.created_at,
            manifest_namespace: self.cluster.manifest_namespace.to_string(),
            leases: leases.into_values().collect(),
            records: others.map(|record| self.record_report(record)).collect(),
        }
    }

    fn record_report(&self, record: &SavedRecord<'_>) -> RecordReport {
        let outcome = if self.existing.contains(&record.key) { RecordOutcome::Kept } else { RecordOutcome::Restored };
        RecordReport { key: record.key.clone(), outcome }
    }

    /// Says, for each lease to restore, which of its claims another lease has now.
    fn claim_warnings(&self) -> BTreeMap<LeaseNamespace, Vec<String>> {
        let users = claims::current_users(&self.cluster.index.leases());
        let mut warnings: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for record in &self.backup.records {
            let Some((kind, lease)) = record.key.kind.claim().zip(record.lease.as_ref()) else { continue };
            let Some(user) = users.get(&(kind, record.key.name.clone())) else { continue };
            if user == lease || has_tenancy(&self.existing, lease) {
                continue;
            }
            let user = self.cluster.index.lease(user).id().map_or_else(|| user.to_string(), String::from);
            let warning = if self.existing.contains(&record.key) {
                format!("the {} stays with {user}", record.key)
            } else {
                format!("it gets the {} back, which {user} now uses", record.key)
            };
            warnings.entry(lease.clone()).or_default().push(warning);
        }
        warnings
    }
}
