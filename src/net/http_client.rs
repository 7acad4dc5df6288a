//! The client for servers that the operator has named: the chain's nodes, Prometheus and an ACME authority.
//!
//! It honours `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, and follows no redirect. A URL may hold a password or a key,
//! so no error quotes one.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{HeaderMap, Method, StatusCode, header};
use reqwest::{Client, ClientBuilder, Request, Response, Upgraded, redirect};
use serde_json::Value;
use tokio::time::timeout;
use tokio_rustls::rustls::{self, ClientConfig};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::client::generate_key,
        protocol::{Role, WebSocketConfig},
    },
};

use super::tls::{crypto, system_roots};
use crate::base::errors::root_cause;

/// How long an exchange may take, from connecting to the last byte of the reply.
const DEADLINE: Duration = Duration::from_secs(8);
const MAX_REPLY_BYTES: usize = 8 << 20;
const USER_AGENT: &str = concat!("leasehold/", env!("CARGO_PKG_VERSION"));

/// Why a request got no reply.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum HttpError {
    /// TLS cannot be set up.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    /// The request could not be sent, or the reply broke off.
    #[error("{}", root_cause(.0.as_ref()))]
    Transport(#[source] Arc<reqwest::Error>),
    #[error("no answer within {DEADLINE:?}")]
    TimedOut,
    #[error("its reply is larger than {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error("it answered {0}, and did not open a websocket")]
    NoWebsocket(StatusCode),
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(Arc::new(error.without_url()))
    }
}

/// A reply to a JSON request.
#[derive(Debug)]
pub(crate) struct JsonReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body, if it is a JSON object.
    pub body: Option<Value>,
}

/// A pool of HTTP connections, which its clones share.
#[derive(Clone)]
pub(crate) struct HttpClient(Client);

impl HttpClient {
    /// The process's one client. The system's root certificates and the proxy variables are read on first use.
    pub fn shared() -> Result<Self, HttpError> {
        static SHARED: LazyLock<Result<HttpClient, HttpError>> =
            LazyLock::new(|| Ok(HttpClient(client_builder()?.build()?)));
        SHARED.clone()
    }

    /// A client that uses no proxy, whatever the environment names.
    #[cfg(test)]
    pub fn direct() -> Self {
        Self(client_builder().unwrap().no_proxy().build().unwrap())
    }

    /// Sends one request whose body, if it has one, is JSON.
    pub async fn exchange(&self, method: Method, url: &str, body: String) -> Result<JsonReply, HttpError> {
        let (head, body) = self.execute(self.request(method, url, body)?).await?.into_parts();
        let body = serde_json::from_slice(&body).ok().filter(Value::is_object);
        Ok(JsonReply { status: head.status, headers: head.headers, body })
    }

    /// Asks for JSON, and leaves it to the caller to parse the reply.
    pub async fn get(&self, url: &str) -> Result<http::Response<Vec<u8>>, HttpError> {
        self.execute(self.request(Method::GET, url, String::new())?).await
    }

    /// Sends a request that a library has made.
    pub async fn send(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>, HttpError> {
        self.execute(request.try_into()?).await
    }

    /// Opens a websocket at an `http` or `https` URL.
    pub async fn websocket(&self, url: &str) -> Result<WebSocketStream<Upgraded>, HttpError> {
        let request = self
            .0
            .get(url)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = timeout(DEADLINE, request.send()).await.map_err(|_| HttpError::TimedOut)??;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(HttpError::NoWebsocket(response.status()));
        }
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_REPLY_BYTES));
        Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, Some(limits)).await)
    }

    async fn execute(&self, request: Request) -> Result<http::Response<Vec<u8>>, HttpError> {
        let exchange = async {
            let response = self.0.execute(request).await?;
            let mut reply = http::Response::new(Vec::new());
            *reply.status_mut() = response.status();
            *reply.headers_mut() = response.headers().clone();
            *reply.body_mut() = read_body(response).await?;
            Ok(reply)
        };
        timeout(DEADLINE, exchange).await.map_err(|_| HttpError::TimedOut)?
    }

    fn request(&self, method: Method, url: &str, body: String) -> Result<Request, HttpError> {
        let mut request = self
            .0
            .request(method, url)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .build()?;
        // A login in the URL is not sent. reqwest has moved it into this header.
        request.headers_mut().remove(header::AUTHORIZATION);
        Ok(request)
    }
}

/// The client's settings. reqwest reads the proxy variables by itself.
pub(crate) fn client_builder() -> Result<ClientBuilder, HttpError> {
    let tls = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(system_roots())
        .with_no_client_auth();
    Ok(Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()).user_agent(USER_AGENT))
}

/// Reads a reply's body, and stops as soon as it is over the limit.
async fn read_body(mut response: Response) -> Result<Vec<u8>, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(HttpError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, env, net::SocketAddr};

    use axum::{Router, body::Body, response::Redirect, routing::get};
    use futures::stream;
    use serde_json::json;
    use tokio::{io::AsyncWriteExt, net::TcpListener, process::Command};

    use super::*;

    /// Serves `routes` on loopback until the test ends.
    async fn serve(routes: Router) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async { axum::serve(listener, routes).await });
        address
    }

    /// Sends a GET directly, whatever proxy the environment names.
    async fn fetch(url: String) -> Result<(StatusCode, Option<Value>), HttpError> {
        HttpClient::direct().exchange(Method::GET, &url, String::new()).await.map(|reply| (reply.status, reply.body))
    }

    /// An empty JSON object, padded to `length` bytes.
    fn padded_object(length: usize) -> String {
        format!("{{}}{}", " ".repeat(length - 2))
    }

    #[tokio::test]
    async fn a_reply_past_the_limit_is_refused_while_it_is_read() {
        let endless = async || Body::from_stream(stream::repeat(Ok::<_, Infallible>(vec![b' '; 1 << 16])));
        let routes = Router::new()
            .route("/full", get(async || padded_object(MAX_REPLY_BYTES)))
            .route("/over", get(async || padded_object(MAX_REPLY_BYTES + 1)))
            .route("/endless", get(endless));
        let address = serve(routes).await;

        assert_eq!(fetch(format!("http://{address}/full")).await.unwrap(), (StatusCode::OK, Some(json!({}))));
        for path in ["over", "endless"] {
            let error = fetch(format!("http://{address}/{path}")).await.unwrap_err();
            assert!(matches!(error, HttpError::TooLarge), "{path}: {error}");
            assert_eq!(error.to_string(), "its reply is larger than 8 MiB");
        }
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        let routes =
            Router::new().route("/old", get(async || Redirect::temporary("/new"))).route("/new", get(async || "{}"));
        let address = serve(routes).await;
        assert_eq!(fetch(format!("http://{address}/old")).await.unwrap(), (StatusCode::TEMPORARY_REDIRECT, None));
    }

    #[tokio::test]
    async fn a_login_in_the_url_is_not_sent() {
        let echo =
            async |headers: HeaderMap| json!({"has_login": headers.contains_key(header::AUTHORIZATION)}).to_string();
        let address = serve(Router::new().route("/", get(echo))).await;
        let (_, reply) = fetch(format!("http://user:secret@{address}/")).await.unwrap();
        assert_eq!(reply, Some(json!({"has_login": false})));
    }

    #[tokio::test]
    async fn no_error_quotes_the_url() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(b"this is not HTTP\r\n\r\n").await.unwrap();
        });
        for scheme in ["http", "unknown", ""] {
            let error = fetch(format!("{scheme}://user:secret@{address}/secret?key=secret")).await.unwrap_err();
            assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
        }
    }

    /// The variables belong to the whole process, so this test runs itself again in one that has them.
    #[tokio::test]
    async fn proxy_variables_are_honoured() {
        const URL_VARIABLE: &str = "LEASEHOLD_TEST_URL";
        if let Ok(url) = env::var(URL_VARIABLE) {
            let reply = HttpClient::shared().unwrap().exchange(Method::GET, &url, String::new()).await.unwrap();
            println!("answered by {}", reply.body.unwrap()["by"]);
            return;
        }
        let server = serve(Router::new().fallback(async || r#"{"by": "the server"}"#)).await;
        let proxy = serve(Router::new().fallback(async || r#"{"by": "the proxy"}"#)).await;
        for (no_proxy, expected) in [("", "the proxy"), ("127.0.0.1", "the server")] {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args(["--exact", "--nocapture", "net::http_client::tests::proxy_variables_are_honoured"]);
            child.env(URL_VARIABLE, format!("http://{server}/")).env("HTTP_PROXY", format!("http://{proxy}"));
            let printed = child.env("NO_PROXY", no_proxy).env_remove("no_proxy").output().await.unwrap().stdout;
            let printed = String::from_utf8(printed).unwrap();
            assert!(printed.contains(&format!("answered by \"{expected}\"")), "{printed}");
        }
    }
}
