//! Stores a request about a lease.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Store,
    assumed::{self, AssumedAllocation},
};
use crate::{
    base::rejection::Rejection,
    builder::object::Kind,
    cluster::source::WatchSource,
    daemon::{
        reader::preview::DecidedRequest,
        write::{Accepted, Warning},
    },
    intake::{
        audit,
        change::RecordChange,
        migration::{self, Movable},
        request::{Attribution, LeaseRequest},
    },
    lease::{LeaseId, LeaseNamespace},
};

impl Store {
    /// Decides `request`, and writes the lease's record if that changes it.
    pub(super) async fn store_request(&self, request: Arc<LeaseRequest>) -> Result<Accepted, Rejection> {
        let _blocks = if request.command.may_revise() { Some(self.blocklist_writes.read().await) } else { None };
        let (mut decided, mut assumed) = self.decide_and_assume(request.clone()).await?;
        let mut hostname_lock = None;
        if asks_for_a_new_host(&decided) {
            self.require_synced(WatchSource::Objects(Kind::ProviderHost))?;
            // Another lease may have taken a host meanwhile, so the request is decided again under the lock. Which hosts
            // are new may change too, so all are locked.
            hostname_lock = Some(self.hostnames.lock(decided.change.spec.hosts.clone()).await);
            (decided, assumed) = self.decide_and_assume(request.clone()).await?;
        }

        let DecidedRequest { observed, change } = decided;
        let old = observed.readable_record();
        let unchanged = old.filter(|old| old.spec == change.spec);
        let generation = if let Some(record) = unchanged {
            record.generation
        } else {
            let written = assumed::keep_during(assumed, self.cluster.store(&change, old)).await;
            if written.as_ref().is_err_and(|error| !error.is_forbidden()) {
                // The write may have gone through, or another may have been first.
                let _ = self.cluster.refresh_record(&LeaseNamespace::of(&request.lease)).await;
            }
            written.map_err(|error| self.write_failure(&error))?
        };
        drop(hostname_lock);

        // A request that is sent again gets the answer that it had the first time.
        Ok(Accepted {
            revision: change.spec.revision_made_by(&request.id).unwrap_or(change.spec.revision),
            generation,
            changed: change.spec.has_handled(&request.id) || unchanged.is_none(),
            warnings: change.warnings.iter().map(Warning::from).collect(),
        })
    }

    /// Decides `request`, and takes the room that its revision needs.
    async fn decide_and_assume(
        &self,
        request: Arc<LeaseRequest>,
    ) -> Result<(DecidedRequest, Option<AssumedAllocation>), Rejection> {
        let index = self.cluster.index.clone();
        self.reader
            .compute_decision(request, |reader, request, settings| {
                let mut assumed = None;
                let decided = reader.decide(request, settings, |ledger, allocation| {
                    assumed = Some(AssumedAllocation::for_lease(
                        index,
                        ledger,
                        &LeaseNamespace::of(&request.lease),
                        allocation,
                    ));
                })?;
                Ok((decided, assumed))
            })
            .await
    }

    /// Moves the named hostnames or leased IPs to `lease`.
    pub(super) async fn store_migration(
        &self,
        lease: &LeaseId,
        what: Movable,
        names: &[String],
        by: Attribution,
    ) -> Result<(), Rejection> {
        audit::check_reason(&by.reason)?;
        let index = self.reader.index();
        let claim_kind = if what == Movable::Hostnames { Kind::ProviderHost } else { Kind::ProviderLeasedIp };
        self.require_synced(WatchSource::Objects(claim_kind))?;
        let observed = index.lease(&LeaseNamespace::of(lease));
        self.reader.blocks_in_force()?.spec.check_lease(&observed)?;
        let holder = |key: &_| index.holder(key).map(|namespace| index.lease(&namespace));
        let moves = migration::moves(&observed, what, names, &index.environment().settings, &holder)?;

        // The addresses are stored first, so that the new Service asks for its address from the start.
        if let Some(record) = observed.readable_record() {
            let spec = migration::destination_spec(&record.spec, what, &moves, by, Timestamp::now());
            if spec != record.spec {
                let written = self.cluster.store(&RecordChange::of_spec(spec), Some(record)).await;
                written.map_err(|error| self.write_failure(&error))?;
            }
        }
        for moving in moves.iter().filter(|moving| moving.from.is_some()) {
            self.cluster.reassign(&moving.claim).await.map_err(|error| self.write_failure(&error))?;
        }
        Ok(())
    }
}

/// Whether the change reserves a hostname that the lease's record does not have yet.
fn asks_for_a_new_host(DecidedRequest { observed, change }: &DecidedRequest) -> bool {
    let old_hosts = observed.readable_record().map(|record| record.spec.hosts.as_slice()).unwrap_or_default();
    change.spec.hosts.iter().any(|host| !old_hosts.contains(host))
}
