//! The HTTP routes.

use std::sync::Arc;

use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER, WWW_AUTHENTICATE},
    request::Parts,
};
use tokio::time::Instant;
use tonic::codegen::Bytes;

use super::{
    Refusal, Service,
    connection::Connection,
    query::{self, Content},
};

const OPENAPI: &str = include_str!("../../proto/leasehold/metadata/v1/openapi.json");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

pub(super) async fn respond(service: &Arc<Service>, request: &Parts, connection: &Connection) -> Response<Bytes> {
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        service.pace_stranger(connection.source).await;
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "the metadata service is read-only\n".into());
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    if request.uri.path() == "/openapi.json" {
        service.pace_stranger(connection.source).await;
        return reply(StatusCode::OK, JSON, OPENAPI.into());
    }
    answer(service, request, connection).await.unwrap_or_else(|refusal| refuse(&refusal))
}

async fn answer(service: &Arc<Service>, request: &Parts, connection: &Connection) -> Result<Response<Bytes>, Refusal> {
    let mut call = service.admit(&request.headers, connection).await?;
    let (question, wait) = query::parse(&request.uri, call.pod_name())?;
    let deadline = Instant::now() + wait;
    loop {
        let answer = call.look().and_then(|(snapshot, pod)| snapshot.answer(&question, &pod));
        let is_known = answer.as_ref().is_ok_and(|content| has_etag(&request.headers, &content.etag));
        if (is_known || matches!(answer, Err(Refusal::PeersMissing))) && call.changed(deadline).await? {
            continue;
        }
        let Content { body, is_json, etag } = answer?;
        let kind = if is_json { JSON } else { TEXT };
        let mut response = if is_known {
            reply(StatusCode::NOT_MODIFIED, kind, Bytes::new())
        } else {
            reply(StatusCode::OK, kind, body)
        };
        response.headers_mut().insert(ETAG, etag);
        return Ok(response);
    }
}

/// Shell scripts lose the quotes easily, so they are optional.
fn has_etag(headers: &HeaderMap, etag: &HeaderValue) -> bool {
    fn bare(tag: &str) -> &str {
        tag.trim().trim_start_matches("W/").trim_matches('"')
    }
    let mut given = headers
        .get_all(IF_NONE_MATCH)
        .into_iter()
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','));
    given.any(|tag| bare(tag) == "*" || Ok(bare(tag)) == etag.to_str().map(bare).map_err(drop))
}

fn reply(status: StatusCode, kind: HeaderValue, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, kind);
    // The same URL answers each pod differently.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    response
}

fn refuse(refusal: &Refusal) -> Response<Bytes> {
    let (status, header) = match refusal {
        Refusal::BadRequest(_) => (StatusCode::BAD_REQUEST, None),
        Refusal::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
        Refusal::NotFound(_) => (StatusCode::NOT_FOUND, None),
        Refusal::OverLimit(_) => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
        Refusal::NotYet(_) => (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "1"))),
        Refusal::PeersMissing => (StatusCode::GATEWAY_TIMEOUT, None),
    };
    let mut response = reply(status, TEXT, format!("{refusal}\n").into());
    response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
