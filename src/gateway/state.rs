//! The state that all of the gateway's connections share.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use futures::TryFutureExt;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    cache::Cache,
    connections::Connections,
    error::GatewayError,
    provider_status::{ProviderStatus, hardware::ReportedHardware},
};
use crate::{
    chain::Chain,
    cluster::client::{KubeClient, KubeError},
    daemon::{
        known_certificates::{Confirmations, Fingerprint, KnownCertificates},
        reader::Reader,
        writer::Writer,
    },
    lease::{Address, LeaseNamespace},
    net::limits::{CallerTable, CallerUsage},
    settings::gateway::GatewaySettings,
    status::warnings::StandingWarning,
};

/// How long the provider's status is cached. Anyone may ask for it, and making it takes longer the more leases there
/// are.
pub(super) const STATUS_LIFETIME: Duration = Duration::from_secs(2);
/// How long the API server's version and the inventory operator's report are cached.
const DETAILS_LIFETIME: Duration = Duration::from_mins(5);
/// How long a public answer waits for either. Console counts an answer that is late or an error as an outage.
const DETAILS_DEADLINE: Duration = Duration::from_secs(2);
/// How soon either is asked for again after it could not be had.
const DETAILS_RETRY: Duration = Duration::from_secs(30);
const OWNERS_LIFETIME: Duration = Duration::from_secs(1);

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
    /// Whether each certificate that was presented is accepted.
    pub certificates: Cache<(Address, Fingerprint), bool>,
    /// The valid certificates of each tenant, as the chain lists them, or `None` if it has not answered.
    pub listed_certificates: Cache<Address, Option<Arc<HashSet<Fingerprint>>>>,
    pub known_certificates: KnownCertificates,
    /// What `known_certificates` has for each tenant.
    pub confirmations: Cache<Address, Arc<Confirmations>>,
    /// The warnings about the manifest of each revision of a lease.
    pub manifest_warnings: Cache<(LeaseNamespace, u32), Arc<Vec<StandingWarning>>>,
    /// All standing warnings of each lease whose events are being read.
    pub warnings: Cache<LeaseNamespace, Arc<Vec<StandingWarning>>>,
    status: Cache<(), Arc<ProviderStatus>>,
    kube_version: Cache<(), Value>,
    hardware: Cache<(), Arc<ReportedHardware>>,
    owners: Cache<(), Arc<HashSet<Address>>>,
    /// What each authenticated account has used.
    pub tenants: CallerTable<Address, TenantUsage>,
    pub connections: Connections,
    /// The manifests of all tenants together that wait for the chain's node.
    pub held_manifests: CallerUsage,
    /// The waiting manifests of accounts with no known lease or bid, counted apart so that they crowd out no tenant's.
    pub strangers_held_manifests: CallerUsage,
    /// The open streams of all tenants together.
    pub tenant_streams: CallerUsage,
    /// The open streams that need no credentials. They are counted apart, so that they cannot crowd out the tenants'.
    pub public_streams: CallerUsage,
}

/// What one tenant has used of its limits.
#[derive(Default)]
pub(super) struct TenantUsage {
    /// Its requests, connections and streams.
    pub calls: CallerUsage,
    /// The look-ups on chain for the tenant's manifests, and the manifests that are being held.
    pub manifests: CallerUsage,
}

impl Gateway {
    pub fn new(reader: Reader, writer: Writer, kube: KubeClient, chain: Arc<Chain>) -> Self {
        let settings = reader.environment().settings.gateway.clone();
        let known_certificates =
            KnownCertificates::new(kube.clone(), &reader.environment().settings.manifest_namespace);
        Self {
            reader,
            writer,
            kube,
            chain,
            settings,
            keys: Cache::default(),
            certificates: Cache::default(),
            listed_certificates: Cache::default(),
            known_certificates,
            confirmations: Cache::default(),
            manifest_warnings: Cache::default(),
            warnings: Cache::default(),
            status: Cache::default(),
            hardware: Cache::default(),
            owners: Cache::default(),
            kube_version: Cache::default(),
            tenants: CallerTable::default(),
            connections: Connections::default(),
            held_manifests: CallerUsage::default(),
            strangers_held_manifests: CallerUsage::default(),
            tenant_streams: CallerUsage::default(),
            public_streams: CallerUsage::default(),
        }
    }

    /// The provider's public status, at most [`STATUS_LIFETIME`] old.
    pub async fn provider_status(&self) -> Result<Arc<ProviderStatus>, GatewayError> {
        let fetch = async {
            let status = ProviderStatus::read(&self.reader, self.hardware().await).await?;
            Ok((Arc::new(status), STATUS_LIFETIME))
        };
        self.status.get(&(), fetch).await
    }

    /// The API server's own version object, or null if it does not answer.
    pub async fn kube_version(&self) -> Value {
        let fetch = self.reader.kubernetes_version().map_ok(Option::unwrap_or_default);
        cached_detail(&self.kube_version, fetch).await
    }

    /// What Akash's inventory operator says of the nodes' hardware. It is empty if there is none, or it does not answer.
    async fn hardware(&self) -> Arc<ReportedHardware> {
        let read = |report: Option<Value>| Arc::new(ReportedHardware::read(&report.unwrap_or_default()));
        cached_detail(&self.hardware, self.reader.reported_inventory().map_ok(read)).await
    }

    /// Whether `owner` is known to have a lease or a bid here. It asks neither the chain nor the API server.
    pub async fn is_tenant(&self, owner: &Address) -> bool {
        let fetch = async {
            // Before the first listing the owners are too few, and the others are asked about on chain.
            let has_synced = self.reader.index().sync_state.borrow().has_synced;
            let mut owners = self.reader.owners_of_leases();
            let bids = self.reader.market().unwrap_or_default();
            owners.extend(bids.spec.bids.keys().map(|order| order.owner().clone()));
            Ok::<_, Infallible>((Arc::new(owners), if has_synced { OWNERS_LIFETIME } else { Duration::ZERO }))
        };
        let Ok(owners) = self.owners.get(&(), fetch).await;
        owners.contains(owner)
    }

    /// Forgets what has expired, and callers that are idle.
    pub fn sweep(&self) {
        self.keys.sweep();
        self.certificates.sweep();
        self.listed_certificates.sweep();
        self.confirmations.sweep();
        self.manifest_warnings.sweep();
        self.warnings.sweep();
        self.tenants.forget_idle(|usage| usage.calls.is_idle() && usage.manifests.is_idle());
        self.connections.sweep();
    }
}

/// Gets a detail that a public answer can do without. It is the default value if `fetch` fails or is late.
async fn cached_detail<V: Clone + Default>(
    cache: &Cache<(), V>,
    fetch: impl Future<Output = Result<V, KubeError>>,
) -> V {
    let with_lifetime = async {
        Ok::<_, Infallible>(match timeout(DETAILS_DEADLINE, fetch).await {
            Ok(Ok(detail)) => (detail, DETAILS_LIFETIME),
            _ => (V::default(), DETAILS_RETRY),
        })
    };
    let Ok(detail) = cache.get(&(), with_lifetime).await;
    detail
}
