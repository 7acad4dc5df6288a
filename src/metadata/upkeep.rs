//! What the service does besides answering: it keeps its Kubernetes Service, its signing keys and its tables current.

use std::{future::pending, time::Duration};

use tokio::time::{sleep, timeout};

use super::service::MetadataService;
use crate::{
    base::errors::LastError,
    builder::{metadata as objects, object::Kind},
    cluster::{
        Cluster,
        client::{KubeError, ResourceType},
    },
    settings::metadata::ServiceAddress,
};

const KEY_REFRESH_INTERVAL: Duration = Duration::from_mins(5);
const KEY_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);
/// How long a replica that is stopping tries to mark its endpoint as not ready.
const WITHDRAW_DEADLINE: Duration = Duration::from_secs(2);

/// Why the keys that sign pods' tokens could not be loaded.
#[derive(Debug, thiserror::Error)]
enum KeyLoadError {
    #[error(transparent)]
    Kube(#[from] KubeError),
    #[error("the API server publishes no RS256, ES256 or ES384 key at /openid/v1/jwks")]
    NoUsableKey,
}

impl MetadataService {
    /// Does the upkeep until shutdown. `replica` names this replica, also after a restart.
    pub(super) async fn upkeep(&self, cluster: &Cluster, replica: &str) {
        let address = self.service_address();
        // Only a replica outside the cluster needs an EndpointSlice of its own.
        let slice_address = if self.settings.is_outside() { address.as_ref() } else { None };
        tokio::select! {
            () = self.reader.shutdown().cancelled() => {}
            () = self.keep_service(cluster, address.as_ref()) => {}
            () = self.keep_endpoint_slice(cluster, slice_address, replica) => {}
            () = self.keep_keys() => {}
            () = self.keep_sweeping() => {}
        }
        if let Some(address) = slice_address {
            // The address stays listed, or every restart would rewrite every lease's policy twice.
            let not_ready = objects::endpoint_slice(address, replica, self.settings.listen, false);
            let withdraw = cluster.apply_daemon_object(ResourceType::ENDPOINT_SLICE, &not_ready);
            let _ = timeout(WITHDRAW_DEADLINE, withdraw).await;
        }
    }

    /// The Service that should lead pods here. If there can be none, it logs a warning.
    fn service_address(&self) -> Option<ServiceAddress> {
        let address = ServiceAddress::of(&self.reader.environment().settings.pods.metadata_url);
        // No Service can lead to a loopback address.
        if address.is_none() || self.settings.listen.ip().is_loopback() {
            tracing::warn!(
                "no Service leads pods to the metadata service: that needs a URL with the host NAME.NAMESPACE.svc, and an address other than loopback"
            );
            return None;
        }
        address
    }

    /// Keeps the Service in place, if there is to be one.
    async fn keep_service(&self, cluster: &Cluster, address: Option<&ServiceAddress>) {
        let Some(address) = address else { return pending().await };
        cluster.ensure(Kind::Service.into(), objects::service(address, &self.settings)).await;
    }

    /// Keeps this replica listed as ready from the time that it can answer, if it is to have an EndpointSlice.
    async fn keep_endpoint_slice(&self, cluster: &Cluster, address: Option<&ServiceAddress>, replica: &str) {
        let Some(address) = address else { return pending().await };
        while self.reader.wait_until_synced().await.is_err() {}
        let ready = objects::endpoint_slice(address, replica, self.settings.listen, true);
        cluster.ensure(ResourceType::ENDPOINT_SLICE, ready).await;
    }

    /// Reloads the signing keys on a timer, and when the API server has been away, as it must be to change its keys.
    ///
    /// No request ever causes a reload, so that bad tokens cost the cluster nothing.
    async fn keep_keys(&self) {
        let mut sync_state = self.reader.index().sync_state.subscribe();
        let mut last_error = LastError::default();
        loop {
            // This time moves whenever a watch has had to sync again.
            let last_sync = sync_state.borrow().timeouts_start_at;
            match self.load_keys().await {
                Ok(()) => {
                    last_error.clear();
                    let synced_again = sync_state.wait_for(|state| state.timeouts_start_at != last_sync);
                    let _ = timeout(KEY_REFRESH_INTERVAL, synced_again).await;
                }
                Err(error) => {
                    let cause = error.to_string();
                    if last_error.is_new(&cause) {
                        tracing::warn!(cause, "cannot read the keys that sign pods' tokens");
                    }
                    sleep(KEY_RETRY_INTERVAL).await;
                }
            }
        }
    }

    async fn load_keys(&self) -> Result<(), KeyLoadError> {
        let key_set = self.reader.signing_keys().await?.ok_or(KeyLoadError::NoUsableKey)?;
        if self.verifier.set_keys(&key_set) { Ok(()) } else { Err(KeyLoadError::NoUsableKey) }
    }

    async fn keep_sweeping(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.sweep();
        }
    }
}
