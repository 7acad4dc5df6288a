//! The types of resource that Leasehold uses, and their paths on the API server.

use kube::api::{ApiResource, GroupVersionKind};

use crate::builder::object::Kind;

/// The namespace of Akash's inventory operator.
const INVENTORY_NAMESPACE: &str = "akash-services";
/// The inventory operator's Service and the port of its REST API, as `NAME:PORT`.
const INVENTORY_SERVICE: &str = "operator-inventory:rest";

/// A type of resource, as the API server names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ResourceType {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl ResourceType {
    pub const TENANCY: Self = Self::new("leasehold.dev/v1alpha1", "Tenancy", "tenancies");
    pub const RESERVATION: Self = Self::new("leasehold.dev/v1alpha1", "Reservation", "reservations");
    pub const TUNING: Self = Self::new("leasehold.dev/v1alpha1", "Tuning", "tunings");
    pub const BLOCKLIST: Self = Self::new("leasehold.dev/v1alpha1", "Blocklist", "blocklists");
    pub const MARKET: Self = Self::new("leasehold.dev/v1alpha1", "Market", "markets");
    pub const STORAGE_CLASS: Self = Self::new("storage.k8s.io/v1", "StorageClass", "storageclasses");
    pub const STORAGE_CAPACITY: Self = Self::new("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities");
    pub const VOLUME: Self = Self::new("v1", "PersistentVolume", "persistentvolumes");
    pub const RUNTIME_CLASS: Self = Self::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    pub const ADDRESS_POOL: Self = Self::new("metallb.io/v1beta1", "IPAddressPool", "ipaddresspools");
    pub const CEPH_CLUSTER: Self = Self::new("ceph.rook.io/v1", "CephCluster", "cephclusters");
    pub const CEPH_BLOCK_POOL: Self = Self::new("ceph.rook.io/v1", "CephBlockPool", "cephblockpools");
    pub const CEPH_FILESYSTEM: Self = Self::new("ceph.rook.io/v1", "CephFilesystem", "cephfilesystems");
    pub const LIMIT_RANGE: Self = Self::new("v1", "LimitRange", "limitranges");
    pub const NODE_METRICS: Self = Self::new("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes");
    pub const POD_METRICS: Self = Self::new("metrics.k8s.io/v1beta1", "PodMetrics", "pods");
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps");
    pub const INGRESS_CLASS: Self = Self::new("networking.k8s.io/v1", "IngressClass", "ingressclasses");
    pub const GATEWAY: Self = Self::new("gateway.networking.k8s.io/v1", "Gateway", "gateways");
    pub const ACCESS_REVIEW: Self = Self::new("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");
    pub const OWN_ACCESS_REVIEW: Self =
        Self::new("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
    pub const CLUSTER_ISSUER: Self = Self::new("cert-manager.io/v1", "ClusterIssuer", "clusterissuers");
    pub const CRD: Self = Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const MUTATING_WEBHOOK: Self =
        Self::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease", "leases");
    pub const EVENT: Self = Self::new("v1", "Event", "events");
    pub const NODE: Self = Self::new("v1", "Node", "nodes");
    pub const ENDPOINT_SLICE: Self = Self::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    pub const DAEMON_SET: Self = Self::new("apps/v1", "DaemonSet", "daemonsets");

    const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    /// The path of the collection in `namespace`, or across the cluster.
    pub fn collection(self, namespace: Option<&str>) -> ApiPath {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        ApiPath {
            plural: self.plural,
            text: format!("{}{scope}/{}", ApiPath::discovery(self.api_version).text, self.plural),
        }
    }

    /// The resource type as kube's dynamic API takes it.
    pub(super) fn dynamic(self) -> ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, self.kind), self.plural)
    }
}

impl From<Kind> for ResourceType {
    fn from(kind: Kind) -> Self {
        let (api_version, kind, plural) = kind.names();
        Self::new(api_version, kind, plural)
    }
}

/// A URL path on the API server.
#[derive(Clone)]
pub(crate) struct ApiPath {
    /// The resource under which requests to it are counted.
    pub(super) plural: &'static str,
    pub(super) text: String,
}

impl ApiPath {
    /// The path of the public keys of service account tokens.
    pub fn signing_keys() -> Self {
        Self { plural: "jwks", text: "/openid/v1/jwks".into() }
    }

    /// The path by which the API server passes a request on to Akash's inventory operator. That works from outside the
    /// cluster too, and the operator's chart fixes these names.
    pub fn inventory_operator() -> Self {
        let text = format!("/api/v1/namespaces/{INVENTORY_NAMESPACE}/services/{INVENTORY_SERVICE}/proxy/v1/inventory");
        Self { plural: "services", text }
    }

    /// The path of the API server's own version.
    pub fn version() -> Self {
        Self { plural: "version", text: "/version".into() }
    }

    /// The path that lists the resources that an API group and version serves.
    pub fn discovery(api_version: &str) -> Self {
        let root = if api_version == "v1" { "api" } else { "apis" };
        Self { plural: "discovery", text: format!("/{root}/{api_version}") }
    }

    /// The path of an object in this collection, or of a subresource of this object. `name` must be a valid Kubernetes
    /// name.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self { plural: self.plural, text: format!("{}/{name}", self.text) }
    }
}
