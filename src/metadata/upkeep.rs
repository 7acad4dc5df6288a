//! What the service does besides answering: it keeps its Service, its signing keys and its tables current.

use std::{future::pending, time::Duration};

use super::{Service, connection::Source};
use crate::{
    base::errors::LastError,
    builder::{metadata as objects, object::Kind},
    cluster::{Cluster, client::ResourceType},
    settings::metadata::ServiceAddress,
};

const KEY_REFRESH: Duration = Duration::from_mins(5);
const KEY_RETRY: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_mins(1);
const WITHDRAW_DEADLINE: Duration = Duration::from_secs(2);

impl Service {
    /// Runs until shutdown. `replica` names this replica, also after a restart.
    pub(super) async fn upkeep(&self, cluster: &Cluster, replica: &str) {
        let listen = self.settings.listen;
        // No Service can lead to a loopback address.
        let address = ServiceAddress::of(&self.reader.environment().settings.pods.metadata_url)
            .filter(|_| !listen.ip().is_loopback());
        if address.is_none() {
            tracing::warn!(
                "no Service leads pods to the metadata service: that needs a URL with the host NAME.NAMESPACE.svc, and an address other than loopback"
            );
        }
        let slice = |ready| {
            address
                .as_ref()
                .filter(|_| self.settings.is_outside())
                .map(|address| objects::endpoint_slice(address, replica, listen, ready))
        };
        let keep = async |resource, wanted| match wanted {
            Some(wanted) => cluster.ensure(resource, wanted).await,
            None => pending().await,
        };
        tokio::select! {
            () = self.reader.shutdown().cancelled() => {}
            () = keep(Kind::Service.into(), address.as_ref().map(|address| objects::service(address, &self.settings))) => {}
            () = async {
                while self.reader.wait_until_synced().await.is_err() {}
                keep(ResourceType::ENDPOINT_SLICE, slice(true)).await;
            } => {}
            () = self.keep_keys() => {}
            () = self.sweep() => {}
        }
        // The address stays listed, or every restart would rewrite every lease's policy twice.
        if let Some(withdrawn) = slice(false) {
            let _ = tokio::time::timeout(
                WITHDRAW_DEADLINE,
                cluster.apply_daemon_object(ResourceType::ENDPOINT_SLICE, &withdrawn),
            )
            .await;
        }
    }

    /// On a timer, and when the API server has been away, as it is to change its keys. Never because of a
    /// request, so that bad tokens cost the cluster nothing.
    async fn keep_keys(&self) {
        let (mut sync_state, mut reported) = (self.reader.index().sync_state.subscribe(), LastError::default());
        loop {
            let since = sync_state.borrow().timeouts_start_at;
            let problem = match self.reader.signing_keys().await {
                Ok(Some(keys)) if self.verifier.set_keys(&keys) => {
                    reported.clear();
                    let _ = tokio::time::timeout(
                        KEY_REFRESH,
                        sync_state.wait_for(|sync_state| sync_state.timeouts_start_at != since),
                    )
                    .await;
                    continue;
                }
                Ok(_) => "the API server publishes no RS256, ES256 or ES384 key at /openid/v1/jwks".into(),
                Err(error) => error.to_string(),
            };
            if reported.is_new(&problem) {
                tracing::warn!(cause = problem, "cannot read the keys that sign pods' tokens");
            }
            tokio::time::sleep(KEY_RETRY).await;
        }
    }

    async fn sweep(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            self.tenants.forget(|tenant| tenant.usage.is_idle());
            self.sources.forget(Source::is_idle);
        }
    }
}
