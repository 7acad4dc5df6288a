//! Asks a pod's attestation sidecar for a quote, through the API server's proxy.

use std::time::Duration;

use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use kube::client::Body;
use tokio::time::timeout;

use crate::{builder::pod::attestation::PORT, cluster::client::KubeClient, lease::LeaseNamespace};

/// How long a quote may take. Each of a pod's GPUs signs a report of its own.
const QUOTE_DEADLINE: Duration = Duration::from_secs(30);
/// The largest reply. That of a pod with eight GPUs has about 100 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// How much of a sidecar's complaint is passed on.
const MAX_COMPLAINT_CHARS: usize = 300;

/// Why a sidecar gave no quote.
#[derive(Debug, thiserror::Error)]
pub(crate) enum QuoteError {
    /// The sidecar found fault with the request, in these words.
    #[error("{0}")]
    BadRequest(String),
    /// The sidecar could not make a quote, and said why in these words.
    #[error("{0}")]
    Failed(String),
    /// No whole answer came from the sidecar. The cause may name addresses in the cluster.
    #[error("{0}")]
    Unreachable(String),
}

impl KubeClient {
    /// Posts `request` to the sidecar of `pod`, and gives its reply. Neither is looked into.
    pub async fn quote(&self, namespace: &LeaseNamespace, pod: &str, request: Bytes) -> Result<Bytes, QuoteError> {
        let unreachable = |cause: &dyn std::fmt::Display| QuoteError::Unreachable(cause.to_string());
        let request = Request::post(format!("/api/v1/namespaces/{namespace}/pods/https:{pod}:{PORT}/proxy/quote"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Body::from(request))
            .map_err(|error| unreachable(&error))?;
        // A slow pod must not hold one of the slots that all leases' writes share.
        let exchange = async {
            let (head, body) = self.kube.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| unreachable(&error))?;
            Ok((head, body.to_bytes()))
        };
        let (head, body) = timeout(QUOTE_DEADLINE, exchange).await.map_err(|error| unreachable(&error))??;
        if head.status == StatusCode::OK {
            return Ok(body);
        }
        let text: String = String::from_utf8_lossy(&body).trim().chars().take(MAX_COMPLAINT_CHARS).collect();
        // The sidecar complains in plain text, and the API server with a `Status` object.
        let is_sidecars =
            head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        Err(match head.status {
            StatusCode::BAD_REQUEST if is_sidecars => QuoteError::BadRequest(text),
            _ if is_sidecars => QuoteError::Failed(text),
            status => QuoteError::Unreachable(format!("{status}: {text}")),
        })
    }
}
