//! One JSON request to one node.

use std::time::Duration;

use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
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
/// gRPC's code, which a node puts in its JSON errors.
const NOT_FOUND: u32 = 5;

#[derive(Clone)]
pub(super) struct Http(Client<HttpsConnector<HttpConnector>, Empty<Bytes>>);

impl Http {
    pub fn new() -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// `None` only if the node itself says that there is no such thing. A proxy's 404 is an error.
    pub async fn get(&self, url: &str) -> Result<Option<Value>, String> {
        let exchange = async {
            let request = Request::get(url)
                .header(header::ACCEPT, "application/json")
                .header(header::USER_AGENT, concat!("leasehold/", env!("CARGO_PKG_VERSION")));
            let request = request.body(Empty::new()).map_err(|error| error.to_string())?;
            let (head, body) = self.0.request(request).await.map_err(|error| root_cause(&error))?.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| root_cause(&*error))?;
            Ok::<_, String>((
                head.status,
                serde_json::from_slice::<Value>(&body.to_bytes()).ok().filter(Value::is_object),
            ))
        };
        match tokio::time::timeout(DEADLINE, exchange).await.map_err(|_| format!("no answer within {DEADLINE:?}"))?? {
            (StatusCode::OK, Some(reply)) => Ok(Some(reply)),
            (StatusCode::NOT_FOUND, Some(error)) if *at(&error, &["code"]) == NOT_FOUND => Ok(None),
            (StatusCode::NOT_IMPLEMENTED, _) => {
                Err("it does not serve this API; see chain-market-version and chain-deployment-version".into())
            }
            (StatusCode::OK, None) => {
                Err("its reply is not JSON; the address must be that of a node's REST API, not its RPC".into())
            }
            (status, error) => {
                let message = error.as_ref().and_then(|error| text_at(error, &["message"])).unwrap_or_default();
                Err(format!(
                    "it answered {status} {}",
                    message.chars().filter(|c| !c.is_control()).take(200).collect::<String>()
                )
                .trim_end()
                .into())
            }
        }
    }
}
