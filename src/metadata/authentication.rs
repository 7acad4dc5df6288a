//! Finds out which pod is calling, from its token or its address. The lease never comes from the request itself.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{error::MetadataError, service::MetadataService, token::PodClaims};
use crate::net::bearer::bearer_token;

/// How long a call is held while its pod is not in the index.
pub(super) const UNKNOWN_POD_WAIT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A request with one of these went through a proxy, perhaps the tenant's own, made to fetch a stranger's URL.
const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"];

impl MetadataService {
    /// Identifies the calling pod by its token, or by its address if it shows none.
    pub(super) async fn identify(&self, headers: &HeaderMap, source: IpAddr) -> Result<Arc<PodClaims>, MetadataError> {
        if !self.reader.index().sync_state.borrow().has_synced {
            return Err(MetadataError::NotYet("the provider is starting"));
        }
        let Some(header) = headers.get(AUTHORIZATION) else { return self.identify_by_address(headers, source).await };
        let token = header
            .to_str()
            .ok()
            .and_then(bearer_token)
            .ok_or(MetadataError::Unauthenticated("the Authorization header is not `Bearer TOKEN`"))?;
        self.verifier.verify(token, Timestamp::now().as_second())
    }

    /// Identifies a pod that shows no token, if the operator allows that. It waits for the pod to reach the index.
    async fn identify_by_address(&self, headers: &HeaderMap, source: IpAddr) -> Result<Arc<PodClaims>, MetadataError> {
        if !self.settings.source_identity {
            return Err(MetadataError::Unauthenticated("the request has no token"));
        }
        if headers.get("metadata-flavor").is_none_or(|flavor| flavor != "Akash") {
            return Err(MetadataError::Unauthenticated(
                "a request with no token needs the header `Metadata-Flavor: Akash`",
            ));
        }
        if FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            return Err(MetadataError::Unauthenticated("a forwarded request needs a token"));
        }
        let deadline = Instant::now() + UNKNOWN_POD_WAIT;
        while Instant::now() < deadline {
            if let Some(claims) = self.claims_of_address(source) {
                return Ok(Arc::new(claims));
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(MetadataError::NotYet("this address is not known to be that of exactly one pod"))
    }

    /// The claims that a token of the only pod at `source` would make.
    fn claims_of_address(&self, source: IpAddr) -> Option<PodClaims> {
        let index = self.reader.index();
        let (namespace, pod) = index.only_pod_at(source)?;
        // While the pods' watch is not synced, the address could have passed to another tenant's pod.
        if !index.sync_state.borrow().has_essentials() {
            return None;
        }
        Some(PodClaims { namespace, pod: pod.name.clone(), uid: pod.uid.clone(), issued: 0 })
    }
}
