//! How a request reaches the API server: bounded in number and in time, counted, and never retried here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{Method, Request, Response, header};
use hyper::body::Bytes;
use kube::client::Body;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until, timeout},
};

use super::{error::KubeError, fence::WriteFence, resource_type::ApiPath};

/// How long a request may take, or a watch take to begin.
pub(super) const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is honoured, so that one odd reply cannot stop the daemon for good.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);
/// The longest that a request waits for a `Retry-After` to pass. With more to wait, it fails without being sent.
const MAX_THROTTLE_WAIT: Duration = Duration::from_secs(10);

/// The number of requests by method, resource and status code.
pub(crate) type RequestCounts = Family<[(&'static str, String); 3], Counter>;

/// One request to the API server.
pub(super) struct ApiRequest<'a> {
    pub method: Method,
    pub path: &'a ApiPath,
    pub query: &'a str,
    /// The body's content type, and the body.
    pub body: Option<(&'a str, &'a Value)>,
}

impl<'a> ApiRequest<'a> {
    pub fn get(path: &'a ApiPath, query: &'a str) -> Self {
        Self { method: Method::GET, path, query, body: None }
    }

    fn to_http(&self) -> Result<Request<Body>, KubeError> {
        let content_type = self.body.map_or("application/json", |(content_type, _)| content_type);
        let bytes = self.body.map(|(_, json)| json.to_string().into_bytes()).unwrap_or_default();
        Request::builder()
            .method(&self.method)
            .uri(format!("{}?{}", self.path.text, self.query))
            .header(header::CONTENT_TYPE, content_type)
            .body(bytes.into())
            .map_err(|error| KubeError::Refused { code: 400, message: error.to_string() })
    }

    /// What a `Retry-After` in its reply applies to. The API server throttles by verb and resource.
    fn throttle_key(&self) -> ThrottleKey {
        (self.method.clone(), self.path.plural)
    }
}

type ThrottleKey = (Method, &'static str);

/// The way to the API server. Its clones share their limits.
#[derive(Clone)]
pub(super) struct Transport {
    kube: kube::Client,
    /// A request holds a permit of each of these while it is in flight.
    pub slots: Vec<Arc<Semaphore>>,
    /// The fence that a write must pass, if this transport is a leader's.
    pub fence: Option<WriteFence>,
    /// The times before which the API server has asked not to be sent such requests.
    throttled_until: Arc<Mutex<HashMap<ThrottleKey, Instant>>>,
    pub counts: RequestCounts,
}

impl Transport {
    pub fn new(kube: kube::Client, max_in_flight: usize) -> Self {
        Self {
            kube,
            slots: vec![Arc::new(Semaphore::new(max_in_flight))],
            fence: None,
            throttled_until: Arc::default(),
            counts: RequestCounts::default(),
        }
    }

    /// Sends a request when its turn comes, and gives the body of the reply.
    pub async fn send(&self, request: &ApiRequest<'_>) -> Result<Bytes, KubeError> {
        let http = request.to_http()?;
        self.wait_out_throttle(request).await?;
        let mut permits = Vec::new();
        for slots in &self.slots {
            permits.push(slots.acquire().await);
        }
        // Last, as any wait above may have outlasted the term.
        if request.method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(KubeError::NotLeading);
        }
        // Boxed, or its size would be added to that of every future that sends a request.
        let exchange = Box::pin(async { Ok(self.exchange(request, http).await?.collect_bytes().await?) });
        let reply = within_deadline(exchange).await;
        self.count(request, &reply);
        reply
    }

    /// Sends a request whose reply is a stream. It takes no slot, since it lasts.
    pub async fn open_stream(&self, request: &ApiRequest<'_>) -> Result<Body, KubeError> {
        self.wait_out_throttle(request).await?;
        within_deadline(self.exchange(request, request.to_http()?)).await
    }

    /// Gives the body of a reply that is a success, and turns any other reply into its error.
    async fn exchange(&self, request: &ApiRequest<'_>, http: Request<Body>) -> Result<Body, KubeError> {
        let response = self.kube.send(http).await?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        if let Some(pause) = retry_after(&response) {
            self.throttled_until().insert(request.throttle_key(), Instant::now() + pause);
        }
        let code = response.status().as_u16();
        Err(KubeError::Refused { code, message: refusal_message(&response.into_body().collect_bytes().await?) })
    }

    fn throttled_until(&self) -> MutexGuard<'_, HashMap<ThrottleKey, Instant>> {
        self.throttled_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn wait_out_throttle(&self, request: &ApiRequest<'_>) -> Result<(), KubeError> {
        let Some(until) = self.throttled_until().get(&request.throttle_key()).copied() else { return Ok(()) };
        let wait = until.saturating_duration_since(Instant::now());
        if wait > MAX_THROTTLE_WAIT {
            return Err(KubeError::Refused { code: 429, message: "it has asked for a pause in such requests".into() });
        }
        if !wait.is_zero() {
            sleep_until(until).await;
        }
        Ok(())
    }

    fn count(&self, request: &ApiRequest<'_>, reply: &Result<Bytes, KubeError>) {
        let code = match reply.as_ref().map_err(KubeError::code) {
            Ok(_) => "2xx".into(),
            Err(Some(code)) => code.to_string(),
            Err(None) => "none".into(),
        };
        let labels = [("method", request.method.to_string()), ("resource", request.path.plural.into()), ("code", code)];
        self.counts.get_or_create(&labels).inc();
    }
}

async fn within_deadline<T>(exchange: impl Future<Output = Result<T, KubeError>>) -> Result<T, KubeError> {
    let late = || KubeError::Unreachable(format!("no answer within {REQUEST_DEADLINE:?}"));
    timeout(REQUEST_DEADLINE, exchange).await.map_err(|_| late())?
}

/// The query string with those of the `parameters` that have a value.
pub(super) fn encode_query(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

/// The pause that a reply asks for. The API server gives it in seconds.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// The message in the body of a refusal. That is a `Status`, or plain text from a proxy or from the throttling.
fn refusal_message(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Status {
        message: String,
    }
    let plain_text = |_| String::from_utf8_lossy(body).trim().to_owned();
    serde_json::from_slice(body).map_or_else(plain_text, |status: Status| status.message)
}
