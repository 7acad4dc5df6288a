//! Checks that a caller's grants cover the lease or the deployment that it names.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    caller::Caller,
    error::{GatewayError, NotFound},
    grants::{AllowedServices, Scope},
    limits::StreamSlots,
    state::Gateway,
};
use crate::{
    lease::{LeaseId, LeaseNamespace},
    observed::lease::Observed,
    record::tenancy::DesiredState,
};

/// The part of a lease's id that a request names. The owner is the caller, and the provider is this daemon.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct LeaseSequence {
    pub dseq: u64,
    pub gseq: u32,
    pub oseq: u32,
}

/// A caller's authorized access to one lease, for one scope. The lease need not exist.
pub(super) struct LeaseAccess {
    pub caller: Caller,
    pub namespace: LeaseNamespace,
    pub services: AllowedServices,
}

impl LeaseAccess {
    /// Restricts the access to the services in `asked`, if it names any. Each of them must be allowed already.
    pub fn narrowed(self, asked: Vec<String>) -> Result<Self, GatewayError> {
        Ok(Self { services: self.services.narrowed(asked)?, ..self })
    }

    /// Takes slots for `count` of the tenant's streams.
    pub fn take_stream_slots(&self, gateway: &Gateway, count: usize) -> Result<StreamSlots, GatewayError> {
        gateway.take_stream_slots(&self.caller.usage.calls, &gateway.tenant_streams, count)
    }
}

impl Gateway {
    /// Gives the caller access to one of its leases, if its grants have `scope` there.
    pub(super) fn authorize_lease(
        &self,
        caller: Caller,
        sequence: LeaseSequence,
        scope: Scope,
    ) -> Result<LeaseAccess, GatewayError> {
        let LeaseSequence { dseq, gseq, oseq } = sequence;
        let id = format!("{}/{dseq}/{gseq}/{oseq}/{}", caller.owner, self.chain.provider);
        let lease: LeaseId = id.parse().map_err(GatewayError::bad_request)?;
        let services = caller.grants.for_lease(scope, &lease)?;
        Ok(LeaseAccess { caller, namespace: LeaseNamespace::of(&lease), services })
    }

    /// Checks that the caller's grants have `scope` for one of its deployments.
    pub(super) fn authorize_deployment(&self, caller: &Caller, dseq: u64, scope: Scope) -> Result<(), GatewayError> {
        caller.grants.for_deployment(scope, &self.chain.provider, dseq)
    }

    /// Reads the lease from the index. It is not found unless it has a record and is not closed.
    pub(super) async fn observe(&self, access: &LeaseAccess) -> Result<Arc<Observed>, GatewayError> {
        self.reader.wait_until_synced().await?;
        let observed = self.reader.index().lease(&access.namespace);
        let is_open = observed.readable_record().is_some_and(|record| record.spec.state != DesiredState::Closed);
        if !is_open {
            return Err(NotFound::Lease.into());
        }
        Ok(observed)
    }
}
