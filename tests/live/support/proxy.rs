//! Stands between a daemon and a real API server, and springs a trap on one of its writes.

use std::{
    process::Child,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::{Value, json};

use super::cluster::{Api, RUNTIME};

#[derive(Debug, Clone, Copy)]
pub struct Trap {
    /// Counted from 1, leaving out the election.
    pub write: usize,
    /// The write reaches the API server first, and only its answer is lost.
    pub takes_effect: bool,
    /// The daemon is killed there, instead of getting an error.
    pub kills: bool,
}

struct Shared {
    upstream: kube::Client,
    writes: AtomicUsize,
    armed: OnceLock<(Option<Trap>, Arc<Mutex<Child>>)>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    pub kubeconfig: Value,
    server: tokio::task::AbortHandle,
}

impl Proxy {
    pub fn start(api: &Api) -> Self {
        let shared = Arc::new(Shared { upstream: api.0.clone(), writes: AtomicUsize::new(0), armed: OnceLock::new() });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let kubeconfig = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        Self { shared, kubeconfig, server: RUNTIME.spawn(async { axum::serve(listener, routes).await }).abort_handle() }
    }

    /// Writes are counted from here on.
    pub fn arm(&self, trap: Option<Trap>, daemon: Arc<Mutex<Child>>) {
        self.shared.armed.set((trap, daemon)).unwrap();
    }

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
    let sprung = shared.armed.get().filter(|_| is_write).and_then(|(trap, daemon)| {
        let number = shared.writes.fetch_add(1, Ordering::SeqCst) + 1;
        Some((trap.filter(|trap| trap.write == number)?, daemon))
    });
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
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
