//! A tenant's writes: its manifest, checked against the chain, and moves of its hostnames and leased IPs.

use std::sync::Arc;

use super::{
    caller::Caller,
    error::{GatewayError, NotFound},
    grants::Scope,
    state::Gateway,
};
use crate::{
    base::{diagnostic::quote, rejection::Rejection, request_id::new_request_id},
    chain::queries::ChainDeployment,
    intake::{
        migration::{self, Movable},
        request::{LeaseCommand, LeaseRequest},
    },
    lease::LeaseId,
    manifest::{Group, Manifest, service::Expose},
    observed::lease::Observed,
    record::tenancy::DesiredState,
    sdl::Document,
    settings::Settings,
};

/// A function that writes out a tenant's manifest, given the hash that the chain has for it.
pub(super) type ManifestText = Box<dyn FnOnce(&[u8]) -> String + Send>;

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
        self.admit_chain_call(caller).await?;
        let (deployment, leases) = tokio::try_join!(
            self.chain.deployment(&caller.owner, dseq),
            self.chain.open_leases_of(&caller.owner, dseq)
        )?;
        // Clients try again on 404, which gives a node that is a block behind time to catch up.
        let deployment = deployment.ok_or(NotFound::Deployment)?;
        let requests = self
            .reader
            .compute_on_input(move |_, settings| Ok(deploy_requests(text, &deployment, leases, settings)))
            .await??;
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
        self.writer.migrate(lease, what, names).await.map_err(migration_error)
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

/// Parses and checks a manifest, and makes the request that deploys it for each of `leases`.
fn deploy_requests(
    text: ManifestText,
    deployment: &ChainDeployment,
    leases: Vec<LeaseId>,
    settings: &Settings,
) -> Result<Vec<LeaseRequest>, GatewayError> {
    let document = Document::parse_manifest(text(&deployment.hash).as_bytes()).map_err(GatewayError::unprocessable)?;
    check_against_chain(document.manifest(), deployment)?;
    if leases.is_empty() {
        return Err(NotFound::LeaseOfDeployment.into());
    }
    let mut requests = Vec::new();
    for lease in leases {
        let group_name = deployment
            .group_names
            .get(&lease.gseq())
            .ok_or_else(|| GatewayError::unprocessable("the deployment has no group for one of its leases"))?;
        let group = document.manifest().group(Some(group_name)).map_err(GatewayError::unprocessable)?;
        check_hosts(group, settings)?;
        let command = LeaseCommand::Deploy {
            document: document.source().into(),
            group: Some(group_name.clone()),
            on_chain: true,
        };
        requests.push(LeaseRequest { id: new_request_id(), lease, command });
    }
    Ok(requests)
}

/// Checks that a manifest has the deployment's hash, and asks for the resources that the deployment has ordered.
fn check_against_chain(manifest: &Manifest, deployment: &ChainDeployment) -> Result<(), GatewayError> {
    if manifest.version().as_bytes()[..] != deployment.hash {
        return Err(GatewayError::unprocessable(
            "manifest version validation failed: its hash is not the deployment's; update the deployment on chain first",
        ));
    }
    manifest.check_against(&deployment.specs).map_err(GatewayError::unprocessable)
}

/// Checks that every ingress of a group can be reached, on a provider that generates no hosts.
fn check_hosts(group: &Group, settings: &Settings) -> Result<(), GatewayError> {
    if settings.routing.static_hosts {
        return Ok(());
    }
    let is_unreachable = |expose: &Expose| expose.is_ingress() && expose.hosts().is_empty() && !expose.has_leased_ip();
    match group.services.iter().find(|service| service.exposes().iter().any(is_unreachable)) {
        Some(service) => Err(GatewayError::Unprocessable(format!(
            "manifest rejected: service {} needs a host under `accept`, as this provider generates none",
            quote(&service.name)
        ))),
        None => Ok(()),
    }
}
