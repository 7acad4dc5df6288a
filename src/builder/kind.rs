//! The kinds of object that a lease is made of.

use std::fmt;

/// A kind of object that the builder makes.
///
/// The variants are declared in the order that objects are applied in, and `Ord` follows it. These rely on that order:
///
/// - The builder sorts objects by kind, so that a claim on a host or an IP comes before what uses it, the Namespace before
///   all that is in it, and network policies before any pod.
/// - The planner orders objects by their `ApplyPhase`, and by kind within a phase.
/// - Maps and sets that are keyed by kind are walked in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Manifest,
    ProviderHost,
    ProviderLeasedIp,
    Namespace,
    NetworkPolicy,
    ServiceAccount,
    Role,
    RoleBinding,
    Secret,
    Service,
    Deployment,
    StatefulSet,
    Ingress,
    HttpRoute,
    Certificate,
    ListenerSet,
    ClientSettingsPolicy,
    ProxySettingsPolicy,
    DnsEndpoint,
    PodDisruptionBudget,
    Pod,
    Job,
}

impl Kind {
    /// Every kind, in apply order.
    pub const ALL: [Self; 22] = [
        Self::Manifest,
        Self::ProviderHost,
        Self::ProviderLeasedIp,
        Self::Namespace,
        Self::NetworkPolicy,
        Self::ServiceAccount,
        Self::Role,
        Self::RoleBinding,
        Self::Secret,
        Self::Service,
        Self::Deployment,
        Self::StatefulSet,
        Self::Ingress,
        Self::HttpRoute,
        Self::Certificate,
        Self::ListenerSet,
        Self::ClientSettingsPolicy,
        Self::ProxySettingsPolicy,
        Self::DnsEndpoint,
        Self::PodDisruptionBudget,
        Self::Pod,
        Self::Job,
    ];

    /// The kind's `apiVersion`, its `kind` and its plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const AKASH: &str = "akash.network/v2beta2";
        const NETWORKING: &str = "networking.k8s.io/v1";
        const NGINX: &str = "gateway.nginx.org/v1alpha1";
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        match self {
            Self::Manifest => (AKASH, "Manifest", "manifests"),
            Self::ProviderHost => (AKASH, "ProviderHost", "providerhosts"),
            Self::ProviderLeasedIp => (AKASH, "ProviderLeasedIP", "providerleasedips"),
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::NetworkPolicy => (NETWORKING, "NetworkPolicy", "networkpolicies"),
            Self::ServiceAccount => ("v1", "ServiceAccount", "serviceaccounts"),
            Self::Role => (RBAC, "Role", "roles"),
            Self::RoleBinding => (RBAC, "RoleBinding", "rolebindings"),
            Self::Secret => ("v1", "Secret", "secrets"),
            Self::Service => ("v1", "Service", "services"),
            Self::Deployment => ("apps/v1", "Deployment", "deployments"),
            Self::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::Ingress => (NETWORKING, "Ingress", "ingresses"),
            Self::HttpRoute => ("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
            Self::Certificate => ("cert-manager.io/v1", "Certificate", "certificates"),
            Self::ListenerSet => ("gateway.networking.k8s.io/v1", "ListenerSet", "listenersets"),
            Self::ClientSettingsPolicy => (NGINX, "ClientSettingsPolicy", "clientsettingspolicies"),
            Self::ProxySettingsPolicy => (NGINX, "ProxySettingsPolicy", "proxysettingspolicies"),
            Self::DnsEndpoint => ("externaldns.k8s.io/v1alpha1", "DNSEndpoint", "dnsendpoints"),
            Self::PodDisruptionBudget => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Job => ("batch/v1", "Job", "jobs"),
        }
    }

    /// Whether the kind runs a service's replicas.
    pub fn is_workload(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet)
    }

    /// Whether the kind routes a host to a Service.
    pub fn is_route(self) -> bool {
        matches!(self, Self::Ingress | Self::HttpRoute)
    }

    /// Whether the kind gives a route's HTTP options to NGINX Gateway Fabric.
    pub fn is_gateway_policy(self) -> bool {
        matches!(self, Self::ClientSettingsPolicy | Self::ProxySettingsPolicy)
    }

    /// Whether the kind adds TLS or HTTP options to the route of the same name.
    pub fn is_for_a_route(self) -> bool {
        matches!(self, Self::Certificate | Self::ListenerSet) || self.is_gateway_policy()
    }

    /// Whether a lease runs without the kind, so that no revision waits for it.
    pub fn is_add_on(self) -> bool {
        self.is_for_a_route() || matches!(self, Self::DnsEndpoint | Self::PodDisruptionBudget)
    }

    /// Whether the kind claims a host or a leased IP's port, under a name that only one lease can hold.
    pub fn is_claim(self) -> bool {
        matches!(self, Self::ProviderHost | Self::ProviderLeasedIp)
    }

    pub fn api_version(self) -> &'static str {
        self.names().0
    }

    pub fn as_str(self) -> &'static str {
        self.names().1
    }

    /// Whether the kind is one of Akash's own resources, which live in the manifests namespace.
    pub fn is_akash_resource(self) -> bool {
        matches!(self, Self::Manifest | Self::ProviderHost | Self::ProviderLeasedIp)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
