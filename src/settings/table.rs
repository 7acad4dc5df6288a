//! Every setting, once. The flags, the variables, the config file and `leasehold settings` all come from here.
//!
//! The [parent module](super) says how to add one. The help texts are shown by `--help` and repeated in
//! `docs/operators/settings.md`.

use std::time::Duration;

use super::{
    commit::CommitLevel,
    dns::{self, DnsTarget},
    gateway,
    hardware::{Fabric, TeePlatformSetting},
    identity, market,
    metadata::Selector,
    model::{DEFAULT_GPU_RUNTIME_CLASS, Settings},
    policies, provider, usage,
    value::{
        self, EnvExpansion, GatewayPolicy, GatewayProvider, IngressMode, SchedulerScoring, Seccomp, ServiceType,
        ShowValue, list, optional,
    },
    value_error::ValueError,
};
use crate::{
    base::{diagnostic::suggest, time},
    manifest::money::Coin,
};

/// One row of the table: a setting's name, and how to read and write its field of [`Settings`].
pub(crate) struct Definition {
    /// The flag without its dashes, which is also the key in a config file.
    pub name: &'static str,
    /// What `--help` calls the value.
    pub placeholder: &'static str,
    pub help: &'static str,
    /// Parses a value and stores it.
    pub set: fn(&mut Settings, &str) -> Result<(), ValueError>,
    /// Returns the stored value, as text that `set` takes.
    pub show: fn(&Settings) -> String,
    /// The setting that this is another way to write.
    pub alias_of: Option<&'static str>,
}

impl Definition {
    /// Whether it takes several values, separated by commas.
    pub fn is_list(&self) -> bool {
        self.placeholder.ends_with(",...")
    }
}

/// The placeholder of a boolean setting, whose flag may stand alone.
pub(crate) const BOOL: &str = "BOOL";
/// The one setting whose default depends on another.
pub(super) const STATIC_HOSTS: &str = "deployment-ingress-static-hosts";

const GPU_RUNTIME_CLASS: &str = "gpu-runtime-class";
const TEE_PLATFORM: &str = "tee-platform";
const FABRICS: &str = "interconnect-fabrics";

/// Makes a row from a name, a placeholder, the path of a field in [`Settings`], a parser and a help text.
macro_rules! setting {
    ($name:expr, $placeholder:expr, $($field:ident).+, $parse:expr, $help:literal) => {
        Definition {
            name: $name,
            placeholder: $placeholder,
            help: $help,
            set: |settings, text| {
                settings.$($field).+ = $parse(text)?;
                Ok(())
            },
            show: |settings| settings.$($field).+.show(),
            alias_of: None,
        }
    };
}

/// Makes the row of a Go provider's over-commit percentage, which is an alias of a commit level.
macro_rules! percentage {
    ($name:literal, $field:ident, $level:literal) => {
        Definition {
            name: $name,
            placeholder: "PERCENT",
            help: concat!("--", $level, " as a percentage over 100: 50 is level 1.5"),
            set: |settings, text| {
                settings.commit.$field = CommitLevel::parse_percent(text)?;
                Ok(())
            },
            show: |settings| settings.commit.$field.percent().to_string(),
            alias_of: Some($level),
        }
    };
}

/// The settings that shape a lease's objects, by heading.
pub(crate) const BUILDER: [(&str, &[Definition]); 6] = [
    ("Commit levels", COMMIT),
    ("Pods", PODS),
    ("Routing", ROUTING),
    ("Network policies", NETWORK),
    ("Metadata service", METADATA),
    ("Update policies", POLICIES),
];

/// The settings that only `serve` uses.
pub(crate) const DAEMON: [(&str, &[Definition]); 11] = [
    ("Capacity", CAPACITY),
    ("Real use", USAGE),
    ("Rollouts", ROLLOUTS),
    ("Chain", CHAIN),
    ("Gateway", GATEWAY),
    ("Identity tokens", IDENTITY),
    ("Bidding", BIDDING),
    ("Prices", PRICES),
    ("Transactions", TRANSACTIONS),
    ("Provider", PROVIDER),
    ("Daemon", PROCESS),
];

/// Returns every setting, aliases included.
pub(crate) fn all() -> impl Iterator<Item = &'static Definition> {
    BUILDER.into_iter().chain(DAEMON).flat_map(|(_, definitions)| definitions)
}

pub(crate) fn is_known(name: &str) -> bool {
    all().any(|definition| definition.name == name)
}

/// Says what to do about a name that is no setting's.
pub(super) fn fix_for_unknown(name: &str) -> String {
    suggest(name, all().map(|definition| definition.name), "`leasehold settings` lists them all")
}

/// Returns the name and value of each setting that shapes pod templates, unless its value is empty.
pub(crate) fn pod_shaping(settings: &Settings) -> impl Iterator<Item = (String, String)> {
    // A template keeps the fabric that was chosen for it, whatever the list becomes.
    const NOT_IN_TEMPLATES: [&str; 3] = ["k8s-manifest-ns", "deployment-min-ready", FABRICS];
    // Templates were stored before this setting existed, so it is its default that must leave no trace in them.
    let gpu_runtime_class = match settings.pods.gpu_runtime_class.as_str() {
        DEFAULT_GPU_RUNTIME_CLASS => "",
        "" => "none",
        class => class,
    };
    COMMIT
        .iter()
        .chain(PODS)
        .filter(|definition| definition.alias_of.is_none() && !NOT_IN_TEMPLATES.contains(&definition.name))
        .map(move |definition| match definition.name {
            GPU_RUNTIME_CLASS => (GPU_RUNTIME_CLASS.to_owned(), gpu_runtime_class.to_owned()),
            // Stored templates have `snp` for the default.
            TEE_PLATFORM => (TEE_PLATFORM.to_owned(), settings.pods.tee_platform.resolve(None).show()),
            name => (name.to_owned(), (definition.show)(settings)),
        })
        .filter(|(_, value)| !value.is_empty())
}

#[rustfmt::skip]
const COMMIT: &[Definition] = &[
    setting!("cpu-commit-level", "LEVEL", commit.cpu, CommitLevel::parse,
        "Pods request their leased CPU divided by this"),
    setting!("memory-commit-level", "LEVEL", commit.memory, CommitLevel::parse,
        "Pods request their leased memory divided by this; RAM volumes count in full"),
    setting!("storage-commit-level", "LEVEL", commit.storage, CommitLevel::parse,
        "Pods request their leased ephemeral storage divided by this; claims count in full"),
    setting!("gpu-commit-level", "LEVEL", commit.gpu, CommitLevel::parse,
        "How many time-sliced shares of each NVIDIA GPU are sold, on nodes that advertise shares"),
    setting!("keep-burstable", BOOL, commit.burstable, value::boolean,
        "Request one byte less memory than the limit, so that pods made at level 1 can be resized later"),
    percentage!("overcommit-pct-cpu", cpu, "cpu-commit-level"),
    percentage!("overcommit-pct-mem", memory, "memory-commit-level"),
    percentage!("overcommit-pct-storage", storage, "storage-commit-level"),
];

#[rustfmt::skip]
const PODS: &[Definition] = &[
    setting!("k8s-manifest-ns", "NAMESPACE", manifest_namespace, value::namespace,
        "The namespace that holds the records of all leases"),
    setting!("cluster-public-hostname", "HOST", pods.public_hostname, optional(value::host_or_address),
        "The host of forwarded ports; pods get it as AKASH_CLUSTER_PUBLIC_HOSTNAME"),
    setting!("pod-metadata-url", "URL", pods.metadata_url, optional(value::url),
        "Turns the metadata service on; pods get it as AKASH_PROVIDER_METADATA_URL, and a token for it"),
    setting!("deployment-runtime-class", "CLASS", pods.runtime_class, value::runtime_class,
        "The runtime class of pods that have no NVIDIA GPU and no TEE, such as gvisor"),
    setting!(GPU_RUNTIME_CLASS, "CLASS", pods.gpu_runtime_class, value::runtime_class,
        "The runtime class of pods with NVIDIA GPUs; none where the nodes' default runtime injects GPUs"),
    setting!("docker-image-pull-secrets-name", "SECRET", pods.pull_secret, optional(value::object_name),
        "The pull secret of services that bring no credentials"),
    setting!("deployment-seccomp-profile", "PROFILE", pods.seccomp, Seccomp::parse,
        "RuntimeDefault, or none to leave it to the node"),
    setting!("deployment-env-expansion", "WHERE", pods.env_expansion, EnvExpansion::parse,
        "Where Kubernetes expands $(VAR) and $$: commands (command and args), all (env too) or none"),
    setting!("deployment-min-ready", "DURATION", pods.min_ready, time::parse_duration,
        "How long a new pod must stay up to count as available"),
    setting!("deployment-default-policy", "POLICY", pods.default_policy, policies::DefaultPolicy::parse,
        "The policy of services that have no LEASEHOLD_POLICY, such as {surge: 1, drain: 5s}"),
    setting!(TEE_PLATFORM, "PLATFORM", pods.tee_platform, TeePlatformSetting::parse,
        "The confidential-computing hardware to use: snp, tdx, or auto for what the nodes' labels say"),
    setting!("attestation-sidecar-image", "IMAGE", pods.attestation_image, value::any_text,
        "The image of the sidecar that serves confidential pods' quotes; without it, no TEE is sold"),
    setting!(FABRICS, "RESOURCE=KIND,...", pods.fabrics, list(Fabric::parse),
        "The RDMA resources that are sold as GPU interconnect; KIND is infiniband or roce, and then any :HCA prefixes"),
];

#[rustfmt::skip]
const ROUTING: &[Definition] = &[
    setting!("ingress-mode", "MODE", routing.mode, IngressMode::parse,
        "Route HTTP with Ingresses (ingress) or HTTPRoutes (gateway-api)"),
    setting!("deployment-ingress-domain", "DOMAIN", routing.domain, optional(value::ingress_domain),
        "The domain of generated hosts"),
    setting!(STATIC_HOSTS, BOOL, routing.static_hosts, value::boolean,
        "Generate a host for each HTTP service; on when there is an ingress domain"),
    setting!("deployment-ingress-expose-lb-hosts", BOOL, routing.expose_lb_hosts, value::boolean,
        "List an Ingress's load-balancer addresses among a service's URIs in its status"),
    setting!("deployment-blocked-hostnames", "HOST,...", routing.blocked_hostnames, list(value::blocked_hostname),
        "Hosts that tenants may not accept; a leading dot blocks a domain and all below it"),
    setting!("deployment-service-type", "TYPE", routing.service_type, ServiceType::parse,
        "The type of the Services behind routes: ClusterIP, NodePort or LoadBalancer"),
    setting!("gateway-name", "NAME", routing.gateway_name, value::object_name,
        "The Gateway that HTTPRoutes attach to"),
    setting!("gateway-namespace", "NAMESPACE", routing.gateway_namespace, value::namespace,
        "The namespace of that Gateway and of its pods"),
    setting!("gateway-provider", "DIALECT", routing.gateway_provider, GatewayProvider::parse,
        "The annotations on HTTPRoutes: nginx, or generic for none"),
    setting!("gateway-policies", "KIND,...", routing.gateway_policies, list(GatewayPolicy::parse),
        "The NGINX Gateway Fabric policies that carry HTTP options; the daemon adds those that the cluster has"),
    setting!("proxy-buffer-size", "SIZE", routing.proxy_buffer_size, optional(value::nginx_size),
        "The proxy buffer size on HTTPRoutes whose tenant sets none"),
    setting!("metal-lb-pool", "POOL", routing.metal_lb_pool, optional(value::object_name),
        "The MetalLB address pool of leased IPs"),
    setting!("metal-lb-class", "CLASS", routing.metal_lb_class, optional(value::load_balancer_class),
        "The loadBalancerClass of leased IPs, if MetalLB runs with --lb-class"),
    setting!("deployment-cert-issuer", "NAME", routing.cert_issuer, optional(value::object_name),
        "The cert-manager ClusterIssuer that gives tenants' own hosts a certificate"),
    setting!("hostname-hold", "DURATION", routing.hostname_hold, time::parse_duration,
        "How long a hostname that a lease has given up stays its owner's"),
    setting!("dns-entries", BOOL, dns.publishes_entries, value::boolean,
        "Publish generated hosts, preview hosts and a name for each leased IP through external-dns"),
    setting!("dns-target", "HOST,...", dns.target, DnsTarget::parse,
        "Where the public reaches the router: one DNS name, or its IP addresses"),
    setting!("dns-resolver", "ADDRESS", dns.resolver, dns::resolver,
        "The DNS server that is asked whether tenants' own domains point here; without one they are not checked"),
    setting!("dns-recheck", "DURATION", dns.recheck, value::at_least_seconds(1),
        "How often a domain that is not in order is looked up; one that is waits ten times as long"),
    setting!("hostname-proof", BOOL, dns.accepts_proof, value::boolean,
        "Give a hostname to the tenant whose address is in its TXT record, even if another asked first"),
];

#[rustfmt::skip]
const NETWORK: &[Definition] = &[
    setting!("deployment-network-policies-enabled", BOOL, network.policies, value::boolean,
        "Isolate each lease with network policies"),
    setting!("node-addresses", "RANGE,...", network.node_addresses, list(value::ip_range),
        "The nodes' own addresses, closed to pods but for the router's ports and node ports"),
    setting!("node-port-range", "FIRST-LAST", network.node_ports, value::port_range,
        "The cluster's range of node ports"),
    setting!("router-ports", "PORT,...", network.router_ports, list(value::port),
        "The ports on which the nodes' addresses serve the router"),
    setting!("router-pod-ports", "PORT,...", network.router_pod_ports, list(value::port),
        "The ports on which the router's pods take public traffic"),
    setting!("node-local-dns", "ADDRESS,...", network.node_local_dns, list(value::ip_address),
        "Node-local resolvers that pods may query"),
    setting!("api-server-endpoints", "ADDRESS,...", network.api_servers, list(value::socket_address),
        "The API server's addresses and ports, opened to services that have read permissions"),
    setting!("deployment-egress-allowed-ranges", "RANGE,...", network.allowed_ranges, list(value::ip_range),
        "Ranges that pods may reach although they are private"),
    setting!("deployment-egress-blocked-ranges", "RANGE,...", network.blocked_ranges, list(value::ip_range),
        "Further ranges that pods may not reach, such as a pod range that is not private"),
    setting!("deployment-ipv6", BOOL, network.ipv6, value::boolean,
        "Let pods reach the IPv6 internet, and make Services dual-stack"),
];

#[rustfmt::skip]
const POLICIES: &[Definition] = &[
    setting!("surge-allowance", "PERCENT", policies.surge, value::count(0..=300),
        "The extra pods that a service may have while it is updated, as a percentage of its count"),
    setting!("gpu-surge-allowance", "PERCENT", policies.gpu_surge, value::count(0..=300),
        "The same for a service with GPUs"),
    setting!("router-drain", "DURATION", policies.drain, time::parse_duration,
        "How long pods stay after their traffic has moved, so that routers catch up"),
    setting!("router-mirrors", BOOL, policies.mirroring, value::boolean,
        "The Gateway supports the RequestMirror filter; one that does not answers 500 for the whole route"),
    setting!("max-rollout-duration", "DURATION", policies.max_rollout, value::at_least_seconds(1),
        "A canary or blue-green update fails after this long, pauses included, unless it is a fleet's"),
    setting!("max-job-duration", "DURATION", policies.max_job, value::at_least_seconds(1),
        "The longest deadline of a policy's job"),
    setting!("max-grace", "DURATION", policies.max_grace, value::at_least_seconds(30),
        "The longest that a policy's grace lets a pod run after SIGTERM"),
    setting!("close-jobs-deadline", "DURATION", policies.close_deadline, time::parse_duration,
        "How long its jobs may delay the removal of a closed lease; 0 runs none"),
    setting!("max-disruption-wait", "DURATION", policies.max_disruption_wait, value::at_least_seconds(1),
        "How long a service with an unready replica may hold up a node's drain before one more may be evicted"),
    setting!("analysis-prometheus-url", "URL", policies.prometheus, optional(value::url),
        "The Prometheus that analyses ask"),
    setting!("analysis-queries", "MAPPING", policies.queries, policies::Queries::parse,
        "The queries that analyses may name, in one line of YAML; $namespace, $service and $pods are filled in"),
];

#[rustfmt::skip]
const CAPACITY: &[Definition] = &[
    setting!("admission", BOOL, capacity.admission, value::boolean,
        "Refuse a lease that the nodes have no room for; turn it off where an autoscaler adds nodes"),
    setting!("storage-class-size", "CLASS=SIZE,...", capacity.class_sizes, list(value::class_size),
        "The bytes that a storage class has in all, in place of what its driver and its volumes say"),
    setting!("leased-ip-count", "COUNT", capacity.leased_ips, value::optional_count,
        "How many IPs may be leased, in place of the size of MetalLB's pools"),
    setting!("label-nodes", BOOL, capacity.label_nodes, value::boolean,
        "Give nodes their Akash labels, where no inventory operator does"),
    setting!("gpu-models", "PRODUCT=NAMES,...", capacity.gpu_models, list(value::gpu_model),
        "Akash's names for GPUs that label-nodes does not know, such as NVIDIA-L40S=l40s.48Gi.pcie"),
    setting!("scheduler-scoring", "STRATEGY", capacity.scoring, SchedulerScoring::parse,
        "How kube-scheduler picks a node: least-allocated, most-allocated, or any, which allows for both"),
];

#[rustfmt::skip]
const USAGE: &[Definition] = &[
    setting!("usage-interval", "DURATION", usage.interval, usage::interval,
        "The time that one entry of the usage history covers; 4,032 entries are kept, and never more than two weeks"),
    setting!("usage-min-history", "DURATION", usage.min_history, time::parse_duration,
        "How much history is needed before a higher commit level is advised"),
    setting!("usage-prometheus-url", "URL", usage.prometheus, optional(value::url),
        "A Prometheus to read the usage history from, in place of recording it"),
    setting!("busy-cpu-percent", "PERCENT", usage.busy_cpu_percent, value::count(0..=100),
        "Sell nothing more of a node that has this much of its CPU in use; 0 turns it off"),
    setting!("busy-memory-percent", "PERCENT", usage.busy_memory_percent, value::count(0..=100),
        "The same for memory"),
];

#[rustfmt::skip]
const ROLLOUTS: &[Definition] = &[
    setting!("rollout-timeout", "DURATION", rollouts.timeout, value::at_least_seconds(1),
        "A revision fails if it is not ready within this time, and as long again for each image that a node has pulled for it"),
    setting!("rollout-idle-timeout", "DURATION", rollouts.idle_timeout, value::at_least_seconds(1),
        "A revision fails if nothing happens for this long; a pull in progress counts as something"),
    setting!("revision-history-limit", "COUNT", rollouts.history_limit, value::count(1..=50),
        "How many revisions a lease keeps, besides any that it could fall back to"),
    setting!("closed-lease-retention", "DURATION", rollouts.closed_retention, time::parse_duration,
        "How long a closed lease keeps its record and its reason"),
];

#[rustfmt::skip]
const PROCESS: &[Definition] = &[
    setting!("kubeconfig", "FILE", daemon.kubeconfig, value::any_text,
        "The cluster; by default that of KUBECONFIG or ~/.kube/config, or the one it runs in"),
    setting!("listen", "ADDRESS,...", daemon.listen, list(value::listen),
        "Where the operator API listens: unix:PATH or tcp:ADDRESS:PORT; by default where its clients look"),
    setting!("api-tls-cert", "FILE", daemon.tls_cert, value::any_text,
        "The certificate chain of the API on TCP, in PEM"),
    setting!("api-tls-key", "FILE", daemon.tls_key, value::any_text,
        "Its private key"),
    setting!("api-client-ca", "FILE", daemon.client_ca, value::any_text,
        "Admit TCP clients with a certificate from this authority"),
    setting!("api-token-file", "FILE", daemon.token_file, value::any_text,
        "Admit TCP clients with this bearer token, of 16 characters or more"),
    setting!("api-read-only-token-file", "FILE", daemon.read_only_token_file, value::any_text,
        "Admit TCP clients with this bearer token, to the calls that change nothing and show no secret"),
    setting!("peer-listen", "ADDRESS", daemon.peer_listen, value::peer_address,
        "Where other replicas forward writes to; set it when replicas run on several hosts"),
    setting!("metrics-listener", "ADDRESS", daemon.metrics_listen, value::optional_address,
        "Where to serve /metrics, /healthz and /readyz"),
    setting!("metrics-lease-info", BOOL, daemon.lease_metrics, value::boolean,
        "Export series for each lease, such as leasehold_lease_info"),
    setting!("leader-lease-duration", "DURATION", daemon.leader_lease_duration, value::at_least_seconds(2),
        "How long replicas wait for a silent leader before one takes over"),
    setting!("kube-api-concurrency", "COUNT", daemon.api_concurrency, value::count(1..=1024),
        "How many requests may be in flight to the API server"),
    setting!("log-format", "FORMAT", daemon.log_format, value::log_format,
        "text or json"),
    setting!("log-level", "LEVEL", daemon.log_level, value::log_level,
        "error, warn, info, debug or trace"),
];

#[rustfmt::skip]
const METADATA: &[Definition] = &[
    setting!("metadata-listen", "ADDRESS", metadata.listen, value::socket_address,
        "Where the daemon serves it; outside the cluster, an address that pods can reach"),
    setting!("metadata-pod-selector", "LABEL,...", metadata.pod_selector, Selector::parse,
        "The labels of the daemon's own pods, when it runs in the cluster"),
    setting!("cluster-domain", "DOMAIN", metadata.cluster_domain, value::hostname,
        "The suffix of pods' DNS names"),
    setting!("metadata-tls-cert", "FILE", metadata.tls_cert, value::any_text,
        "Serve it over TLS with this certificate chain, in PEM"),
    setting!("metadata-tls-key", "FILE", metadata.tls_key, value::any_text,
        "Its private key"),
    setting!("metadata-source-identity", BOOL, metadata.source_identity, value::boolean,
        "Know a pod with no token by its address"),
    setting!("metadata-rate-limit", "COUNT", metadata.rate_limit, value::count(0..=1_000_000),
        "Requests a second for a lease, plus 10 for each pod; 0 for no limit"),
    setting!("metadata-max-waiters", "COUNT", metadata.max_waiters, value::count(0..=1_000_000),
        "Held requests and watches for a lease, plus 2 for each pod; 0 for no limit"),
    setting!("metadata-max-connections", "COUNT", metadata.max_connections, value::count(0..=1_000_000),
        "Connections for a lease, plus 4 for each pod, or for an address that is no pod's; 0 for no limit"),
    setting!("metadata-sidecar-image", "IMAGE", metadata.sidecar_image, value::any_text,
        "An image with leasehold on its PATH, which writes the files that a policy asks for; without it there are none"),
];

#[rustfmt::skip]
const CHAIN: &[Definition] = &[
    setting!("provider", "ADDRESS", chain.provider, gateway::optional_account,
        "The provider's account; with chain-rest it turns the chain follower and the gateway on"),
    setting!("chain-rest", "URL,...", chain.rest, list(gateway::node_url),
        "The REST APIs of nodes, in the order to try them"),
    setting!("node", "URL", chain.rpc, optional(gateway::rpc_url),
        "A node's RPC, whose events announce new orders and closes at once; without it they are found by polling"),
    setting!("chain-id", "ID", chain.id, value::any_text,
        "A node that serves another chain is not used"),
    setting!("chain-market-version", "VERSION", chain.market_version, gateway::api_version,
        "The version of the market module's API"),
    setting!("chain-deployment-version", "VERSION", chain.deployment_version, gateway::api_version,
        "The version of the deployment module's API"),
    setting!("chain-poll-interval", "DURATION", chain.poll, value::at_least_seconds(1),
        "How often the provider's leases are listed"),
    setting!("report-utc-offset", "OFFSET", chain.report_offset, gateway::UtcOffset::parse,
        "The time zone in which the days of `market report` begin"),
    setting!("chain-max-lag", "DURATION", chain.max_lag, value::at_least_seconds(10),
        "A node whose latest block is older than this removes no lease"),
    setting!("chain-max-removals", "COUNT", chain.max_removals, value::count(1..=100_000),
        "How many leases the chain may close in a minute"),
    setting!("chain-maintenance", BOOL, chain.maintenance, value::boolean,
        "Remove no lease, whatever the chain shows"),
    setting!("low-funds-notice", "DURATION", chain.low_funds_notice, time::parse_duration,
        "How long before a deployment's funds run out its pods and its tenant are told; 0 for never"),
    setting!("unhealthy-after", "DURATION", chain.unhealthy_after, time::parse_duration,
        "A lease that has not been ready for this long is reported as unhealthy"),
];

#[rustfmt::skip]
const GATEWAY: &[Definition] = &[
    setting!("gateway-listen-address", "ADDRESS", gateway.listen, value::socket_address,
        "Where tenants' REST and websocket calls are served"),
    setting!("gateway-grpc-listen-address", "ADDRESS", gateway.grpc_listen, value::socket_address,
        "Where their gRPC calls are served"),
    setting!("gateway-tls-cert", "FILE", gateway.tls_cert, value::any_text,
        "A certificate chain from a public authority for cluster-public-hostname, in PEM"),
    setting!("gateway-tls-key", "FILE", gateway.tls_key, value::any_text,
        "Its private key"),
    setting!("gateway-chain-cert", "FILE", gateway.chain_cert, value::any_text,
        "The self-signed certificate that is on chain; `leasehold cert publish` makes one"),
    setting!("gateway-chain-key", "FILE", gateway.chain_key, value::any_text,
        "Its private key"),
    setting!("cert-issuer-enabled", BOOL, gateway.acme.is_on, value::boolean,
        "Get and renew a certificate for cluster-public-hostname by ACME; this accepts the authority's terms"),
    setting!("cert-issuer-ca-dir-url", "URL", gateway.acme.directory, value::url,
        "The directory of the ACME authority"),
    setting!("cert-issuer-email", "ADDRESS", gateway.acme.email, value::any_text,
        "The contact of the ACME account"),
    setting!("cert-issuer-http-challenge-port", "PORT", gateway.acme.challenge_port, value::port,
        "Where HTTP-01 challenges are answered; port 80 of cluster-public-hostname must lead there"),
    setting!("gateway-rate-limit", "COUNT", gateway.rate_limit, value::count(0..=1_000_000),
        "Requests a second for a tenant or a source, a quarter of which may ask the chain; 0 for no limit"),
    setting!("gateway-max-streams", "COUNT", gateway.max_streams, value::count(0..=1_000_000),
        "Shells, event streams and followed pods for a tenant; 0 for no limit"),
    setting!("gateway-trusted-proxies", "RANGE,...", gateway.trusted_proxies, list(value::ip_range),
        "The TCP proxies that name each client with the PROXY protocol; a connection from one must have the header"),
    setting!("gateway-manifest-wait", "DURATION", gateway.manifest_wait, time::parse_duration,
        "How long a manifest is held while the chain's node lacks its lease or its hash; 0 to refuse it at once"),
    setting!("gateway-certificate-grace", "DURATION", gateway.certificate_grace, time::parse_duration,
        "While the chain is down, accept a tenant's certificate that it showed as valid this recently; 0 for never"),
];

#[rustfmt::skip]
const BIDDING: &[Definition] = &[
    setting!("bidding", "MODE", market.bidding, market::bidding,
        "off; dry-run, which prices every order and sends nothing; or on, which also withdraws and closes"),
    setting!("provider-config", "FILE", market.provider_config, value::any_text,
        "A YAML file whose `attributes` an order must have"),
    setting!("bid-poll-interval", "DURATION", market.poll, value::at_least_seconds(1),
        "How often to look for a new block, and then list the open orders"),
    setting!("bid-deposit", "COIN", market.deposit, market::whole_coin,
        "What each bid locks until it or its lease ends"),
    setting!("bid-max-deposits", "AMOUNT", market.max_deposits, market::amount,
        "The most that open bids may lock, in the deposit's denomination"),
    setting!("bid-max-order-age", "DURATION", market.max_order_age, time::parse_duration,
        "An older order gets no bid, since the chain keeps abandoned ones open; 0 for any age"),
    setting!("bid-timeout", "DURATION", market.bid_timeout, time::parse_duration,
        "Close a bid that is not taken within this time; 0 for never"),
    setting!("manifest-timeout", "DURATION", market.manifest_timeout, time::parse_duration,
        "Close a lease that gets no manifest within this time; 0 for never"),
    setting!("reclamation-window", "DURATION", market.reclamation_window, time::parse_duration,
        "The notice that each bid promises before the provider closes its lease; 0 for none"),
    setting!("close-unhealthy-after", "DURATION", market.close_unhealthy_after, market::never_or_at_least(market::MIN_CLOSE_UNHEALTHY_AFTER),
        "Close a lease that has not been ready for this long; 0 for never"),
    setting!("lease-funds-monitor-interval", "DURATION", market.funds_interval, value::at_least_seconds(60),
        "How often a deployment's funds are read, besides when they should run out"),
    setting!("withdrawal-period", "DURATION", market.withdrawal_period, market::never_or_at_least(Duration::from_mins(1)),
        "How often every lease is withdrawn from; 0 for only when its funds run out"),
];

#[rustfmt::skip]
const PRICES: &[Definition] = &[
    setting!("bid-price-strategy", "STRATEGY", market.prices.strategy, value::PriceStrategy::parse,
        "scale, randomRange or shellScript"),
    setting!("bid-price-cpu-scale", "PRICE", market.prices.cpu, market::amount,
        "A block's price for a millicore"),
    setting!("bid-price-memory-scale", "PRICE", market.prices.memory, market::amount,
        "For a MiB of memory"),
    setting!("bid-price-storage-scale", "CLASS=PRICE,...", market.prices.storage, market::price_list(market::EPHEMERAL),
        "For a MiB of each class; an order for a class that is not listed gets no bid"),
    setting!("bid-price-gpu-scale", "MODEL=PRICE,...", market.prices.gpu, market::price_list("*"),
        "For a GPU, such as a100.80Gi=200,t4=40,*=100; an order for a model that is not listed gets no bid"),
    setting!("bid-price-endpoint-scale", "PRICE", market.prices.endpoint, market::amount,
        "For an endpoint"),
    setting!("bid-price-ip-scale", "PRICE", market.prices.ip, market::amount,
        "For a leased IP"),
    setting!("bid-price-script-path", "FILE", market.prices.script, value::any_text,
        "The program that prices an order, in the Go provider's format"),
    setting!("bid-price-script-process-limit", "COUNT", market.prices.max_scripts, value::count(1..=1024),
        "How many may run at once; never more than two for each core"),
    setting!("bid-price-script-process-timeout", "DURATION", market.prices.script_timeout, value::at_least_seconds(1),
        "When one is killed"),
];

#[rustfmt::skip]
const TRANSACTIONS: &[Definition] = &[
    setting!("wallet-key-file", "FILE", market.key_file, value::any_text,
        "The provider's mnemonic, or its armored key"),
    setting!("wallet-password-file", "FILE", market.password_file, value::any_text,
        "The password of an armored key"),
    setting!("gas", "LIMIT", market.fees.gas, market::gas,
        "A gas limit for each message, raised where it is too low; by default, or with auto, that of a simulation"),
    setting!("gas-adjustment", "FACTOR", market.fees.adjustment, market::adjustment,
        "What the simulated gas is multiplied by"),
    setting!("gas-prices", "COIN", market.fees.gas_price, str::parse::<Coin>,
        "The price of a unit of gas"),
    setting!("fees", "COIN", market.fees.fixed, market::optional_coin,
        "A fixed fee for each message, in place of gas-prices"),
    setting!("fee-granter", "ADDRESS", market.fees.granter, gateway::optional_account,
        "The account that pays the fees"),
    setting!("max-fees-per-hour", "AMOUNT", market.fees.max_per_hour, market::amount,
        "Bids may use half of this, and periodic withdrawals a quarter; in the fees' denomination"),
    setting!("minimum-balance", "AMOUNT", market.fees.minimum_balance, market::amount,
        "What bids must leave in the wallet for withdrawals and closes; in the fees' denomination"),
];

#[rustfmt::skip]
const IDENTITY: &[Definition] = &[
    setting!("identity-issuer", "URL", identity.issuer, identity::Issuer::parse,
        "The issuer of pods' OIDC tokens, or none to issue none; by default the gateway's public URL"),
    setting!("identity-token-lifetime", "DURATION", identity.token_lifetime, identity::token_lifetime,
        "How long a token is valid; it is renewed halfway"),
    setting!("identity-key-rotation", "DURATION", identity.key_rotation, value::at_least_seconds(10),
        "How long a key signs before the next takes over"),
    setting!("identity-rate-limit", "COUNT", identity.rate_limit, value::count(1..=10_000),
        "New tokens a minute for a lease, plus 2 for each pod"),
];

#[rustfmt::skip]
const PROVIDER: &[Definition] = &[
    setting!("provider-host-uri", "URL", provider.host_uri, optional(provider::host_uri),
        "Where the record sends tenants; by default port 8443 of cluster-public-hostname"),
    setting!("provider-attributes", "KEY=VALUE,...", provider.attributes, provider::attributes,
        "The record's attributes, besides the cluster's GPUs and storage; by default those on chain"),
    setting!("provider-email", "ADDRESS", provider.email, value::any_text,
        "The record's contact; by default that on chain"),
    setting!("provider-website", "URL", provider.website, value::any_text,
        "The record's website; by default that on chain"),
    setting!("publish-record", BOOL, provider.publishes_record, value::boolean,
        "Create the provider's record on chain, and keep it up to date"),
    setting!("publish-certificate", BOOL, provider.publishes_certificate, value::boolean,
        "Make the gateway's on-chain certificate, publish it, and renew it before it ends"),
    setting!("burn-max-per-day", "UACT", provider.top_up.max_per_day, market::amount,
        "How much ACT may be burnt in 24 hours to get AKT for fees; 0 for none"),
    setting!("burn-below", "UAKT", provider.top_up.below, market::amount,
        "Burn when the wallet has less AKT than this"),
    setting!("burn-amount", "UACT", provider.top_up.amount, market::amount,
        "How much ACT is burnt at a time"),
];
