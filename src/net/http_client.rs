//! One JSON request to a server that the operator has named.

use std::{sync::LazyLock, time::Duration};

use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::codegen::Bytes;

use super::tls::crypto;
use crate::base::errors::root_cause;

const DEADLINE: Duration = Duration::from_secs(8);
const MAX_REPLY_BYTES: usize = 8 << 20;
pub(crate) const TOO_LARGE: &str = "its reply is larger than 8 MiB";

#[derive(Clone)]
pub(crate) struct HttpClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpClient {
    pub fn shared() -> Result<Self, String> {
        static SHARED: LazyLock<Result<HttpClient, String>> = LazyLock::new(HttpClient::new);
        SHARED.clone()
    }

    fn new() -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// The reply's body, if it is a JSON object.
    pub async fn exchange(
        &self,
        method: Method,
        url: &str,
        body: String,
    ) -> Result<(StatusCode, Option<Value>), String> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(url)
                .header(header::ACCEPT, "application/json")
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::USER_AGENT, concat!("leasehold/", env!("CARGO_PKG_VERSION")));
            let request = request.body(body.into()).map_err(|error| error.to_string())?;
            let (head, body) = self.0.request(request).await.map_err(|error| root_cause(&error))?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            let body = body
                .map_err(|error| if error.is::<LengthLimitError>() { TOO_LARGE.into() } else { root_cause(&*error) })?;
            Ok((head.status, serde_json::from_slice::<Value>(&body.to_bytes()).ok().filter(Value::is_object)))
        };
        tokio::time::timeout(DEADLINE, exchange).await.map_err(|_| format!("no answer within {DEADLINE:?}"))?
    }
}
