//! Answers an ACME authority's HTTP-01 challenges, in plain HTTP on a listener of its own.

use std::{convert::Infallible, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

use super::stored_certificates::StoredCertificates;

const PATH_PREFIX: &str = "/.well-known/acme-challenge/";
/// How long a connection may last. It carries one small request.
const DEADLINE: Duration = Duration::from_secs(5);
const MAX_HEADERS_BYTES: usize = 8 << 10;
/// How many connections may be open. Further ones are closed.
pub(super) const MAX_CONNECTIONS: usize = 1024;

/// Answers the one request of a connection.
pub(super) async fn serve(stream: TcpStream, stored: &StoredCertificates) {
    let handler = service_fn(|request| respond(request, stored));
    let serving = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEADERS_BYTES)
        .serve_connection(TokioIo::new(stream), handler);
    // Nothing is owed to a client that is slow or breaks off.
    let _ = timeout(DEADLINE, serving).await;
}

async fn respond(request: Request<Incoming>, stored: &StoredCertificates) -> Result<Response<String>, Infallible> {
    let answer = match request.uri().path().strip_prefix(PATH_PREFIX) {
        Some(token) => stored.challenge(token).await,
        None => None,
    };
    let status = if answer.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let mut response = Response::new(answer.unwrap_or_default());
    *response.status_mut() = status;
    Ok(response)
}
