//! The order in which a lease's objects are applied.

use crate::builder::object::Kind;

/// A group of kinds that are applied together. The phases are declared in the order that they are applied in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ApplyPhase {
    /// Akash's own resources. A lease must hold the claim to a hostname or a leased IP before an object uses it.
    AkashResources,
    /// The namespace, which holds everything in the later phases.
    Namespace,
    /// Network policies. Kubernetes lets a pod that no policy selects reach everything and be reached by everything,
    /// so a pod that started before its policies would be open to other tenants, and they to it.
    Isolation,
    /// What a pod names and needs in order to start: its ServiceAccount with its permissions, and its pull secrets.
    Credentials,
    /// Services. Pods do not need them, but if the API server refuses one, the old pods should still be there.
    Services,
    /// Deployments and StatefulSets. Writing one starts or replaces pods.
    Workloads,
    /// Ingresses and HTTPRoutes, which bring traffic to the Services.
    Routes,
    /// What a lease runs without: a route's TLS and HTTP options, DNS entries, and disruption budgets.
    AddOns,
    /// Pre-pull pods and Jobs. They are not among a lease's desired objects, and are made when they are due.
    OneOffPods,
}

impl ApplyPhase {
    /// The phase in which objects of `kind` are applied.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Manifest | Kind::ProviderHost | Kind::ProviderLeasedIp => Self::AkashResources,
            Kind::Namespace => Self::Namespace,
            Kind::NetworkPolicy => Self::Isolation,
            Kind::ServiceAccount | Kind::Role | Kind::RoleBinding | Kind::Secret => Self::Credentials,
            Kind::Service => Self::Services,
            Kind::Deployment | Kind::StatefulSet => Self::Workloads,
            Kind::Ingress | Kind::HttpRoute => Self::Routes,
            Kind::Certificate
            | Kind::ListenerSet
            | Kind::ClientSettingsPolicy
            | Kind::ProxySettingsPolicy
            | Kind::DnsEndpoint
            | Kind::PodDisruptionBudget => Self::AddOns,
            Kind::Pod | Kind::Job => Self::OneOffPods,
        }
    }

    /// Whether a service's workload is written only after the service's objects of this phase have been.
    pub fn comes_before_pods(self) -> bool {
        match self {
            Self::AkashResources | Self::Namespace | Self::Isolation | Self::Credentials | Self::Services => true,
            Self::Workloads | Self::Routes | Self::AddOns | Self::OneOffPods => false,
        }
    }
}
