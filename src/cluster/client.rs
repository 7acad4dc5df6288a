//! Requests to the API server, in JSON: bounded in number and in time, counted, and never retried here.

use std::{mem::take, sync::Arc, time::Duration};

use http::{HeaderValue, Request, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResourceList, ListMeta};
use kube::config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    base::{decode, json::put},
    settings::DaemonSettings,
};

pub(crate) use crate::cluster::{
    error::KubeError,
    resource_type::{ApiPath, ResourceType},
};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const FIELD_MANAGER: &str = "fieldManager=leasehold";
const USER_AGENT: &str = concat!("leasehold/", env!("CARGO_PKG_VERSION"));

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

/// The number of requests by method, resource and status code.
pub(crate) type RequestCounts = Family<[(&'static str, String); 3], Counter>;

/// The body of a request.
struct RequestBody<'a> {
    content_type: &'a str,
    json: &'a Value,
}

impl<'a> RequestBody<'a> {
    fn plain(json: &'a Value) -> Self {
        Self { content_type: "application/json", json }
    }
}

/// A client of the API server. Its clones share one limit on requests in flight.
#[derive(Clone)]
pub(crate) struct KubeClient {
    pub(super) kube: kube::Client,
    /// One permit for each request that may be in flight.
    slots: Arc<Semaphore>,
    pub requests: RequestCounts,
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
        Self { kube, slots: Arc::new(Semaphore::new(settings.api_concurrency)), requests: RequestCounts::default() }
    }

    /// Makes a client whose requests do not wait behind this one's.
    pub fn with_own_slots(&self, slots: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(slots)), ..self.clone() }
    }

    async fn send(
        &self,
        method: &'static str,
        path: &ApiPath,
        query: &str,
        body: Option<RequestBody<'_>>,
    ) -> Result<Value, KubeError> {
        let content_type = body.as_ref().map_or("application/json", |body| body.content_type);
        let bytes = body.map(|body| body.json.to_string().into_bytes()).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(format!("{}?{query}", path.text))
            .header(header::CONTENT_TYPE, content_type)
            .body(bytes)
            .map_err(|error| KubeError::Refused { code: 400, message: error.to_string() })?;

        let _slot = self.slots.acquire().await;
        let reply = match timeout(REQUEST_DEADLINE, self.kube.request(request)).await {
            Ok(reply) => reply.map_err(KubeError::from),
            Err(_) => Err(KubeError::Unreachable(format!("no answer within {REQUEST_DEADLINE:?}"))),
        };
        self.count_request(method, path, &reply);
        reply
    }

    fn count_request(&self, method: &str, path: &ApiPath, reply: &Result<Value, KubeError>) {
        let code = match reply.as_ref().map_err(KubeError::code) {
            Ok(_) => "2xx".into(),
            Err(Some(code)) => code.to_string(),
            Err(None) => "none".into(),
        };
        let labels = [("method", method.into()), ("resource", path.plural.into()), ("code", code)];
        self.requests.get_or_create(&labels).inc();
    }

    /// Reads an object. Gives `None` if it does not exist.
    pub async fn get(&self, path: &ApiPath) -> Result<Option<Value>, KubeError> {
        match self.send("GET", path, "", None).await {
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

    /// Reads one page of a collection, and gives the token of the next page with it.
    pub async fn list(&self, collection: &ApiPath, query: &str) -> Result<(Vec<Value>, Option<String>), KubeError> {
        let mut list = self.send("GET", collection, query, None).await?;
        let metadata: ListMeta = decode::field(&list, "metadata").value;
        let items = list.get_mut("items").and_then(Value::as_array_mut).map(take).unwrap_or_default();
        Ok((items, metadata.continue_.filter(|token| !token.is_empty())))
    }

    /// Calls `visit` with each object of a collection that has these `labels`, holding one page at a time.
    pub async fn list_each(
        &self,
        collection: &ApiPath,
        labels: &str,
        mut visit: impl FnMut(Value),
    ) -> Result<(), KubeError> {
        let mut next = Some(String::new());
        while let Some(token) = next {
            let pairs = [("limit", "200"), ("labelSelector", labels), ("continue", &token)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let (page, token) = self.list(collection, &query).await?;
            for object in page {
                visit(object);
            }
            next = token;
        }
        Ok(())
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
        self.send("POST", collection, FIELD_MANAGER, Some(RequestBody::plain(object))).await
    }

    /// Writes an object by server-side apply, with force.
    pub async fn apply(&self, path: &ApiPath, object: &Value) -> Result<Value, KubeError> {
        let body = RequestBody { content_type: "application/apply-patch+yaml", json: object };
        self.send("PATCH", path, &format!("{FIELD_MANAGER}&force=true"), Some(body)).await
    }

    /// Sets the fields at these JSON pointers. Fails with 409 if the object is no longer at `resource_version`.
    pub async fn patch_if_version(
        &self,
        path: &ApiPath,
        resource_version: &str,
        fields: &[(&str, &Value)],
    ) -> Result<Value, KubeError> {
        let guard = json!({"op": "add", "path": "/metadata/resourceVersion", "value": resource_version});
        self.json_patch(path, guard, fields).await
    }

    /// Sets the fields at these JSON pointers in the object with this uid, at any version.
    pub async fn patch_if_uid(&self, path: &ApiPath, uid: &str, fields: &[(&str, &Value)]) -> Result<Value, KubeError> {
        let guard = json!({"op": "test", "path": "/metadata/uid", "value": uid});
        self.json_patch(path, guard, fields).await
    }

    /// Sends a JSON patch that sets `fields`, after a `guard` operation that makes it fail on the wrong object.
    async fn json_patch(&self, path: &ApiPath, guard: Value, fields: &[(&str, &Value)]) -> Result<Value, KubeError> {
        let mut operations = vec![guard];
        operations.extend(fields.iter().map(|(pointer, value)| json!({"op": "add", "path": pointer, "value": value})));
        let patch = Value::Array(operations);
        let body = RequestBody { content_type: "application/json-patch+json", json: &patch };
        self.send("PATCH", path, FIELD_MANAGER, Some(body)).await
    }

    /// Sends a JSON merge patch.
    pub async fn merge_patch(&self, path: &ApiPath, patch: &Value) -> Result<Value, KubeError> {
        let body = RequestBody { content_type: "application/merge-patch+json", json: patch };
        self.send("PATCH", path, FIELD_MANAGER, Some(body)).await
    }

    /// Sends a strategic merge patch to the built-in object with this uid. Gives `None` if it is gone.
    pub async fn strategic_merge_patch(
        &self,
        path: &ApiPath,
        uid: &str,
        mut patch: Value,
    ) -> Result<Option<Value>, KubeError> {
        put(&mut patch, &["metadata", "uid"], uid);
        let body = RequestBody { content_type: "application/strategic-merge-patch+json", json: &patch };
        match self.send("PATCH", path, FIELD_MANAGER, Some(body)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Deletes the object with this uid. In the `foreground`, it stays until its pods are gone.
    pub async fn delete(&self, path: &ApiPath, uid: &str, foreground: bool) -> Result<(), KubeError> {
        let policy = if foreground { "Foreground" } else { "Background" };
        self.delete_with(path, &json!({"preconditions": {"uid": uid}, "propagationPolicy": policy})).await
    }

    /// Deletes an object with these `DeleteOptions`. Does nothing if their preconditions do not hold.
    pub async fn delete_with(&self, path: &ApiPath, options: &Value) -> Result<(), KubeError> {
        match self.send("DELETE", path, "", Some(RequestBody::plain(options))).await {
            // It is gone already, or another object has its name.
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            reply => reply.map(drop),
        }
    }
}
