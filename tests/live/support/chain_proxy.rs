//! A proxy before a node's REST API, which can refuse requests or lose their replies, and keeps what is broadcast.

use std::{
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
};
use data_encoding::BASE64;
use http::{Method, StatusCode, Uri};
use prost::Message;
use prost_types::Any;
use serde_json::{Value, json};

use super::{cluster::RUNTIME, http, process::run};

/// The part of a signed transaction that has its messages.
#[derive(Message)]
struct Transaction {
    #[prost(message, required, tag = "1")]
    body: Body,
}

#[derive(Message)]
struct Body {
    #[prost(message, repeated, tag = "1")]
    messages: Vec<Any>,
}

/// What the proxy does, and what it has seen.
#[derive(Default)]
pub struct ProxyState {
    /// Requests whose path and query contain this get a 504, as when the node takes too long.
    pub times_out: Option<&'static str>,
    /// If it is set, every request gets a 429 that asks for a pause of so many seconds.
    pub retry_after: Option<u64>,
    /// When each request came that got a 429.
    pub refused_at: Vec<Instant>,
    /// How many of the next broadcasts reach the node and get no answer.
    pub lost_replies: usize,
    broadcast: Vec<Any>,
}

/// A proxy that serves until it is dropped.
pub struct ChainProxy {
    pub url: String,
    state: Arc<Mutex<ProxyState>>,
    server: tokio::task::AbortHandle,
}

impl ChainProxy {
    pub fn before(node: &str) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<ProxyState>>::default();
        let routes = Router::new().fallback(forward).with_state((node.to_owned(), state.clone()));
        Self { url, state, server: RUNTIME.spawn(async { axum::serve(listener, routes).await }).abort_handle() }
    }

    pub fn state(&self) -> MutexGuard<'_, ProxyState> {
        self.state.lock().unwrap()
    }

    /// Every message that was broadcast, as Akash's TypeScript SDK decodes it: each has its `kind` and its `message`.
    pub fn messages_as_the_sdk_reads_them(&self) -> Vec<Value> {
        let sent: Value =
            self.state().broadcast.iter().map(|any| json!([any.type_url, BASE64.encode(&any.value)])).collect();
        serde_json::from_str(&run(Command::new("node").arg("tests/sdk/dist/decode.js"), &sent.to_string()).ok())
            .unwrap()
    }
}

impl Drop for ChainProxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn forward(
    State((node, state)): State<(String, Arc<Mutex<ProxyState>>)>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let mut loses_reply = false;
    {
        let mut state = state.lock().unwrap();
        if let Some(seconds) = state.retry_after {
            state.refused_at.push(Instant::now());
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response();
        }
        if state.times_out.is_some_and(|part| uri.to_string().contains(part)) {
            return StatusCode::GATEWAY_TIMEOUT.into_response();
        }
        if uri.path().ends_with("/txs") {
            let request: Value = serde_json::from_str(&body).unwrap();
            let bytes = BASE64.decode(request["tx_bytes"].as_str().unwrap().as_bytes()).unwrap();
            state.broadcast.extend(Transaction::decode(&*bytes).unwrap().body.messages);
            loses_reply = state.lost_replies > 0;
            state.lost_replies = state.lost_replies.saturating_sub(1);
        }
    }
    match tokio::task::spawn_blocking(move || http(&node, &format!("{method} {uri}"), "", &body)).await.unwrap() {
        Ok((status, body)) if !loses_reply => (StatusCode::from_u16(status).unwrap(), body).into_response(),
        _ => StatusCode::BAD_GATEWAY.into_response(),
    }
}
