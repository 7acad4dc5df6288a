//! Writes a lease's status after a reconcile, and publishes the Events that go with it.

use std::{borrow::Cow, time::Duration};

use futures::{StreamExt, TryStreamExt};

use crate::{
    cluster::{Cluster, client::KubeError, pods::logs::LogOptions},
    lease::LeaseNamespace,
    observed::lease::Observed,
    plan::{context::PlanContext, fault::RevisionFault, result::Plan},
    record::{
        status::{PendingEvent, RevisionFailure, TenancyStatus},
        tenancy::LeaseRecord,
    },
    status::{
        conditions::{self, ReconcileOutcome},
        failure_details::{self, KEPT_LOG_LINES},
    },
};

const LOG_DEADLINE: Duration = Duration::from_secs(5);

/// The last part of one reconcile.
pub(super) struct StatusWriter<'a> {
    pub cluster: &'a Cluster,
    /// Whether an error about Events fails the reconcile. If not, the status is written without them.
    pub needs_events: bool,
}

impl StatusWriter<'_> {
    /// The failure to record for `fault`, with the lease's Events and its pod's last log lines.
    /// `None` if the Events show that the revision has not failed after all.
    pub async fn failure_details(
        &self,
        namespace: &LeaseNamespace,
        fault: &RevisionFault,
        observed: &Observed,
    ) -> Result<Option<RevisionFailure>, KubeError> {
        let events = match self.cluster.events(namespace).await {
            Err(_) if !self.needs_events => Vec::new(),
            listed => listed?,
        };
        let lines = match fault.pod.as_ref().and_then(|name| observed.pods.get(name)) {
            Some(pod) if pod.started => self.last_log_lines(namespace, &pod.name, &fault.service).await,
            _ => Vec::new(),
        };
        Ok(failure_details::describe(fault, &events, &lines, observed))
    }

    /// A container's last lines. A failure is worth recording even if its node gives no logs, so an error gives none.
    async fn last_log_lines(&self, namespace: &LeaseNamespace, pod: &str, container: &str) -> Vec<String> {
        let options = LogOptions { tail: KEPT_LOG_LINES.try_into().ok(), ..LogOptions::default() };
        let read = async {
            let lines = self.cluster.logs(namespace, pod, container, options).await?;
            lines.take(KEPT_LOG_LINES).try_collect().await
        };
        tokio::time::timeout(LOG_DEADLINE, read).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Writes the status that follows from `plan` and its `outcome`, if it differs. Its checkpoint comes before it,
    /// and its Events after it.
    pub async fn write(
        &self,
        record: &LeaseRecord,
        plan: &Plan,
        context: &PlanContext<'_>,
        outcome: ReconcileOutcome,
    ) -> Result<(), KubeError> {
        let observed = self.cluster.index.lease(&LeaseNamespace::of(&record.spec.lease));
        let status = conditions::next(record, &observed, plan, outcome, context);
        let mut record = Cow::Borrowed(record);
        if let Some(checkpoint) = record.checkpoint_due(&status, plan.held) {
            match self.cluster.write_checkpoint(&record, &checkpoint).await {
                Ok(Some(stored)) => record = Cow::Owned(stored),
                Ok(None) => return Ok(()),
                // A lease that cannot be backed up must still get its verdicts.
                Err(error) if error.is_invalid() && plan.held.is_none() => {
                    tracing::warn!(%error, "cannot write the checkpoint, so a restore would lose the lease's status");
                }
                Err(error) => return Err(error),
            }
        }
        let record = record.as_ref();
        if status == record.status {
            return self.publish_events(record).await;
        }
        match self.cluster.write_status(record, status).await? {
            Some(stored) => self.publish_events(&stored).await,
            // The record has changed meanwhile, and its watch event queues the lease again.
            None => Ok(()),
        }
    }

    /// Publishes the Events that the stored status owes, and then takes them out of it.
    async fn publish_events(&self, record: &LeaseRecord) -> Result<(), KubeError> {
        if record.status.unpublished_events.is_empty() {
            return Ok(());
        }
        for event in &record.status.unpublished_events {
            tracing::info!(id = %record.spec.lease, "{}", event.message);
            self.publish_event(record, event, false).await?;
            if event.is_warning {
                self.publish_event(record, event, true).await?;
            }
        }
        let status = TenancyStatus { unpublished_events: Vec::new(), ..record.status.clone() };
        self.cluster.write_status(record, status).await.map(drop)
    }

    /// Publishes one Event in the manifests namespace, or with `to_tenant` in the lease's own.
    async fn publish_event(
        &self,
        record: &LeaseRecord,
        event: &PendingEvent,
        to_tenant: bool,
    ) -> Result<(), KubeError> {
        match self.cluster.publish(record, event, to_tenant).await {
            // Trying again does not help against a refusal.
            Err(error) if !self.needs_events || matches!(error.code(), Some(400..=428)) => {
                tracing::warn!(%error, "cannot publish an event");
                Ok(())
            }
            published => published,
        }
    }
}
