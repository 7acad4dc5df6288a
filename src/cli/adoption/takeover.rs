//! Takes over the Go provider's leases, and gives them back. It needs no daemon.
//!
//! Adopting writes only our own records, a revision and then a `Tenancy` for each lease. `plan` decides both ways.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    adoption::{
        handback,
        takeover::{self, Consequences},
    },
    base::{
        json::{metadata, number_at, text_at, time_at},
        time::later,
    },
    builder::object::Kind,
    cluster::{
        Cluster,
        client::{KubeClient, KubeError, ResourceType},
        election,
        index::Index,
    },
    intake::change::RecordChange,
    observed::lease::Observed,
    plan::context::PlanContext,
    settings::Settings,
};

const PARALLEL_LEASES: usize = 8;
/// A CRD that was just installed is served a moment later.
const CRD_ATTEMPTS: usize = 100;
const CRD_RETRY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    /// In a dry run: it would be.
    #[default]
    Done,
    /// An earlier run did it.
    Already,
    Skipped,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct LeaseReport {
    /// The name of its `Manifest`, and of its namespace.
    pub name: String,
    /// Empty if it cannot be read.
    pub lease: String,
    pub outcome: Outcome,
    /// Why it was skipped.
    pub problem: String,
    #[serde(flatten)]
    pub consequences: Consequences,
    /// The pods that the Go provider will restart once.
    pub restarts: Vec<String>,
}

pub(crate) struct Estate {
    cluster: Cluster,
    /// By name.
    manifests: BTreeMap<String, Value>,
}

impl LeaseReport {
    fn new(name: &str, observed: &Observed) -> Self {
        Self { name: name.into(), lease: observed.id().map(String::from).unwrap_or_default(), ..Self::default() }
    }

    fn after(self, result: Result<(), String>) -> Self {
        match result {
            Ok(()) => self,
            Err(problem) => Self { outcome: Outcome::Skipped, problem, ..self },
        }
    }
}

impl Estate {
    pub async fn read(client: KubeClient, settings: Settings) -> Result<Self, KubeError> {
        let manifest_namespace = settings.manifest_namespace.as_str().into();
        let cluster = Cluster { client, index: Arc::new(Index::new(settings, |_| {})), manifest_namespace };
        cluster.list_once().await?;
        let listed = cluster
            .client
            .list_if_served(&ResourceType::from(Kind::Manifest).of(Some(&cluster.manifest_namespace)), "")
            .await?;
        Ok(Self { manifests: listed.into_iter().map(|it| (metadata(&it, "name"), it)).collect(), cluster })
    }

    /// Whether a Leasehold daemon leads now.
    pub async fn is_led(&self) -> Result<bool, KubeError> {
        let lease = self
            .cluster
            .client
            .get(&ResourceType::LEASE.of(Some(&self.cluster.manifest_namespace)).join(election::NAME))
            .await?;
        let (lease, now) = (lease.unwrap_or_default(), Timestamp::now());
        let term = Duration::from_secs(number_at(&lease, &["spec", "leaseDurationSeconds"]).into());
        let is_held = text_at(&lease, &["spec", "holderIdentity"]).is_some_and(|holder| !holder.is_empty());
        Ok(is_held && time_at(&lease, &["spec", "renewTime"]).is_some_and(|renewed| later(renewed, term) > now))
    }

    fn deciding<T>(&self, decide: impl FnOnce(&PlanContext<'_>) -> T) -> T {
        let (index, environment) = (&self.cluster.index, self.cluster.index.environment());
        decide(&PlanContext::at(Timestamp::now(), &environment.settings, environment.pull_secret.as_ref(), &|claim| {
            index.holder(claim)
        }))
    }

    pub async fn adopt(&self, is_dry: bool) -> Result<Vec<LeaseReport>, String> {
        if !is_dry {
            self.cluster.install().await.map_err(|error| error.to_string())?;
        }
        let one = async |(name, manifest): (&String, &Value)| {
            let observed = self.cluster.index.lease(name);
            let report = LeaseReport::new(name, &observed);
            if observed.unreadable().is_some() {
                return report.after(Err(crate::status::summary::message(&observed)));
            } else if observed.record.is_some() {
                return LeaseReport { outcome: Outcome::Already, ..report };
            }
            match self.deciding(|context| takeover::decide(manifest, &observed, context)) {
                Ok((change, consequences)) => {
                    let stored = if is_dry { Ok(()) } else { self.store(&change).await };
                    LeaseReport { lease: change.spec.lease.into(), consequences, ..report }.after(stored)
                }
                Err(problem) => report.after(Err(problem.to_string())),
            }
        };
        let mut reports: Vec<_> = stream::iter(&self.manifests).map(one).buffered(PARALLEL_LEASES).collect().await;
        for (name, observed) in self.cluster.index.leases() {
            if observed.record.is_none()
                && observed.namespace().is_some_and(|(_, live)| !live.deleting)
                && !self.manifests.contains_key(&name)
            {
                reports.push(
                    LeaseReport::new(&name, &observed)
                        .after(Err("its namespace has no Manifest, and is left as it is; restore that and adopt again, or `leasehold close` it".into())),
                );
            }
        }
        Ok(reports)
    }

    async fn store(&self, change: &RecordChange) -> Result<(), String> {
        let mut stored = self.cluster.store(change, None).await;
        for _ in 0..CRD_ATTEMPTS {
            if stored.as_ref().is_err_and(|error| error.code() == Some(404)) {
                tokio::time::sleep(CRD_RETRY).await;
                stored = self.cluster.store(change, None).await;
            }
        }
        stored.map(drop).map_err(|error| format!("its record could not be stored; run this again: {error}"))
    }

    pub async fn revert(&self, is_dry: bool) -> Vec<LeaseReport> {
        let mut leases = self.cluster.index.leases();
        leases.sort_by(|a, b| a.0.cmp(&b.0));
        let one = async |(name, observed): (String, Arc<Observed>)| {
            let report = LeaseReport::new(&name, &observed);
            let handback = match self.deciding(|context| handback::plan(&observed, self.manifests.get(&name), context))
            {
                Ok(handback) if handback.graph.0.is_empty() => {
                    return LeaseReport { outcome: Outcome::Already, ..report };
                }
                Ok(handback) => handback,
                Err(problem) => return report.after(Err(problem.to_string())),
            };
            let attempts = if is_dry { Vec::new() } else { self.cluster.execute(&name, &handback.graph).await };
            // Its text may quote what was sent.
            let failed = attempts.iter().find_map(|it| {
                Some(format!(
                    "cannot {} (status {}); run this again",
                    it.action,
                    it.error.as_ref()?.code().unwrap_or(0)
                ))
            });
            let consequences = Consequences {
                now: handback.graph.actions().map(ToString::to_string).collect(),
                ..Consequences::default()
            };
            LeaseReport { consequences, restarts: handback.restarts.clone(), ..report }
                .after(failed.map_or(Ok(()), Err))
        };
        stream::iter(leases).map(one).buffered(PARALLEL_LEASES).collect().await
    }
}
