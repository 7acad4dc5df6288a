//! An HTTP proxy between a daemon and a real API server, which makes chosen requests fail.

use std::{
    io,
    process::Child,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use futures::stream;
use http::{StatusCode, header::RETRY_AFTER, request::Parts};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::cluster::{Api, RUNTIME};

/// What goes wrong with a write.
#[derive(Debug, Clone, Copy)]
pub struct Trap {
    /// Whether the write reaches the API server first, so that only its answer is lost.
    pub takes_effect: bool,
    /// Whether the process is killed there, instead of getting an error.
    pub kills: bool,
}

impl Trap {
    pub const REFUSED: Self = Self { takes_effect: false, kills: false };
    pub const REPLY_LOST: Self = Self { takes_effect: true, kills: false };
    pub const KILLED_BEFORE: Self = Self { takes_effect: false, kills: true };
    pub const KILLED_AFTER: Self = Self { takes_effect: true, kills: true };
}

/// A request that changes something. The leader election's requests do not count.
pub struct Write<'a> {
    /// The write's place among those since the proxy was armed, counted from 1.
    pub number: usize,
    pub method: &'a str,
    pub path: &'a str,
    pub body: Value,
}

impl Write<'_> {
    /// The status that this write stores in a record, if it stores one.
    pub fn record_status(&self) -> Option<&Value> {
        let change = self.body.as_array()?.iter().find(|change| change["path"] == "/status")?;
        Some(&change["value"])
    }
}

/// What the proxy does to a request of any kind, in place of passing it on.
pub enum Interference {
    /// It answers 429, and asks for a pause of this many seconds.
    Throttle(u64),
    /// It begins a reply, and never goes on.
    Silence,
    /// It passes the request on once the sender is dropped, even if the daemon has given up. Then it sends the status.
    Hold(oneshot::Receiver<()>, mpsc::Sender<StatusCode>),
}

/// Chooses the interference with a request, if any.
type ChooseInterference = Box<dyn FnMut(&Parts) -> Option<Interference> + Send>;

/// Chooses the trap for a write, if any.
type ChooseTrap = Box<dyn Fn(&Write<'_>) -> Option<Trap> + Send + Sync>;

/// What the proxy's server shares with the test.
struct Shared {
    upstream: kube::Client,
    writes: AtomicUsize,
    armed: OnceLock<(ChooseTrap, Arc<Mutex<Child>>)>,
    interfere: Mutex<ChooseInterference>,
}

/// A proxy on loopback. It passes everything on until it is armed, and stops when dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    /// A kubeconfig that leads through the proxy.
    pub kubeconfig: Value,
    server: tokio::task::AbortHandle,
}

impl Proxy {
    pub fn start(api: &Api) -> Self {
        let shared = Arc::new(Shared {
            upstream: api.0.clone(),
            writes: AtomicUsize::new(0),
            armed: OnceLock::new(),
            interfere: Mutex::new(Box::new(|_| None)),
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let kubeconfig = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        Self { shared, kubeconfig, server: RUNTIME.spawn(async { axum::serve(listener, routes).await }).abort_handle() }
    }

    /// From here on, shows each write of `process` to `choose_trap`, and springs the trap that it gives.
    pub fn arm(
        &self,
        process: Arc<Mutex<Child>>,
        choose_trap: impl Fn(&Write<'_>) -> Option<Trap> + Send + Sync + 'static,
    ) {
        assert!(self.shared.armed.set((Box::new(choose_trap), process)).is_ok());
    }

    /// From here on, shows each request to `choose`, and interferes as that says.
    pub fn interfere(&self, choose: impl FnMut(&Parts) -> Option<Interference> + Send + 'static) {
        *self.shared.interfere.lock().unwrap() = Box::new(choose);
    }

    /// How many writes have come since the proxy was armed.
    pub fn writes(&self) -> usize {
        self.shared.writes.load(Ordering::SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let is_write = request.method() != "GET" && !request.uri().path().contains("/leases");
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let interference = shared.interfere.lock().unwrap()(&parts);
    match interference {
        None => {}
        Some(Interference::Throttle(seconds)) => {
            return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds)], "Too many requests").into_response();
        }
        Some(Interference::Silence) => {
            return Body::from_stream(stream::pending::<io::Result<String>>()).into_response();
        }
        Some(Interference::Hold(released, answered)) => {
            let held = tokio::spawn(async move {
                let _ = released.await;
                let reply = shared.upstream.send(http::Request::from_parts(parts, body.into())).await.unwrap();
                answered.send(reply.status()).unwrap();
                reply.map(Body::new)
            });
            return held.await.unwrap();
        }
    }
    let mut sprung = None;
    if is_write && let Some((choose_trap, daemon)) = shared.armed.get() {
        let write = Write {
            number: shared.writes.fetch_add(1, Ordering::SeqCst) + 1,
            method: parts.method.as_str(),
            path: parts.uri.path(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        };
        sprung = choose_trap(&write).map(|trap| (trap, daemon));
    }
    let forward = shared.upstream.send(http::Request::from_parts(parts, body.into()));
    let Some((trap, daemon)) = sprung else {
        return forward.await.map_or_else(|_| StatusCode::BAD_GATEWAY.into_response(), |reply| reply.map(Body::new));
    };
    if trap.takes_effect {
        let _ = forward.await;
    }
    if trap.kills {
        daemon.lock().unwrap().kill().unwrap();
    }
    StatusCode::INTERNAL_SERVER_ERROR.into_response()
}
