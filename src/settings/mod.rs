//! An operator's settings. `table` names each one, `value` parses them and `layers` decides which
//! source wins.

pub(crate) mod commit;
pub(crate) mod gateway;
pub(crate) mod layers;
pub(crate) mod market;
pub(crate) mod metadata;
pub(crate) mod policies;
pub(crate) mod table;
pub(crate) mod value;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use commit::CommitLevels;
use ipnet::IpNet;
use value::{
    EnvExpansion, GatewayProvider, IngressMode, Listen, LogFormat, PortRange, Seccomp, ServiceType, TeePlatform,
};

/// Validated operator settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub(crate) manifest_namespace: String,
    pub(crate) commit: CommitLevels,
    pub(crate) capacity: CapacitySettings,
    pub(crate) pods: PodSettings,
    pub(crate) routing: RoutingSettings,
    pub(crate) network: NetworkSettings,
    pub(crate) metadata: metadata::MetadataSettings,
    pub(crate) chain: gateway::ChainSettings,
    pub(crate) gateway: gateway::GatewaySettings,
    pub(crate) market: market::MarketSettings,
    pub(crate) policies: policies::PolicySettings,
    pub(crate) rollouts: RolloutSettings,
    pub(crate) daemon: DaemonSettings,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CapacitySettings {
    pub admission: bool,
    pub class_sizes: Vec<value::ClassSize>,
    pub leased_ips: Option<usize>,
    pub label_nodes: bool,
}

/// Empty text means "none" throughout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PodSettings {
    pub public_hostname: String,
    pub metadata_url: String,
    pub runtime_class: String,
    pub pull_secret: String,
    pub seccomp: Seccomp,
    pub env_expansion: EnvExpansion,
    pub tee_platform: TeePlatform,
    pub min_ready: Duration,
    pub default_policy: policies::DefaultPolicy,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RoutingSettings {
    pub service_type: ServiceType,
    pub mode: IngressMode,
    pub domain: String,
    pub static_hosts: bool,
    pub expose_lb_hosts: bool,
    pub blocked_hostnames: Vec<String>,
    pub gateway_name: String,
    pub gateway_namespace: String,
    pub gateway_provider: GatewayProvider,
    pub proxy_buffer_size: String,
    pub metal_lb_pool: String,
    pub cert_issuer: String,
    pub hostname_hold: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NetworkSettings {
    pub policies: bool,
    pub ipv6: bool,
    pub node_addresses: Vec<IpNet>,
    pub node_ports: PortRange,
    pub router_ports: Vec<u16>,
    pub router_pod_ports: Vec<u16>,
    pub node_local_dns: Vec<IpAddr>,
    pub allowed_ranges: Vec<IpNet>,
    pub blocked_ranges: Vec<IpNet>,
    pub api_servers: Vec<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RolloutSettings {
    pub timeout: Duration,
    pub idle_timeout: Duration,
    pub history: usize,
    pub closed_retention: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DaemonSettings {
    pub kubeconfig: String,
    /// Empty for the default socket.
    pub listen: Vec<Listen>,
    pub tls_cert: String,
    pub tls_key: String,
    pub client_ca: String,
    pub token_file: String,
    pub peer_listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub leader_lease: Duration,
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
            },
            pods: PodSettings {
                public_hostname: String::new(),
                metadata_url: String::new(),
                runtime_class: String::new(),
                pull_secret: String::new(),
                seccomp: Seccomp::RuntimeDefault,
                env_expansion: EnvExpansion::Commands,
                tee_platform: TeePlatform::Snp,
                min_ready: Duration::from_secs(5),
                default_policy: policies::DefaultPolicy::default(),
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
                metal_lb_pool: String::new(),
                cert_issuer: String::new(),
                hostname_hold: Duration::from_hours(1),
            },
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
            metadata: metadata::MetadataSettings::default(),
            chain: gateway::ChainSettings::default(),
            gateway: gateway::GatewaySettings::default(),
            market: market::MarketSettings::default(),
            policies: policies::PolicySettings::default(),
            rollouts: RolloutSettings {
                timeout: Duration::from_hours(1),
                idle_timeout: Duration::from_mins(5),
                history: 10,
                closed_retention: Duration::from_hours(24),
            },
            daemon: DaemonSettings {
                kubeconfig: String::new(),
                listen: Vec::new(),
                tls_cert: String::new(),
                tls_key: String::new(),
                client_ca: String::new(),
                token_file: String::new(),
                peer_listen: (Ipv4Addr::LOCALHOST, 0).into(),
                metrics_listen: None,
                leader_lease: Duration::from_secs(10),
                api_concurrency: 32,
                log_format: LogFormat::Text,
                log_level: "info".into(),
            },
        }
    }
}

impl Settings {
    /// The defaults, changed by `(name, value)` pairs. A name is a flag's, without its dashes.
    ///
    /// ```
    /// let settings = leasehold::Settings::from_pairs([("cpu-commit-level", "1.5")])?;
    /// assert_ne!(settings, leasehold::Settings::default());
    /// # Ok::<(), leasehold::SettingsError>(())
    /// ```
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, SettingsError> {
        layers::resolve(&[layers::Layer::flags(pairs)]).map(|(settings, _)| settings)
    }
}

/// Settings that cannot be used. Displays one line for each, with its name and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct SettingsError(pub(crate) Vec<String>);
