//! One JSON request to one node.

use std::time::Duration;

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

use crate::{
    builder::object::{at, text_at},
    cluster::client::{crypto, root_cause},
};

const DEADLINE: Duration = Duration::from_secs(8);
const LARGEST_REPLY: usize = 8 << 20;
pub(super) const TOO_LARGE: &str = "its reply is larger than 8 MiB";
const LONGEST_MESSAGE: usize = 400;
/// gRPC's code, which a node puts in its JSON errors.
const NOT_FOUND: u32 = 5;

#[derive(Clone)]
pub(super) struct Http(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

pub(super) fn one_line(words: &str) -> String {
    words.chars().filter(|c| !c.is_control()).take(LONGEST_MESSAGE).collect()
}

fn message(error: Option<&Value>) -> String {
    one_line(error.and_then(|error| text_at(error, &["message"])).unwrap_or_default())
}

fn fault(status: StatusCode, error: Option<&Value>) -> String {
    match status {
        StatusCode::NOT_IMPLEMENTED => {
            "it does not serve this API; see chain-market-version and chain-deployment-version".into()
        }
        StatusCode::OK => "its reply is not JSON; the address must be that of a node's REST API, not its RPC".into(),
        _ => format!("it answered {status} {}", message(error)).trim_end().into(),
    }
}

impl Http {
    pub fn new() -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    async fn exchange(&self, method: Method, url: &str, body: String) -> Result<(StatusCode, Option<Value>), String> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(url)
                .header(header::ACCEPT, "application/json")
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::USER_AGENT, concat!("leasehold/", env!("CARGO_PKG_VERSION")));
            let request = request.body(body.into()).map_err(|error| error.to_string())?;
            let (head, body) = self.0.request(request).await.map_err(|error| root_cause(&error))?.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await;
            let body = body
                .map_err(|error| if error.is::<LengthLimitError>() { TOO_LARGE.into() } else { root_cause(&*error) })?;
            Ok((head.status, serde_json::from_slice::<Value>(&body.to_bytes()).ok().filter(Value::is_object)))
        };
        tokio::time::timeout(DEADLINE, exchange).await.map_err(|_| format!("no answer within {DEADLINE:?}"))?
    }

    /// `None` only if the node itself says that there is no such thing. A proxy's 404 is an error.
    pub async fn get(&self, url: &str) -> Result<Option<Value>, String> {
        match self.exchange(Method::GET, url, String::new()).await? {
            (StatusCode::OK, Some(reply)) => Ok(Some(reply)),
            (StatusCode::NOT_FOUND, Some(error)) if *at(&error, &["code"]) == NOT_FOUND => Ok(None),
            (status, error) => Err(fault(status, error.as_ref())),
        }
    }

    /// The inner error is the node's own refusal of what was sent.
    pub async fn post(&self, url: &str, body: &Value) -> Result<Result<Value, String>, String> {
        let (status, reply) = self.exchange(Method::POST, url, body.to_string()).await?;
        match (status.as_u16(), reply) {
            (200, Some(reply)) => Ok(Ok(reply)),
            (400 | 404 | 500, Some(error)) if at(&error, &["code"]).is_u64() => Ok(Err(message(Some(&error)))),
            (_, error) => Err(fault(status, error.as_ref())),
        }
    }
}
