//! Decides a request about a lease, and stores it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Daemon, admission::AssumedAllocation};
use crate::{
    base::{diagnostic::Diagnostic, json::text_at, rejection::Rejection},
    cluster::client::KubeError,
    intake::{
        admission::Admission,
        change::RecordChange,
        context::IntakeContext,
        decide,
        migration::{self, Movable},
        preview::{self, Preview},
        request::LeaseRequest,
    },
    lease::LeaseId,
    observed::lease::Observed,
    plan::context::PlanContext,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Accepted {
    pub revision: u32,
    pub generation: i64,
    pub changed: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Warning {
    pub message: String,
    pub fix: String,
    pub position: Option<(usize, usize)>,
}

impl From<&Diagnostic> for Warning {
    fn from(warning: &Diagnostic) -> Self {
        Self { message: warning.message().into(), fix: warning.fix().into(), position: warning.position() }
    }
}

pub(super) fn unavailable(cause: impl std::fmt::Display) -> Rejection {
    Rejection::Unavailable(format!("the change may not be stored, so send it again: {cause}"))
}

impl Daemon {
    pub(super) async fn store(self: &Arc<Self>, request: Arc<LeaseRequest>) -> Result<Accepted, Rejection> {
        let (mut observed, mut change, mut assumed) = self.decide(request.clone(), true).await?;
        let had_hosts = observed.readable_record().map(|record| record.spec.hosts.as_slice()).unwrap_or_default();
        let mut hostnames = None;
        if change.spec.hosts.iter().any(|host| !had_hosts.contains(host)) {
            hostnames = Some(self.hostnames.lock().await);
            (observed, change, assumed) = self.decide(request.clone(), true).await?;
        }
        let old = observed.readable_record();
        let generation = if let Some(unchanged) = old.filter(|old| old.spec == change.spec) {
            unchanged.generation
        } else {
            let write = self.cluster.store(&change, old);
            let written = match assumed {
                Some(assumed) => assumed.keep_during(write).await,
                None => write.await,
            };
            if written.is_err() {
                // The write may have gone through, or another may have been first.
                let _ = self.cluster.refresh_record(&request.lease.namespace()).await;
            }
            written.map_err(|error| self.write_failure(&error))?
        };
        drop(hostnames);
        // A request that is sent again gets the answer that it would have had.
        Ok(Accepted {
            revision: change.spec.revision_made_by(&request.id).unwrap_or(change.spec.revision),
            generation,
            changed: change.spec.has_handled(&request.id) || old.is_none_or(|old| old.spec != change.spec),
            warnings: change.warnings.iter().map(Warning::from).collect(),
        })
    }

    pub(super) async fn store_migration(
        &self,
        lease: &LeaseId,
        what: Movable,
        names: &[String],
    ) -> Result<(), Rejection> {
        let (index, environment) = (&self.cluster.index, self.environment());
        let observed = index.lease(&lease.namespace());
        let moves = migration::moves(&observed, what, names, &environment.settings, &|key| {
            index.holder(key).map(|holder| index.lease(&holder))
        })?;
        // First, so that the new Service asks for the address from its first moment.
        if let Some(record) = observed.readable_record() {
            let mut spec = record.spec.clone();
            spec.addresses.extend(moves.iter().filter_map(|moving| {
                Some((text_at(&moving.claim.body, &["spec", "sharing_key"])?.into(), moving.address.clone()?))
            }));
            if spec != record.spec {
                self.cluster.store(&RecordChange::of_spec(spec), Some(record)).await.map_err(unavailable)?;
            }
        }
        for moving in moves.iter().filter(|moving| moving.from.is_some()) {
            self.cluster.reassign(&moving.claim).await.map_err(unavailable)?;
        }
        Ok(())
    }

    /// Whether `request` would be accepted now. Nothing is stored.
    pub async fn check(self: &Arc<Self>, request: LeaseRequest) -> Result<(), Rejection> {
        self.wait_until_synced().await?;
        self.decide(Arc::new(request), false).await.map(drop)
    }

    pub(super) fn write_failure(&self, error: &KubeError) -> Rejection {
        if error.code() == Some(404) {
            self.missing.notify_one();
        }
        if error.is_invalid() { Rejection::Invalid(error.to_string()) } else { unavailable(error) }
    }

    /// With `keeps_room`, also the promise of the room that the change needs.
    async fn decide(
        self: &Arc<Self>,
        request: Arc<LeaseRequest>,
        keeps_room: bool,
    ) -> Result<(Arc<Observed>, RecordChange, Option<AssumedAllocation>), Rejection> {
        self.compute(move |daemon, settings| {
            let (index, namespace, now) = (&daemon.cluster.index, request.lease.namespace(), Timestamp::now());
            let observed = index.lease(&namespace);
            let mut change = decide::decide(
                &request,
                &observed,
                &IntakeContext {
                    settings,
                    hostname_conflicts: &|host| index.hostname_conflicts(host, &namespace),
                    now,
                },
            )?;
            let mut assumed = None;
            if change.revision.is_some() {
                let mut ledger = index.ledger();
                let allocation =
                    Admission { observed: &observed, ledger: &ledger, settings, now }.admit(&mut change)?;
                assumed = allocation
                    .filter(|_| keeps_room)
                    .map(|allocation| AssumedAllocation::for_lease(daemon, &mut ledger, &namespace, allocation));
            }
            Ok((observed, change, assumed))
        })
        .await
    }

    /// What `request` would do. Any replica can tell, and nothing is stored.
    pub async fn preview(self: &Arc<Self>, request: LeaseRequest) -> Result<(RecordChange, Preview), Rejection> {
        self.wait_until_synced().await?;
        let (observed, change, _) = self.decide(Arc::new(request), false).await?;
        let (environment, holder) = (self.environment(), |claim: &_| self.cluster.index.holder(claim));
        let context =
            PlanContext::at(Timestamp::now(), &environment.settings, environment.pull_secret.as_ref(), &holder);
        let preview = preview::preview(&observed, &change, &context);
        Ok((change, preview))
    }
}
