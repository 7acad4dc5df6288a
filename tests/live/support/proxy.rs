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

/// From a write's number and its body.
type Cue = Box<dyn Fn(usize, &[u8]) -> Option<Trap> + Send + Sync>;

struct Shared {
    upstream: kube::Client,
    writes: AtomicUsize,
    armed: OnceLock<(Cue, Arc<Mutex<Child>>)>,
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
        let cue: Cue = Box::new(move |number, _| trap.filter(|trap| trap.write == number));
        assert!(self.shared.armed.set((cue, daemon)).is_ok());
    }

    /// Kills the daemon after each write whose body `is_cue`.
    pub fn kill_after(&self, daemon: Arc<Mutex<Child>>, is_cue: impl Fn(&Value) -> bool + Send + Sync + 'static) {
        let cue: Cue = Box::new(move |write, body| {
            is_cue(&serde_json::from_slice(body).ok()?).then_some(Trap { write, takes_effect: true, kills: true })
        });
        assert!(self.shared.armed.set((cue, daemon)).is_ok());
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
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let sprung = shared
        .armed
        .get()
        .filter(|_| is_write)
        .and_then(|(cue, daemon)| Some((cue(shared.writes.fetch_add(1, Ordering::SeqCst) + 1, &body)?, daemon)));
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
