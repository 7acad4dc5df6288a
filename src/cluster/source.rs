//! What is watched.

use super::resource_type::ResourceType;
use crate::{
    builder::{
        metadata::{SLICE_MANAGER, SLICE_SERVICE},
        object::Kind,
    },
    capacity::supply::Supply,
    record::identity::KEY_SECRET_TYPE,
    settings::{
        Settings,
        metadata::ServiceAddress,
        value::{GatewayProvider, IngressMode},
    },
};

/// One watch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum WatchSource {
    /// The leases' objects of one kind.
    Objects(Kind),
    Tenancies,
    Nodes,
    /// The EndpointSlices of the API server itself.
    ApiServers,
    /// All DaemonSets, among which are NodeLocal DNSCache and those of k3s's ServiceLB. Installers label them as they like.
    DaemonSets,
    /// The operator's image pull secret.
    PullSecret,
    /// The Secrets of the keys that sign identity tokens.
    IdentityKeys,
    /// The EndpointSlices of the replicas that serve metadata from outside the cluster.
    MetadataReplicas,
    Tunings,
    Markets,
    Blocklists,
    Reservations,
    /// The pods without the label that the watches of leases' objects select.
    OtherPods,
    /// The Services without that label.
    OtherServices,
    StorageClasses,
    StorageCapacities,
    /// PersistentVolumes.
    Volumes,
    RuntimeClasses,
    /// MetalLB's IPAddressPools.
    AddressPools,
    /// Rook's CephClusters.
    CephClusters,
    CephBlockPools,
    CephFilesystems,
    /// The CRDs of the policies that attach to routes, which tell what the Gateway takes.
    GatewayPolicyCrds,
    /// The LimitRanges that an operator has put in leases' namespaces.
    LimitRanges,
}

/// What stops while a watch is broken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Feature {
    /// The feature's name, which is the value of the `feature` label in the metrics.
    pub name: &'static str,
    /// What an operator will notice, as a clause.
    pub effect: &'static str,
}

impl Feature {
    /// All work on leases. A replica that lacks this stops leading.
    pub const LEASES: Self = Self { name: "leases", effect: "no lease is changed" };
}

/// The namespace and the selectors that narrow a watch.
pub(crate) struct WatchScope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl WatchSource {
    /// Every source that a daemon with these settings watches.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let mut sources = Kind::ALL.map(Self::Objects).to_vec();
        sources.extend([
            Self::Tenancies,
            Self::Nodes,
            Self::ApiServers,
            Self::DaemonSets,
            Self::Tunings,
            Self::Markets,
            Self::Blocklists,
            Self::Reservations,
            Self::OtherPods,
            Self::OtherServices,
            Self::StorageClasses,
            Self::StorageCapacities,
            Self::Volumes,
            Self::RuntimeClasses,
            Self::AddressPools,
            Self::CephClusters,
            Self::CephBlockPools,
            Self::CephFilesystems,
            Self::LimitRanges,
        ]);
        let routing = &settings.routing;
        if routing.mode == IngressMode::GatewayApi && routing.gateway_provider == GatewayProvider::Nginx {
            sources.push(Self::GatewayPolicyCrds);
        }
        if !settings.pods.pull_secret.is_empty() {
            sources.push(Self::PullSecret);
        }
        if settings.identity_issuer().is_some() {
            sources.push(Self::IdentityKeys);
        }
        if settings.metadata.is_outside() && ServiceAddress::of(&settings.pods.metadata_url).is_some() {
            sources.push(Self::MetadataReplicas);
        }
        sources
    }

    pub fn resource(self) -> ResourceType {
        match self {
            Self::Objects(kind) => kind.into(),
            Self::Tenancies => ResourceType::TENANCY,
            Self::Nodes => ResourceType::NODE,
            Self::ApiServers | Self::MetadataReplicas => ResourceType::ENDPOINT_SLICE,
            Self::DaemonSets => ResourceType::DAEMON_SET,
            Self::PullSecret | Self::IdentityKeys => Kind::Secret.into(),
            Self::Tunings => ResourceType::TUNING,
            Self::Markets => ResourceType::MARKET,
            Self::Blocklists => ResourceType::BLOCKLIST,
            Self::Reservations => ResourceType::RESERVATION,
            Self::OtherPods => Kind::Pod.into(),
            Self::OtherServices => Kind::Service.into(),
            Self::StorageClasses => ResourceType::STORAGE_CLASS,
            Self::StorageCapacities => ResourceType::STORAGE_CAPACITY,
            Self::Volumes => ResourceType::VOLUME,
            Self::RuntimeClasses => ResourceType::RUNTIME_CLASS,
            Self::AddressPools => ResourceType::ADDRESS_POOL,
            Self::CephClusters => ResourceType::CEPH_CLUSTER,
            Self::CephBlockPools => ResourceType::CEPH_BLOCK_POOL,
            Self::CephFilesystems => ResourceType::CEPH_FILESYSTEM,
            Self::GatewayPolicyCrds => ResourceType::CRD,
            Self::LimitRanges => ResourceType::LIMIT_RANGE,
        }
    }

    /// The feature that needs it.
    pub fn feature(self) -> Feature {
        let (name, effect) = match self {
            Self::Tenancies | Self::Objects(Kind::Namespace | Kind::Secret | Kind::Deployment | Kind::Pod) => {
                return Feature::LEASES;
            }
            Self::Objects(Kind::NetworkPolicy) => ("isolation", "no pod is started, and no network policy repaired"),
            Self::Objects(Kind::Manifest | Kind::Service) => ("deploys", "deploys and updates wait"),
            Self::Objects(Kind::StatefulSet) => ("volumes", "services with volumes are not changed"),
            Self::Objects(Kind::Ingress | Kind::HttpRoute) => ("routes", "routes of that kind are not changed"),
            Self::Objects(Kind::ProviderHost) => ("hostnames", "no hostname is claimed or released"),
            Self::Objects(Kind::ProviderLeasedIp) => ("leased-ips", "no leased IP is claimed or released"),
            Self::Objects(Kind::Certificate | Kind::ListenerSet) => ("tls", "new hosts get no certificate"),
            Self::Objects(Kind::ClientSettingsPolicy | Kind::ProxySettingsPolicy) | Self::GatewayPolicyCrds => {
                ("http-options", "new timeouts and body sizes do not reach the Gateway")
            }
            Self::Objects(Kind::DnsEndpoint) => ("dns-entries", "no DNS entry is made or changed"),
            Self::Objects(Kind::PodDisruptionBudget) => {
                ("disruption-budgets", "no disruption budget is made or widened")
            }
            Self::Objects(Kind::Job) => ("jobs", "updates with jobs wait"),
            Self::Objects(Kind::ServiceAccount | Kind::Role | Kind::RoleBinding) => {
                ("permissions", "services that may read the Kubernetes API wait")
            }
            Self::Nodes | Self::OtherPods | Self::Reservations => ("admission", "no lease is admitted or grown"),
            Self::OtherServices => ("admission", "no node port or leased IP is sold"),
            Self::AddressPools => ("admission", "no leased IP is sold"),
            Self::StorageClasses | Self::StorageCapacities | Self::Volumes => ("admission", "no volume is sold"),
            Self::CephClusters | Self::CephBlockPools | Self::CephFilesystems => {
                ("admission", "the size of Ceph's storage classes is not followed")
            }
            Self::RuntimeClasses => ("admission", "nothing that needs a runtime class is sold"),
            Self::ApiServers | Self::DaemonSets | Self::MetadataReplicas => {
                ("policy-addresses", "network policies do not follow its addresses")
            }
            Self::PullSecret => ("pull-secret", "the operator's pull secret is not copied into leases"),
            Self::IdentityKeys => ("identity", "the keys of identity tokens are not rotated"),
            Self::Tunings => ("tuning", "the commit levels cannot be changed"),
            Self::Markets => ("market", "the market's record is not followed"),
            Self::Blocklists => ("blocks", "blocks cannot be changed, and only those that were last seen apply"),
            Self::LimitRanges => ("limit-ranges", "an image pre-pull may be refused by a LimitRange"),
        };
        Feature { name, effect }
    }

    /// Whether nothing can be done for any lease without it.
    pub fn is_essential(self) -> bool {
        self.feature() == Feature::LEASES
    }

    /// What admission cannot count without it.
    pub fn supplies(self) -> &'static [Supply] {
        match self {
            Self::Nodes | Self::OtherPods | Self::Reservations => &[Supply::Nodes],
            Self::OtherServices => &[Supply::NodePorts, Supply::LeasedIps],
            Self::AddressPools => &[Supply::LeasedIps],
            Self::StorageClasses | Self::StorageCapacities | Self::Volumes => &[Supply::Storage],
            Self::RuntimeClasses => &[Supply::RuntimeClasses],
            _ => &[],
        }
    }

    /// Whether its CRD is another project's, and need not be installed.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Objects(kind) => matches!(kind, Kind::HttpRoute | Kind::DnsEndpoint) || kind.is_for_a_route(),
            Self::AddressPools | Self::CephClusters | Self::CephBlockPools | Self::CephFilesystems => true,
            _ => false,
        }
    }

    pub fn scope(self, settings: &Settings) -> WatchScope {
        let records = Some(settings.manifest_namespace.as_str());
        let (namespace, labels) = match self {
            Self::Objects(kind) if kind.is_akash_resource() => (records, None),
            Self::Objects(_) => (None, Some("akash.network=true")),
            Self::Tenancies
            | Self::PullSecret
            | Self::Tunings
            | Self::Markets
            | Self::Blocklists
            | Self::Reservations => (records, None),
            Self::IdentityKeys => (records, Some(KEY_SECRET_TYPE)),
            Self::OtherPods | Self::OtherServices => (None, Some("akash.network!=true")),
            Self::Nodes
            | Self::StorageClasses
            | Self::StorageCapacities
            | Self::Volumes
            | Self::RuntimeClasses
            | Self::AddressPools
            | Self::CephClusters
            | Self::CephBlockPools
            | Self::CephFilesystems
            | Self::DaemonSets
            | Self::LimitRanges => (None, None),
            Self::GatewayPolicyCrds => (None, Some("gateway.networking.k8s.io/policy=inherited")),
            Self::MetadataReplicas => return metadata_replicas_scope(settings),
            Self::ApiServers => (Some("default"), Some("kubernetes.io/service-name=kubernetes")),
        };
        let fields = (self == Self::PullSecret).then(|| format!("metadata.name={}", settings.pods.pull_secret));
        WatchScope { namespace: namespace.map(Into::into), labels: labels.map(Into::into), fields }
    }
}

/// The scope of the EndpointSlices that the replicas publish for the metadata Service.
fn metadata_replicas_scope(settings: &Settings) -> WatchScope {
    let address = ServiceAddress::of(&settings.pods.metadata_url);
    let (namespace, name) = address.map(|address| (address.namespace, address.name)).unwrap_or_default();
    let (manager_label, manager) = SLICE_MANAGER;
    let labels = format!("{SLICE_SERVICE}={name},{manager_label}={manager}");
    WatchScope { namespace: Some(namespace), labels: Some(labels), fields: None }
}
