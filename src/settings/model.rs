//! The values that the settings hold, and their defaults. `table` has the name and the help text of each.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;

use super::{
    commit::CommitLevels,
    dns::DnsSettings,
    gateway::{ChainSettings, GatewaySettings},
    hardware::{Fabric, TeePlatformSetting},
    identity::{IdentitySettings, Issuer},
    market::MarketSettings,
    metadata::MetadataSettings,
    policies::{DefaultPolicy, PolicySettings},
    provider::ProviderSettings,
    usage::UsageSettings,
    value::{
        ClassSize, EnvExpansion, GatewayPolicy, GatewayProvider, GpuModel, IngressMode, Listen, LogFormat, PortRange,
        SchedulerScoring, Seccomp, ServiceType,
    },
};

/// The RuntimeClass that NVIDIA's own installers create.
pub(super) const DEFAULT_GPU_RUNTIME_CLASS: &str = "nvidia";

/// The port on which tenants expect a gateway.
const GATEWAY_PORT: u16 = 8443;

/// Validated operator settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub(crate) manifest_namespace: String,
    pub(crate) commit: CommitLevels,
    pub(crate) capacity: CapacitySettings,
    pub(crate) usage: UsageSettings,
    pub(crate) pods: PodSettings,
    pub(crate) routing: RoutingSettings,
    pub(crate) dns: DnsSettings,
    pub(crate) network: NetworkSettings,
    pub(crate) metadata: MetadataSettings,
    pub(crate) chain: ChainSettings,
    pub(crate) gateway: GatewaySettings,
    pub(crate) identity: IdentitySettings,
    pub(crate) market: MarketSettings,
    pub(crate) provider: ProviderSettings,
    pub(crate) policies: PolicySettings,
    pub(crate) rollouts: RolloutSettings,
    pub(crate) daemon: DaemonSettings,
    pub(crate) go_pods: GoPods,
}

impl Settings {
    /// The URL at which tenants reach the gateway, if the settings tell.
    pub(crate) fn gateway_url(&self) -> Option<String> {
        let hostname = &self.pods.public_hostname;
        if !self.provider.host_uri.is_empty() {
            Some(self.provider.host_uri.clone())
        } else if hostname.is_empty() {
            None
        } else if hostname.parse::<Ipv6Addr>().is_ok() {
            Some(format!("https://[{hostname}]:{GATEWAY_PORT}"))
        } else {
            Some(format!("https://{hostname}:{GATEWAY_PORT}"))
        }
    }

    /// The `iss` of pods' identity tokens. `None` if the daemon issues none.
    pub(crate) fn identity_issuer(&self) -> Option<String> {
        if self.pods.metadata_url.is_empty() {
            return None;
        }
        match &self.identity.issuer {
            Issuer::Gateway if self.chain.is_on() => self.gateway_url(),
            Issuer::Gateway | Issuer::None => None,
            Issuer::Url(url) => Some(url.clone()),
        }
    }
}

/// The pods of the Go provider that run beside the daemon, each as `NAMESPACE/NAME`. They are found in the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct GoPods {
    pub provider: Vec<String>,
    /// The pods of the hostname operator and of the IP operator.
    pub operators: Vec<String>,
}

impl GoPods {
    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.provider.iter().chain(&self.operators).map(String::as_str)
    }

    /// What an operator should know of them, if there are any.
    pub fn warning(&self) -> Option<String> {
        let pods = self.all().collect::<Vec<_>>().join(", ");
        let effect =
            if self.provider.is_empty() { "undoes no edit" } else { "undoes no edit and sends no transaction" };
        (!pods.is_empty()).then(|| {
            format!("the Go provider runs beside Leasehold ({pods}), which meanwhile {effect}; `leasehold doctor` says how to stop it")
        })
    }
}

/// How the cluster's capacity is counted, and whether a lease must fit it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CapacitySettings {
    /// Whether a lease that the nodes have no room for is refused.
    pub admission: bool,
    /// Sizes that replace what a storage class's driver and volumes report.
    pub class_sizes: Vec<ClassSize>,
    /// How many IPs may be leased, or `None` to go by the size of MetalLB's pools.
    pub leased_ips: Option<usize>,
    /// Whether the daemon gives nodes their Akash labels.
    pub label_nodes: bool,
    /// Additions and corrections to the built-in table of Akash's names for GPUs.
    pub gpu_models: Vec<GpuModel>,
    pub scoring: SchedulerScoring,
}

/// What goes into the pods of every lease. Empty text means "none" throughout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PodSettings {
    /// The host on which tenants reach forwarded ports.
    pub public_hostname: String,
    /// Where pods reach the metadata service, which is off if this is empty.
    pub metadata_url: String,
    pub runtime_class: String,
    /// The runtime class of pods with NVIDIA GPUs.
    pub gpu_runtime_class: String,
    /// The name of the image pull secret for services that bring no credentials.
    pub pull_secret: String,
    pub seccomp: Seccomp,
    pub env_expansion: EnvExpansion,
    pub tee_platform: TeePlatformSetting,
    /// The image of the sidecar that serves a confidential pod's attestation quotes.
    pub attestation_image: String,
    /// The RDMA networks that are sold as GPU interconnect, the preferred one first.
    pub fabrics: Vec<Fabric>,
    /// How long a new pod must stay up to count as available.
    pub min_ready: Duration,
    pub default_policy: DefaultPolicy,
}

/// How traffic from outside the cluster reaches a lease. Empty text means "none".
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RoutingSettings {
    pub service_type: ServiceType,
    pub mode: IngressMode,
    /// The domain of generated hosts.
    pub domain: String,
    /// Whether each HTTP service gets a generated host.
    pub static_hosts: bool,
    /// Whether a service's status lists its Ingress's load-balancer addresses.
    pub expose_lb_hosts: bool,
    /// Hosts that tenants may not accept. A leading dot blocks a domain and all below it.
    pub blocked_hostnames: Vec<String>,
    pub gateway_name: String,
    pub gateway_namespace: String,
    pub gateway_provider: GatewayProvider,
    pub proxy_buffer_size: String,
    /// The policies through which the Gateway takes tenants' HTTP options.
    pub gateway_policies: Vec<GatewayPolicy>,
    pub metal_lb_pool: String,
    /// The `loadBalancerClass` that MetalLB serves.
    pub metal_lb_class: String,
    /// Whether k3s's ServiceLB runs. It is learned from the cluster, and is no setting.
    pub has_service_lb: bool,
    /// The cert-manager ClusterIssuer for tenants' own hosts.
    pub cert_issuer: String,
    /// How long a hostname that a lease has given up stays its owner's.
    pub hostname_hold: Duration,
}

/// What a lease's network policies allow and block.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NetworkSettings {
    /// Whether leases get network policies at all.
    pub policies: bool,
    pub ipv6: bool,
    pub node_addresses: Vec<IpNet>,
    pub node_ports: PortRange,
    /// The ports on which the nodes' addresses serve the router.
    pub router_ports: Vec<u16>,
    /// The ports on which the router's pods take public traffic.
    pub router_pod_ports: Vec<u16>,
    pub node_local_dns: Vec<IpAddr>,
    /// Ranges that pods may reach although they are private.
    pub allowed_ranges: Vec<IpNet>,
    /// Further ranges that pods may not reach.
    pub blocked_ranges: Vec<IpNet>,
    /// The API server's endpoints, which are opened to services that have read permissions.
    pub api_servers: Vec<SocketAddr>,
}

/// When a revision has failed, and how much history a lease keeps.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RolloutSettings {
    /// How long a revision may take to become ready.
    pub timeout: Duration,
    /// How long a revision may make no progress.
    pub idle_timeout: Duration,
    /// How many revisions a lease keeps, besides any that it could fall back to.
    pub history_limit: usize,
    /// How long a closed lease keeps its record.
    pub closed_retention: Duration,
}

/// How the daemon's process connects, listens and logs. Files are given by path; an empty path means "none".
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DaemonSettings {
    pub kubeconfig: String,
    /// Where the operator API listens. Empty stands for the default socket.
    pub listen: Vec<Listen>,
    pub tls_cert: String,
    pub tls_key: String,
    pub client_ca: String,
    pub token_file: String,
    pub read_only_token_file: String,
    /// Where other replicas forward writes to.
    pub peer_listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    /// Whether the metrics have series for each lease.
    pub lease_metrics: bool,
    /// How long replicas wait for a silent leader before one takes over.
    pub leader_lease_duration: Duration,
    /// How many requests may be in flight to the Kubernetes API server.
    pub api_concurrency: usize,
    pub log_format: LogFormat,
    pub log_level: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            manifest_namespace: "lease".into(),
            commit: CommitLevels::default(),
            capacity: CapacitySettings {
                admission: true,
                class_sizes: Vec::new(),
                leased_ips: None,
                label_nodes: false,
                gpu_models: Vec::new(),
                scoring: SchedulerScoring::Any,
            },
            usage: UsageSettings::default(),
            pods: PodSettings {
                public_hostname: String::new(),
                metadata_url: String::new(),
                runtime_class: String::new(),
                gpu_runtime_class: DEFAULT_GPU_RUNTIME_CLASS.into(),
                pull_secret: String::new(),
                seccomp: Seccomp::RuntimeDefault,
                env_expansion: EnvExpansion::Commands,
                tee_platform: TeePlatformSetting::default(),
                attestation_image: String::new(),
                fabrics: Fabric::defaults(),
                min_ready: Duration::from_secs(5),
                default_policy: DefaultPolicy::default(),
            },
            routing: RoutingSettings {
                service_type: ServiceType::ClusterIp,
                mode: IngressMode::Ingress,
                domain: String::new(),
                static_hosts: false,
                expose_lb_hosts: false,
                blocked_hostnames: Vec::new(),
                gateway_name: "akash-gateway".into(),
                gateway_namespace: "akash-gateway".into(),
                gateway_provider: GatewayProvider::Nginx,
                proxy_buffer_size: "16k".into(),
                gateway_policies: Vec::new(),
                metal_lb_pool: String::new(),
                metal_lb_class: String::new(),
                has_service_lb: false,
                cert_issuer: String::new(),
                hostname_hold: Duration::from_hours(1),
            },
            dns: DnsSettings::default(),
            network: NetworkSettings {
                policies: true,
                ipv6: false,
                node_addresses: Vec::new(),
                node_ports: PortRange { first: 30000, last: 32767 },
                router_ports: vec![80, 443],
                router_pod_ports: vec![80, 443, 8000],
                node_local_dns: Vec::new(),
                allowed_ranges: Vec::new(),
                blocked_ranges: Vec::new(),
                api_servers: Vec::new(),
            },
            metadata: MetadataSettings::default(),
            chain: ChainSettings::default(),
            gateway: GatewaySettings::default(),
            identity: IdentitySettings::default(),
            market: MarketSettings::default(),
            provider: ProviderSettings::default(),
            policies: PolicySettings::default(),
            rollouts: RolloutSettings {
                timeout: Duration::from_hours(1),
                idle_timeout: Duration::from_mins(5),
                history_limit: 10,
                closed_retention: Duration::from_hours(24),
            },
            go_pods: GoPods::default(),
            daemon: DaemonSettings {
                kubeconfig: String::new(),
                listen: Vec::new(),
                tls_cert: String::new(),
                tls_key: String::new(),
                client_ca: String::new(),
                token_file: String::new(),
                read_only_token_file: String::new(),
                lease_metrics: false,
                peer_listen: (Ipv4Addr::LOCALHOST, 0).into(),
                metrics_listen: None,
                leader_lease_duration: Duration::from_secs(10),
                api_concurrency: 32,
                log_format: LogFormat::Text,
                log_level: "info".into(),
            },
        }
    }
}
