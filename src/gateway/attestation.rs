//! Passes a tenant's request for an attestation quote to one of its confidential pods, and the quote back.
//!
//! The tenant does not trust the provider, so neither is changed or checked here: the hardware's signature over the
//! tenant's nonce is the proof.

use axum::body::Bytes;

use super::{
    access::LeaseAccess,
    error::{GatewayError, NotFound},
    grants::AllowedServices,
    state::Gateway,
};
use crate::{
    cluster::pods::attestation::QuoteError,
    observed::{
        lease::Observed,
        pod::{Attestation, Pod},
    },
};

/// The largest request for a quote, as in the Go provider. A nonce takes 88 bytes.
pub(super) const MAX_QUOTE_REQUEST_BYTES: usize = 4 << 10;

/// A sidecar's reply.
pub(super) struct Quote {
    /// The name of the pod that it is about.
    pub pod: String,
    pub json: Bytes,
}

impl Gateway {
    /// Gets a quote from the pod called `pod`. With no name, any pod of the allowed services will do.
    pub(super) async fn quote(
        &self,
        access: &LeaseAccess,
        pod: Option<&str>,
        request: Bytes,
    ) -> Result<Quote, GatewayError> {
        if request.len() > MAX_QUOTE_REQUEST_BYTES {
            return Err(GatewayError::TooLarge { max_bytes: MAX_QUOTE_REQUEST_BYTES });
        }
        let observed = self.observe(access).await?;
        let pod = pod_to_ask(&observed, &access.services, pod).ok_or(NotFound::AttestedPod)?.name.clone();
        let _slots = access.take_stream_slots(self, 1)?;
        match self.kube.quote(&access.namespace, &pod, request).await {
            Ok(json) => Ok(Quote { pod, json }),
            Err(QuoteError::BadRequest(cause)) => Err(GatewayError::BadRequest(cause)),
            Err(QuoteError::Failed(cause)) => Err(GatewayError::NoQuote(cause)),
            Err(QuoteError::Unreachable(cause)) => {
                tracing::warn!(namespace = %access.namespace, pod, cause, "an attestation sidecar did not answer");
                Err(GatewayError::NoQuote("the pod's attestation sidecar does not answer; try again".into()))
            }
        }
    }
}

/// The first pod by name whose sidecar runs, as the Go provider chooses. One that is being deleted or is a canary comes
/// last, as it is not what serves the tenant's users.
fn pod_to_ask<'a>(observed: &'a Observed, allowed: &AllowedServices, name: Option<&str>) -> Option<&'a Pod> {
    let can_answer = |pod: &&Pod| {
        pod.attestation == Attestation::Running
            && pod.service.as_ref().is_some_and(|service| allowed.has(service))
            && name.is_none_or(|name| pod.name == name)
    };
    observed.pods.values().map(AsRef::as_ref).filter(can_answer).min_by_key(|pod| (pod.deleting, pod.role, &pod.name))
}
