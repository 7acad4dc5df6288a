//! The state that all of the gateway's connections share.

use std::{net::IpAddr, sync::Arc, time::Duration};

use serde_json::Value;

use super::{cache::Cache, error::GatewayError, provider_status::ProviderStatus};
use crate::{
    chain::Chain,
    cluster::client::KubeClient,
    daemon::{reader::Reader, writer::Writer},
    lease::Address,
    net::limits::{CallerTable, CallerUsage},
    settings::gateway::GatewaySettings,
};

/// How long the provider's status is cached. Anyone may ask for it, and making it takes longer the more leases there
/// are.
pub(super) const STATUS_LIFETIME: Duration = Duration::from_secs(2);
const KUBE_VERSION_LIFETIME: Duration = Duration::from_mins(5);

/// The gateway's handles on the daemon and the chain, its caches, and what each caller has used.
pub(super) struct Gateway {
    pub reader: Reader,
    pub writer: Writer,
    /// The client that runs tenants' shells.
    pub kube: KubeClient,
    pub chain: Arc<Chain>,
    pub settings: GatewaySettings,
    /// Each account's public key, or `None` if the chain has none for it.
    pub keys: Cache<Address, Option<Vec<u8>>>,
    /// Tenants' valid certificates in PEM, by owner and serial.
    pub certificates: Cache<(Address, String), Option<Vec<u8>>>,
    status: Cache<(), Arc<ProviderStatus>>,
    kube_version: Cache<(), Value>,
    /// What each authenticated tenant has used.
    pub tenants: CallerTable<Address, GatewayUsage>,
    /// What each source address has used before showing who it is. Behind NAT, one address stands for many tenants.
    pub sources: CallerTable<IpAddr, GatewayUsage>,
    /// The open streams of all tenants together.
    pub tenant_streams: CallerUsage,
    /// The open streams that need no credentials. They are counted apart, so that they cannot crowd out the tenants'.
    pub public_streams: CallerUsage,
}

/// What one tenant or one source address has used of its limits.
#[derive(Default)]
pub(super) struct GatewayUsage {
    /// Its requests, connections and streams.
    pub calls: CallerUsage,
    /// The requests that were made to the chain on its behalf.
    pub look_ups: CallerUsage,
}

impl GatewayUsage {
    fn is_idle(&self) -> bool {
        self.calls.is_idle() && self.look_ups.is_idle()
    }
}

impl Gateway {
    pub fn new(reader: Reader, writer: Writer, kube: KubeClient, chain: Arc<Chain>) -> Self {
        let settings = reader.environment().settings.gateway.clone();
        Self {
            reader,
            writer,
            kube,
            chain,
            settings,
            keys: Cache::default(),
            certificates: Cache::default(),
            status: Cache::default(),
            kube_version: Cache::default(),
            tenants: CallerTable::default(),
            sources: CallerTable::default(),
            tenant_streams: CallerUsage::default(),
            public_streams: CallerUsage::default(),
        }
    }

    /// The provider's public status, at most [`STATUS_LIFETIME`] old.
    pub async fn provider_status(&self) -> Result<Arc<ProviderStatus>, GatewayError> {
        let fetch = async {
            let status = ProviderStatus::read(&self.reader).await?;
            Ok((Arc::new(status), STATUS_LIFETIME))
        };
        self.status.get(&(), fetch).await
    }

    /// The API server's own version object.
    pub async fn kube_version(&self) -> Result<Value, GatewayError> {
        let fetch = async {
            let version = self.reader.kubernetes_version().await?;
            Ok((version.unwrap_or_default(), KUBE_VERSION_LIFETIME))
        };
        self.kube_version.get(&(), fetch).await
    }

    /// Forgets expired keys and certificates, and callers that are idle.
    pub fn sweep(&self) {
        self.keys.sweep();
        self.certificates.sweep();
        self.tenants.forget_idle(GatewayUsage::is_idle);
        self.sources.forget_idle(GatewayUsage::is_idle);
    }
}
