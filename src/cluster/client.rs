//! The verbs of the Kubernetes API, in JSON.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    fence::WriteFence,
    reply::{self, Page, PageMetadata, Trimmed},
    transport::{ApiRequest, Transport, encode_query},
};
use crate::{
    base::{decode, json::put},
    settings::DaemonSettings,
};

pub(crate) use crate::cluster::{
    error::KubeError,
    resource_type::{ApiPath, ResourceType},
    transport::RequestCounts,
};

/// The size of a list's page. A page is held as a tree while it is read, so this bounds the memory of a listing.
pub(super) const MAX_PAGE_OBJECTS: u32 = 200;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const FIELD_MANAGER: &str = "fieldManager=leasehold";
const USER_AGENT: &str = concat!("leasehold/", env!("CARGO_PKG_VERSION"));
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

/// Why no client can be made for a cluster.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    /// No kubeconfig was named, and neither the default one nor a service account can be used.
    #[error(transparent)]
    NoConfig(#[from] InferConfigError),
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    /// The text of a kubeconfig does not parse. The parser's message is dropped, since it could quote a credential.
    #[error("its kubeconfig cannot be read")]
    UnreadableText,
    #[error(transparent)]
    Client(#[from] kube::Error),
}

/// A client of the API server. Its clones share one limit on requests in flight.
#[derive(Clone)]
pub(crate) struct KubeClient {
    pub(super) kube: kube::Client,
    pub(super) transport: Transport,
}

impl KubeClient {
    /// Makes a client from the kubeconfig that the settings name, or else from the environment.
    pub async fn connect(settings: &DaemonSettings) -> Result<Self, ConnectError> {
        let config = if settings.kubeconfig.is_empty() {
            kube::Config::infer().await?
        } else {
            let file = Kubeconfig::read_from(&settings.kubeconfig)?;
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        };
        Self::from_config(config, settings)
    }

    /// Makes a client from the text of a kubeconfig.
    pub async fn connect_with_kubeconfig(kubeconfig: &str, settings: &DaemonSettings) -> Result<Self, ConnectError> {
        let file = Kubeconfig::from_yaml(kubeconfig).map_err(|_| ConnectError::UnreadableText)?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        Self::from_config(config, settings)
    }

    fn from_config(mut config: kube::Config, settings: &DaemonSettings) -> Result<Self, ConnectError> {
        // Its retries would hold a worker for minutes; ours go through the queue.
        config.default_retry = false;
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        config.connect_timeout = Some(CONNECT_DEADLINE);
        Ok(Self::new(kube::Client::try_from(config)?, settings))
    }

    pub(super) fn new(kube: kube::Client, settings: &DaemonSettings) -> Self {
        Self { transport: Transport::new(kube.clone(), settings.api_concurrency), kube }
    }

    /// The counts of the requests of this client, and of all that were made from it.
    pub fn request_counts(&self) -> RequestCounts {
        self.transport.counts.clone()
    }

    /// Makes a client whose requests do not wait behind this one's.
    pub fn with_own_slots(&self, slots: usize) -> Self {
        let mut client = self.clone();
        client.transport.slots = vec![Arc::new(Semaphore::new(slots))];
        client
    }

    /// Makes a client that may take only some of this one's slots, so that the rest stay free for others.
    pub fn with_share_of_slots(&self, slots: usize) -> Self {
        let mut client = self.clone();
        client.transport.slots.insert(0, Arc::new(Semaphore::new(slots)));
        client
    }

    /// Makes a client that starts a write only while `fence` is open.
    pub fn with_fence(&self, fence: WriteFence) -> Self {
        let mut client = self.clone();
        client.transport.fence = Some(fence);
        client
    }

    /// Sends a request that is answered with one object.
    async fn send(&self, request: ApiRequest<'_>) -> Result<Value, KubeError> {
        let Trimmed(object) = reply::parse(&self.transport.send(&request).await?)?;
        Ok(object)
    }

    async fn patch(&self, path: &ApiPath, content_type: &str, patch: &Value) -> Result<Value, KubeError> {
        let body = Some((content_type, patch));
        self.send(ApiRequest { method: Method::PATCH, path, query: FIELD_MANAGER, body }).await
    }

    /// Reads an object. Gives `None` if it does not exist.
    pub async fn get(&self, path: &ApiPath) -> Result<Option<Value>, KubeError> {
        match self.send(ApiRequest::get(path, "")).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Whether discovery lists `resource` under `api_version`. Any account may ask.
    pub(super) async fn serves(&self, api_version: &str, resource: &str) -> Result<bool, KubeError> {
        let reply = self.get(&ApiPath::discovery(api_version)).await?.unwrap_or_default();
        let served: APIResourceList = decode::whole(&reply).value;
        Ok(served.resources.iter().any(|served| served.name == resource))
    }

    /// Reads a collection in one request, which `query` may limit.
    pub async fn list(&self, collection: &ApiPath, query: &str) -> Result<Vec<Value>, KubeError> {
        let page: Page<Trimmed> = reply::parse(&self.transport.send(&ApiRequest::get(collection, query)).await?)?;
        Ok(page.items.into_iter().flatten().map(|Trimmed(object)| object).collect())
    }

    /// Gives each page of a list with these `selectors` to `read`, and then gives the list's resource version.
    pub(super) async fn each_page(
        &self,
        collection: &ApiPath,
        selectors: &[(&str, &str)],
        mut read: impl FnMut(&[u8]) -> Result<PageMetadata, KubeError>,
    ) -> Result<String, KubeError> {
        let limit = MAX_PAGE_OBJECTS.to_string();
        let mut token = String::new();
        loop {
            let query = encode_query(&[&[("limit", limit.as_str()), ("continue", &token)], selectors].concat());
            let page = read(&self.transport.send(&ApiRequest::get(collection, &query)).await?)?;
            if page.r#continue.is_empty() {
                return Ok(page.resource_version);
            }
            token = page.r#continue;
        }
    }

    /// Calls `visit` with each object of a collection that has these `labels`, holding one page at a time.
    pub async fn list_each(
        &self,
        collection: &ApiPath,
        labels: &str,
        mut visit: impl FnMut(Value),
    ) -> Result<(), KubeError> {
        let read = |body: &[u8]| {
            let page: Page<Trimmed> = reply::parse(body)?;
            for Trimmed(object) in page.items.into_iter().flatten() {
                visit(object);
            }
            Ok(page.metadata)
        };
        self.each_page(collection, &[("labelSelector", labels)], read).await.map(drop)
    }

    /// Reads every object of a collection that has these `labels`.
    pub async fn list_all(&self, collection: &ApiPath, labels: &str) -> Result<Vec<Value>, KubeError> {
        let mut all = Vec::new();
        self.list_each(collection, labels, |object| all.push(object)).await?;
        Ok(all)
    }

    /// Reads a collection as [`Self::list_all`] does, and takes it to be empty if its CRD is not installed.
    pub async fn list_if_served(&self, collection: &ApiPath, labels: &str) -> Result<Vec<Value>, KubeError> {
        match self.list_all(collection, labels).await {
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            reply => reply,
        }
    }

    /// Creates an object. Fails with 409 if the name is taken.
    pub async fn create(&self, collection: &ApiPath, object: &Value) -> Result<Value, KubeError> {
        let body = Some((JSON, object));
        self.send(ApiRequest { method: Method::POST, path: collection, query: FIELD_MANAGER, body }).await
    }

    /// Writes an object by server-side apply, with force.
    pub async fn apply(&self, path: &ApiPath, object: &Value) -> Result<Value, KubeError> {
        let body = Some(("application/apply-patch+yaml", object));
        self.send(ApiRequest { method: Method::PATCH, path, query: &format!("{FIELD_MANAGER}&force=true"), body }).await
    }

    /// Reads an object whole, with its managed fields. It sends an empty patch, since the daemon's role has `get` for
    /// only a few kinds. Gives `None` if the object does not exist.
    pub async fn read_by_patch(&self, path: &ApiPath) -> Result<Option<Value>, KubeError> {
        let request = ApiRequest { method: Method::PATCH, path, query: "", body: Some((MERGE_PATCH, &json!({}))) };
        match self.transport.send(&request).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply::parse(&reply?).map(Some),
        }
    }

    /// Sets the fields at these JSON pointers. Fails with 409 if the object is no longer at `resource_version`.
    pub async fn patch_if_version(
        &self,
        path: &ApiPath,
        resource_version: &str,
        fields: &[(&str, &Value)],
    ) -> Result<Value, KubeError> {
        let operations = [("/metadata/resourceVersion", &json!(resource_version))]
            .iter()
            .chain(fields)
            .map(|(pointer, value)| json!({"op": "add", "path": pointer, "value": value}))
            .collect();
        self.patch(path, "application/json-patch+json", &operations).await
    }

    /// Sends a JSON merge patch.
    pub async fn merge_patch(&self, path: &ApiPath, patch: &Value) -> Result<Value, KubeError> {
        self.patch(path, MERGE_PATCH, patch).await
    }

    /// Sends a strategic merge patch to the built-in object with this uid. Gives `None` if it is gone.
    pub async fn strategic_merge_patch(
        &self,
        path: &ApiPath,
        uid: &str,
        mut patch: Value,
    ) -> Result<Option<Value>, KubeError> {
        put(&mut patch, &["metadata", "uid"], uid);
        match self.patch(path, "application/strategic-merge-patch+json", &patch).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Deletes the object with this uid. What it owns goes in the background.
    pub async fn delete(&self, path: &ApiPath, uid: &str) -> Result<(), KubeError> {
        self.delete_with(path, &json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"})).await
    }

    /// Deletes an object with these `DeleteOptions`. Does nothing if their preconditions do not hold.
    pub async fn delete_with(&self, path: &ApiPath, options: &Value) -> Result<(), KubeError> {
        match self.try_delete(path, options).await {
            // It is gone already, or another object has its name.
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            reply => reply,
        }
    }

    /// Deletes an object with these `DeleteOptions`. Fails with 404 if it is gone, and with 409 if their preconditions do
    /// not hold.
    pub(super) async fn try_delete(&self, path: &ApiPath, options: &Value) -> Result<(), KubeError> {
        let request = ApiRequest { method: Method::DELETE, path, query: "", body: Some((JSON, options)) };
        self.transport.send(&request).await.map(drop)
    }
}
