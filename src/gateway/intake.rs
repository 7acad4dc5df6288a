//! A tenant's writes: its manifest, checked against the chain, and moves of its hostnames and leased IPs.

use std::sync::Arc;

use super::{caller::Caller, error::GatewayError, grants::Scope, manifest_hold::ManifestText, state::Gateway};
use crate::{
    base::rejection::Rejection,
    intake::migration::{self, Movable},
    lease::LeaseId,
    observed::lease::Observed,
    record::{audit::Actor, tenancy::DesiredState},
};

/// A request to give hostnames or leased IPs to the caller's lease of one group.
pub(super) struct MigrationRequest {
    pub what: Movable,
    pub names: Vec<String>,
    /// The deployment of the destination.
    pub dseq: u64,
    /// The group of the destination.
    pub gseq: u32,
}

impl Gateway {
    /// Checks a manifest against the chain, and returns once it is stored for each of the deployment's leases here.
    ///
    /// The caller must have been authorized for the deployment.
    pub(super) async fn receive_manifest(
        &self,
        caller: &Caller,
        dseq: u64,
        text: ManifestText,
    ) -> Result<(), GatewayError> {
        let requests = self.match_with_chain(caller, dseq, text).await?;
        // A manifest that one of its leases would refuse is stored for none.
        if requests.len() > 1 {
            for request in &requests {
                self.reader.check(request.clone()).await?;
            }
        }
        for request in requests {
            self.writer.submit(request).await?;
        }
        Ok(())
    }

    /// Moves names from whichever of the caller's leases hold them. Its grants must have `scope` at both ends.
    pub(super) async fn migrate(
        &self,
        caller: &Caller,
        scope: Scope,
        request: MigrationRequest,
    ) -> Result<(), GatewayError> {
        let MigrationRequest { what, names, dseq, gseq } = request;
        self.authorize_deployment(caller, dseq, scope)?;
        self.reader.wait_until_synced().await?;
        let environment = self.reader.environment();
        let (lease, observed) = self
            .latest_lease_of_group(caller, dseq, gseq)
            .ok_or_else(|| GatewayError::bad_request("destination deployment does not exist"))?;
        let allowed = caller.grants.for_lease(scope, &lease)?;

        let index = self.reader.index();
        let moves = migration::moves(&observed, what, &names, &environment.settings, &|key| {
            index.holder(key).map(|holder| index.lease(&holder))
        });
        // A token must cover the service that loses a name as well as the one that gains it.
        for planned in moves.map_err(migration_error)? {
            let may_take = planned.from.as_ref().is_none_or(|(holder, service)| {
                caller.grants.for_lease(scope, holder).is_ok_and(|services| services.has(service))
            });
            if !may_take || !allowed.has(&planned.service) {
                return Err(GatewayError::Unauthorized);
            }
        }
        self.writer.migrate(lease, what, names, Actor::tenant().into()).await.map_err(migration_error)
    }

    /// The caller's open lease of a group. If there are several, it is the one of the latest order.
    fn latest_lease_of_group(&self, caller: &Caller, dseq: u64, gseq: u32) -> Option<(LeaseId, Arc<Observed>)> {
        let is_of_group = |id: &LeaseId| {
            *id.owner() == caller.owner
                && id.dseq() == dseq
                && id.gseq() == gseq
                && *id.provider() == self.chain.provider
        };
        let mut found = Vec::new();
        for (_, observed) in self.reader.index().leases() {
            if let Some(record) = observed.readable_record()
                && record.spec.state != DesiredState::Closed
                && is_of_group(&record.spec.lease)
            {
                found.push((record.spec.lease.clone(), observed.clone()));
            }
        }
        found.into_iter().max_by_key(|(id, _)| id.oseq())
    }
}

/// Converts the rejection of a migration. As in the Go provider, an invalid one is a 400 and not a 422.
fn migration_error(rejection: Rejection) -> GatewayError {
    match rejection {
        Rejection::Invalid(cause) => GatewayError::BadRequest(cause),
        other => other.into(),
    }
}
