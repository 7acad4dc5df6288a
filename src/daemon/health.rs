//! `/healthz`, `/readyz` and `/metrics`.

use std::{io, sync::Arc};

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::Daemon;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(daemon: Arc<Daemon>, listener: TcpListener) -> io::Result<()> {
    let ready = async |State(daemon): State<Arc<Daemon>>| {
        if daemon.is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let metrics = async |State(daemon): State<Arc<Daemon>>| ([(CONTENT_TYPE, OPEN_METRICS)], daemon.scrape().await);
    // An outage of the API server is no reason to restart the daemon, so /healthz only says that it runs.
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state(daemon)).await
}
