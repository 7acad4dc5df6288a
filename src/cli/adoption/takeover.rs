//! Takes over the Go provider's leases, and gives them back.
//!
//! Adopting writes only our own records: a revision and then a `Tenancy` for each lease.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::report::{AdoptionReport, SkipReason};
use crate::{
    adoption::{handback, takeover},
    base::time::add_duration,
    builder::object::Kind,
    cluster::{
        Cluster,
        client::{KubeClient, KubeError, ResourceType},
        election,
        index::Index,
        install::InstallError,
    },
    intake::change::RecordChange,
    lease::LeaseNamespace,
    observed::lease::Observed,
    plan::context::PlanContext,
    settings::Settings,
    status::summary,
};

/// How many leases are adopted or handed back at once.
const MAX_PARALLEL_LEASES: usize = 8;
/// How many times a write is tried again after a 404. A CRD that was just installed is served a moment later.
const MAX_CRD_RETRIES: usize = 100;
const CRD_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Why it is not known whether a Leasehold daemon runs.
#[derive(Debug, thiserror::Error)]
pub(super) enum LeaderLookupError {
    #[error(transparent)]
    Api(#[from] KubeError),
    #[error("the Lease {name} cannot be read: {0}", name = election::LEASE_NAME)]
    Unreadable(#[from] serde_json::Error),
}

/// Adopts or hands back a cluster's leases, going by one listing of the cluster.
pub(super) struct Adopter {
    cluster: Cluster,
    /// Akash's `Manifest` objects, by name.
    manifests: BTreeMap<String, Value>,
}

impl Adopter {
    /// Lists the cluster's leases and `Manifest`s once.
    pub async fn read(client: KubeClient, settings: Settings) -> Result<Self, KubeError> {
        let manifest_namespace = settings.manifest_namespace.as_str().into();
        let cluster = Cluster { client, index: Arc::new(Index::new(settings, |_| {})), manifest_namespace };
        cluster.list_once().await?;
        let collection = ResourceType::from(Kind::Manifest).collection(Some(&cluster.manifest_namespace));
        let listed = cluster.client.list_if_served(&collection, "").await?;
        let manifests = listed.into_iter().map(|manifest| (manifest_name(&manifest), manifest)).collect();
        Ok(Self { cluster, manifests })
    }

    /// Whether a Leasehold daemon leads now.
    pub async fn has_leader(&self) -> Result<bool, LeaderLookupError> {
        let path = ResourceType::LEASE.collection(Some(&self.cluster.manifest_namespace)).join(election::LEASE_NAME);
        let Some(object) = self.cluster.client.get(&path).await? else { return Ok(false) };
        let lease = Lease::deserialize(&object)?.spec.unwrap_or_default();
        let is_held = lease.holder_identity.is_some_and(|holder| !holder.is_empty());
        let term = Duration::from_secs(lease.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
        Ok(is_held && lease.renew_time.is_some_and(|renewed| add_duration(renewed.0, term) > Timestamp::now()))
    }

    /// Calls `decide` with the planner's context as of now.
    fn with_context<T>(&self, decide: impl FnOnce(&PlanContext<'_>) -> T) -> T {
        let index = &self.cluster.index;
        let environment = index.environment();
        decide(&PlanContext::at(Timestamp::now(), &environment.settings, environment.pull_secret.as_ref(), &|claim| {
            index.holder(claim)
        }))
    }

    /// Adopts every lease that has a `Manifest`, and reports each lease namespace that has none as skipped.
    pub async fn adopt(&self, is_dry_run: bool) -> Result<Vec<AdoptionReport>, InstallError> {
        if !is_dry_run {
            self.cluster.install().await?;
        }
        let adoptions =
            stream::iter(&self.manifests).map(|(name, manifest)| self.adopt_lease(name, manifest, is_dry_run));
        let mut reports: Vec<_> = adoptions.buffered(MAX_PARALLEL_LEASES).collect().await;
        for (name, observed) in self.cluster.index.leases() {
            let has_live_namespace = observed.namespace().is_some_and(|(_, namespace)| !namespace.deleting);
            if observed.record.is_none() && has_live_namespace && !self.manifests.contains_key(name.as_str()) {
                reports.push(AdoptionReport::new(&name, &observed).skipped(&SkipReason::NoManifest));
            }
        }
        Ok(reports)
    }

    async fn adopt_lease(&self, name: &str, manifest: &Value, is_dry_run: bool) -> AdoptionReport {
        let observed =
            LeaseNamespace::parse(name).map(|namespace| self.cluster.index.lease(&namespace)).unwrap_or_default();
        let mut report = AdoptionReport::new(name, &observed);
        if observed.unreadable().is_some() {
            return report.skipped(&SkipReason::UnreadableRecord { message: summary::message(&observed) });
        }
        if observed.record.is_some() {
            return report.already_done();
        }
        let (change, consequences) = match self.with_context(|context| takeover::decide(manifest, &observed, context)) {
            Ok(decided) => decided,
            Err(error) => return report.skipped(&SkipReason::CannotAdopt(error)),
        };
        report.lease = change.spec.lease.clone().into();
        report.consequences = consequences;
        if is_dry_run {
            return report;
        }
        match self.store(&change).await {
            Ok(()) => report,
            Err(error) => report.skipped(&SkipReason::NotStored(error)),
        }
    }

    /// Stores a lease's first record, and tries again while its CRD is not yet served.
    async fn store(&self, change: &RecordChange) -> Result<(), KubeError> {
        for _ in 0..MAX_CRD_RETRIES {
            match self.cluster.store(change, None).await {
                Err(error) if error.code() == Some(404) => tokio::time::sleep(CRD_RETRY_DELAY).await,
                stored => return stored.map(drop),
            }
        }
        self.cluster.store(change, None).await.map(drop)
    }

    /// Hands every lease back to the Go provider.
    pub async fn hand_back(&self, is_dry_run: bool) -> Vec<AdoptionReport> {
        let mut leases = self.cluster.index.leases();
        leases.sort_by(|(left, _), (right, _)| left.cmp(right));
        let handbacks = stream::iter(&leases).map(|(name, observed)| self.hand_back_lease(name, observed, is_dry_run));
        handbacks.buffered(MAX_PARALLEL_LEASES).collect().await
    }

    async fn hand_back_lease(&self, name: &LeaseNamespace, observed: &Observed, is_dry_run: bool) -> AdoptionReport {
        let mut report = AdoptionReport::new(name, observed);
        let handback =
            match self.with_context(|context| handback::plan(observed, self.manifests.get(name.as_str()), context)) {
                Ok(handback) => handback,
                Err(error) => return report.skipped(&SkipReason::CannotHandBack(error)),
            };
        if handback.graph.is_empty() {
            return report.already_done();
        }
        report.consequences.now = handback.graph.actions().map(ToString::to_string).collect();
        report.restarts = handback.restarts;
        if is_dry_run {
            return report;
        }
        for attempt in self.cluster.execute(name, &handback.graph).await {
            if let Some(error) = attempt.error {
                let code = error.code().unwrap_or(0);
                return report.skipped(&SkipReason::WriteFailed { action: attempt.action.to_string(), code });
            }
        }
        report
    }
}

fn manifest_name(object: &Value) -> String {
    #[derive(Deserialize)]
    struct ListedManifest {
        metadata: ObjectMeta,
    }

    ListedManifest::deserialize(object).ok().and_then(|object| object.metadata.name).unwrap_or_default()
}
