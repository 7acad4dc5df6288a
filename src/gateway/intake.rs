//! A tenant's writes: its manifest, checked against the chain, and moves of its hostnames and leased IPs.

use super::{Gateway, Refusal, caller::Caller, grants::Scope};
use crate::{
    base::{diagnostic::quote, request_id::new_request_id},
    chain::queries::Deployment,
    intake::{
        migration::{self, Movable},
        request::{LeaseCommand, LeaseRequest},
    },
    lease::LeaseId,
    manifest::{Group, Manifest},
    record::tenancy::DesiredState,
    sdl::Document,
    settings::Settings,
};

/// Makes the document, given the version that the chain wants.
pub(super) type Source = Box<dyn FnOnce(&[u8]) -> String + Send>;

fn unprocessable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unprocessable(cause.to_string())
}

fn check_hosts(group: &Group, settings: &Settings) -> Result<(), Refusal> {
    let is_unreachable = |expose: &crate::manifest::service::Expose| {
        expose.is_ingress() && expose.hosts().is_empty() && !expose.has_leased_ip()
    };
    match group
        .services
        .iter()
        .find(|service| !settings.routing.static_hosts && service.exposes().iter().any(is_unreachable))
    {
        Some(service) => Err(unprocessable(format!(
            "manifest rejected: service {} needs a host under `accept`, as this provider generates none",
            quote(&service.name)
        ))),
        None => Ok(()),
    }
}

fn check(manifest: &Manifest, deployment: &Deployment) -> Result<(), Refusal> {
    if manifest.version().as_bytes()[..] != deployment.hash {
        return Err(unprocessable(
            "manifest version validation failed: its hash is not the deployment's; update the deployment on chain first",
        ));
    }
    manifest.check_against(&deployment.specs).map_err(unprocessable)
}

impl Gateway {
    pub(super) fn admit_manifest(&self, caller: Option<Caller>, dseq: u64) -> Result<Caller, Refusal> {
        let caller = caller.ok_or(Refusal::Unauthorized)?;
        caller.grants.for_deployment(Scope::SendManifest, &self.chain.provider, dseq)?;
        Ok(caller)
    }

    /// Returns once it is stored for each of the deployment's leases here.
    pub(super) async fn receive_manifest(&self, caller: &Caller, dseq: u64, source: Source) -> Result<(), Refusal> {
        self.admit_chain_call(caller).await?;
        let (deployment, leases) = tokio::try_join!(
            self.chain.deployment(&caller.owner, dseq),
            self.chain.open_leases_of(&caller.owner, dseq)
        )?;
        // Clients try again on 404, which gives a node that is a block behind time to catch up.
        let deployment = deployment.ok_or_else(|| Refusal::NotFound("Deployment not found".into()))?;
        let requests =
            self.reader.compute(move |_, settings| Ok(requests(source, &deployment, leases, settings))).await??;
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

    /// Gives `names` to the caller's lease of the group `(dseq, gseq)`, from whichever of its leases holds them.
    pub(super) async fn migrate(
        &self,
        caller: &Caller,
        what: Movable,
        names: Vec<String>,
        (dseq, gseq): (u64, u32),
    ) -> Result<(), Refusal> {
        let scope = if what == Movable::Hostnames { Scope::HostnameMigrate } else { Scope::IpMigrate };
        caller.grants.for_deployment(scope, &self.chain.provider, dseq)?;
        self.reader.wait_until_synced().await?;
        let (index, environment) = (self.reader.index(), self.reader.environment());
        let is_destination = |id: &LeaseId| {
            (id.owner(), id.dseq(), id.gseq(), id.provider()) == (&caller.owner, dseq, gseq, &self.chain.provider)
        };
        let found = index.leases().into_iter().filter_map(|(_, observed)| {
            let record = observed
                .readable_record()
                .filter(|record| record.spec.state != DesiredState::Closed && is_destination(&record.spec.lease))?;
            Some((record.spec.lease.clone(), observed.clone()))
        });
        let (lease, observed) = found
            .max_by_key(|(id, _)| id.oseq())
            .ok_or_else(|| Refusal::BadRequest("destination deployment does not exist".into()))?;
        let allowed = caller.grants.for_lease(scope, &lease)?;
        let bad_request = |rejection: crate::base::rejection::Rejection| match rejection {
            crate::base::rejection::Rejection::Invalid(cause) => Refusal::BadRequest(cause),
            other => other.into(),
        };
        // A token must cover the service that loses a name as well as the one that gains it.
        for moving in migration::moves(&observed, what, &names, &environment.settings, &|key| {
            index.holder(key).map(|holder| index.lease(&holder))
        })
        .map_err(bad_request)?
        {
            let may_take = moving.from.as_ref().is_none_or(|(from, service)| {
                caller.grants.for_lease(scope, from).is_ok_and(|services| services.has(service))
            });
            if !may_take || !allowed.has(&moving.service) {
                return Err(Refusal::Unauthorized);
            }
        }
        self.writer.migrate(lease, what, names).await.map_err(bad_request)
    }
}

fn requests(
    source: Source,
    deployment: &Deployment,
    leases: Vec<LeaseId>,
    settings: &Settings,
) -> Result<Vec<LeaseRequest>, Refusal> {
    let document = Document::parse(source(&deployment.hash).as_bytes()).map_err(unprocessable)?;
    if document.group_specs().is_some() {
        return Err(unprocessable("the body is an SDL; send the manifest that is made from it"));
    }
    check(document.manifest(), deployment)?;
    if leases.is_empty() {
        return Err(Refusal::NotFound("no lease for deployment".into()));
    }
    let request = |lease: LeaseId| {
        let name = deployment
            .group_names
            .get(&lease.gseq())
            .ok_or_else(|| unprocessable("the deployment has no group for one of its leases"))?;
        check_hosts(document.manifest().group(Some(name)).map_err(unprocessable)?, settings)?;
        let command =
            LeaseCommand::Deploy { document: document.source().into(), group: Some(name.clone()), on_chain: true };
        Ok(LeaseRequest { id: new_request_id(), lease, command })
    };
    leases.into_iter().map(request).collect()
}
