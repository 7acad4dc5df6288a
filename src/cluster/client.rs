//! Requests to the API server, in JSON: bounded in number and in time, counted, and never retried here.

use std::{sync::Arc, time::Duration};

use kube::config::{KubeConfigOptions, Kubeconfig};
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    base::{
        errors::root_cause,
        json::{put, text_at},
    },
    builder::object::Kind,
    settings::DaemonSettings,
    status::execution::ErrorClass,
};

const DEADLINE: Duration = Duration::from_secs(30);
const FIELD_MANAGER: &str = "fieldManager=leasehold";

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
    pub const MARKET: Self = Self::new("leasehold.dev/v1alpha1", "Market", "markets");
    pub const STORAGE_CLASS: Self = Self::new("storage.k8s.io/v1", "StorageClass", "storageclasses");
    pub const STORAGE_CAPACITY: Self = Self::new("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities");
    pub const VOLUME: Self = Self::new("v1", "PersistentVolume", "persistentvolumes");
    pub const RUNTIME_CLASS: Self = Self::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    pub const ADDRESS_POOL: Self = Self::new("metallb.io/v1beta1", "IPAddressPool", "ipaddresspools");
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
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease", "leases");
    pub const EVENT: Self = Self::new("v1", "Event", "events");
    pub const NODE: Self = Self::new("v1", "Node", "nodes");
    pub const ENDPOINT_SLICE: Self = Self::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    pub const DAEMON_SET: Self = Self::new("apps/v1", "DaemonSet", "daemonsets");

    const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    /// The collection in `namespace`, or across the cluster.
    pub fn of(self, namespace: Option<&str>) -> Path {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        Path { plural: self.plural, text: format!("{}{scope}/{}", Path::discovery(self.api_version).text, self.plural) }
    }

    pub(super) fn dynamic(self) -> kube::api::ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        kube::api::ApiResource::from_gvk_with_plural(
            &kube::api::GroupVersionKind::gvk(group, version, self.kind),
            self.plural,
        )
    }
}

impl From<Kind> for ResourceType {
    fn from(kind: Kind) -> Self {
        let (api_version, kind, plural) = kind.names();
        Self::new(api_version, kind, plural)
    }
}

#[derive(Clone)]
pub(crate) struct Path {
    plural: &'static str,
    text: String,
}

impl Path {
    /// The public keys of service account tokens.
    pub fn signing_keys() -> Self {
        Self { plural: "jwks", text: "/openid/v1/jwks".into() }
    }

    pub fn version() -> Self {
        Self { plural: "version", text: "/version".into() }
    }

    /// The resources that an API group and version serves.
    pub fn discovery(api_version: &str) -> Self {
        Self {
            plural: "discovery",
            text: format!("/{}/{api_version}", if api_version == "v1" { "api" } else { "apis" }),
        }
    }

    /// An object of the collection, or a subresource of the object. `name` must be a valid Kubernetes name.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self { plural: self.plural, text: format!("{}/{name}", self.text) }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum KubeError {
    /// The message may quote what was sent, so it is redacted before it is shown.
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
}

impl KubeError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    /// Whether the same request would be refused again, for what it holds.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422))
    }

    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Refused { message, .. } if message.contains("port is already allocated") => ErrorClass::NodePortTaken,
            Self::Refused { code: 429 | 502..=504, .. } | Self::Unreachable(_) => ErrorClass::Outage,
            Self::Refused { .. } if self.is_invalid() => ErrorClass::Invalid,
            Self::Refused { .. } => ErrorClass::Other,
        }
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            // Its text would quote the reply.
            kube::Error::SerdeError(_) => Self::Unreachable("its reply was cut short".into()),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

/// By method, resource and status code.
pub(crate) type RequestCounts = Family<[(&'static str, String); 3], Counter>;

#[derive(Clone)]
pub(crate) struct KubeClient {
    pub(super) kube: kube::Client,
    slots: Arc<Semaphore>,
    pub requests: RequestCounts,
}

impl KubeClient {
    /// The error says what is wrong with the kubeconfig.
    pub async fn connect(settings: &DaemonSettings) -> Result<Self, String> {
        let config = if settings.kubeconfig.is_empty() {
            kube::Config::infer().await.map_err(|error| error.to_string())?
        } else {
            let file = Kubeconfig::read_from(&settings.kubeconfig).map_err(|error| error.to_string())?;
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(|error| error.to_string())?
        };
        Self::of(config, settings)
    }

    /// By the text of a kubeconfig.
    pub async fn connect_by(kubeconfig: &str, settings: &DaemonSettings) -> Result<Self, String> {
        let file = Kubeconfig::from_yaml(kubeconfig).map_err(|_| "its kubeconfig cannot be read")?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        Self::of(config.map_err(|error| error.to_string())?, settings)
    }

    fn of(mut config: kube::Config, settings: &DaemonSettings) -> Result<Self, String> {
        // Its retries would hold a worker for minutes; ours go through the queue.
        config.default_retry = false;
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("leasehold/", env!("CARGO_PKG_VERSION"))),
        ));
        config.connect_timeout = Some(Duration::from_secs(5));
        let kube = kube::Client::try_from(config).map_err(|error| error.to_string())?;
        Ok(Self::new(kube, settings))
    }

    pub(super) fn new(kube: kube::Client, settings: &DaemonSettings) -> Self {
        Self { kube, slots: Arc::new(Semaphore::new(settings.api_concurrency)), requests: RequestCounts::default() }
    }

    /// A client whose requests do not wait behind this one's.
    pub fn with_own_slots(&self, slots: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(slots)), ..self.clone() }
    }

    async fn send(
        &self,
        method: &'static str,
        path: &Path,
        query: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, KubeError> {
        let (content_type, bytes) =
            body.map_or(("application/json", Vec::new()), |(kind, body)| (kind, body.to_string().into_bytes()));
        let request = http::Request::builder().method(method).uri(format!("{}?{query}", path.text));
        let request = request.header(http::header::CONTENT_TYPE, content_type).body(bytes);
        let request = request.map_err(|error| KubeError::Refused { code: 400, message: error.to_string() })?;

        let _slot = self.slots.acquire().await;
        let reply = match tokio::time::timeout(DEADLINE, self.kube.request(request)).await {
            Ok(reply) => reply.map_err(KubeError::from),
            Err(_) => Err(KubeError::Unreachable(format!("no answer within {DEADLINE:?}"))),
        };
        let code = reply
            .as_ref()
            .map_or_else(|error| error.code().map_or("none".into(), |code| code.to_string()), |_| "2xx".into());
        self.requests
            .get_or_create(&[("method", method.into()), ("resource", path.plural.into()), ("code", code)])
            .inc();
        reply
    }

    /// `None` if it does not exist.
    pub async fn get(&self, path: &Path) -> Result<Option<Value>, KubeError> {
        match self.send("GET", path, "", None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// One page of a collection, and the token of the next.
    pub async fn list(&self, collection: &Path, query: &str) -> Result<(Vec<Value>, Option<String>), KubeError> {
        let mut list = self.send("GET", collection, query, None).await?;
        let next = text_at(&list, &["metadata", "continue"]).filter(|token| !token.is_empty()).map(Into::into);
        Ok((list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default(), next))
    }

    /// Hands over all of a collection that has these `labels`, holding one page at a time.
    pub async fn list_each(
        &self,
        collection: &Path,
        labels: &str,
        mut take: impl FnMut(Value),
    ) -> Result<(), KubeError> {
        let mut next = Some(String::new());
        while let Some(token) = next {
            let pairs = [("limit", "200"), ("labelSelector", labels), ("continue", &token)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let (page, token) = self.list(collection, &query).await?;
            page.into_iter().for_each(&mut take);
            next = token;
        }
        Ok(())
    }

    pub async fn list_all(&self, collection: &Path, labels: &str) -> Result<Vec<Value>, KubeError> {
        let mut all = Vec::new();
        self.list_each(collection, labels, |object| all.push(object)).await?;
        Ok(all)
    }

    /// Empty if its CRD is not installed.
    pub async fn list_if_served(&self, collection: &Path, labels: &str) -> Result<Vec<Value>, KubeError> {
        self.list_all(collection, labels)
            .await
            .or_else(|error| if error.code() == Some(404) { Ok(Vec::new()) } else { Err(error) })
    }

    /// Fails with 409 if the name is taken.
    pub async fn create(&self, collection: &Path, object: &Value) -> Result<Value, KubeError> {
        self.send("POST", collection, FIELD_MANAGER, Some(("application/json", object))).await
    }

    /// Server-side apply.
    pub async fn apply(&self, path: &Path, object: &Value) -> Result<Value, KubeError> {
        self.send("PATCH", path, &format!("{FIELD_MANAGER}&force=true"), Some(("application/apply-patch+yaml", object)))
            .await
    }

    /// Sets the fields at these JSON pointers. Fails with 409 if the object is no longer at `resource_version`.
    pub async fn patch_if_version(
        &self,
        path: &Path,
        resource_version: &str,
        fields: &[(&str, &Value)],
    ) -> Result<Value, KubeError> {
        self.json_patch(
            path,
            serde_json::json!({"op": "add", "path": "/metadata/resourceVersion", "value": resource_version}),
            fields,
        )
        .await
    }

    /// The same, for the object with this uid at any version.
    pub async fn patch_if_uid(&self, path: &Path, uid: &str, fields: &[(&str, &Value)]) -> Result<Value, KubeError> {
        self.json_patch(path, serde_json::json!({"op": "test", "path": "/metadata/uid", "value": uid}), fields).await
    }

    async fn json_patch(&self, path: &Path, guard: Value, fields: &[(&str, &Value)]) -> Result<Value, KubeError> {
        let fields = fields.iter().map(|(path, value)| serde_json::json!({"op": "add", "path": path, "value": value}));
        self.send(
            "PATCH",
            path,
            FIELD_MANAGER,
            Some(("application/json-patch+json", &[guard].into_iter().chain(fields).collect())),
        )
        .await
    }

    /// A strategic merge patch of the built-in object with this uid. `None` if it is gone.
    pub async fn strategic_merge_patch(
        &self,
        path: &Path,
        uid: &str,
        mut patch: Value,
    ) -> Result<Option<Value>, KubeError> {
        put(&mut patch, &["metadata", "uid"], uid);
        match self.send("PATCH", path, FIELD_MANAGER, Some(("application/strategic-merge-patch+json", &patch))).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Deletes the object with this uid. In the `foreground`, it stays until its pods are gone.
    pub async fn delete(&self, path: &Path, uid: &str, foreground: bool) -> Result<(), KubeError> {
        let policy = if foreground { "Foreground" } else { "Background" };
        self.delete_with(path, &serde_json::json!({"preconditions": {"uid": uid}, "propagationPolicy": policy})).await
    }

    /// Does nothing if the preconditions in `options` do not hold.
    pub async fn delete_with(&self, path: &Path, options: &Value) -> Result<(), KubeError> {
        match self.send("DELETE", path, "", Some(("application/json", options))).await {
            // It is gone already, or another object has its name.
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            reply => reply.map(drop),
        }
    }
}
