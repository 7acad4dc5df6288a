//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::io;

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::{Daemon, scrape::scrape};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers probes and scrapes on `listener` until the future is dropped.
pub(crate) async fn serve(daemon: Daemon, listener: TcpListener) -> io::Result<()> {
    let ready = async |State(daemon): State<Daemon>| {
        if daemon.reader.is_ready() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    let metrics = async |State(daemon): State<Daemon>| ([(CONTENT_TYPE, OPEN_METRICS)], scrape(&daemon).await);
    // An outage of the API server is no reason to restart the daemon, so /healthz only says that it runs.
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state(daemon)).await
}
