//! Serves the documents over HTTP.
//!
//! There is no router, as `query` reads all of a URL in one step and this is the service's hot path.

use std::sync::Arc;

use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER, WWW_AUTHENTICATE},
    request::Parts,
};
use hyper::body::Bytes;

use super::{
    answer::EncodedAnswer, call::PodCall, connection::PodConnection, error::MetadataError, identity::NO_ISSUER,
    service::MetadataService,
};
use crate::identity::discovery::{CONFIGURATION_PATH, KEY_SET_PATH, Unpublished};

const OPENAPI: &str = include_str!("../../proto/leasehold/metadata/v1/openapi.json");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// Answers one HTTP request.
pub(super) async fn respond(
    service: &Arc<MetadataService>,
    request: &Parts,
    connection: &PodConnection,
) -> Response<Bytes> {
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
    if [CONFIGURATION_PATH, KEY_SET_PATH].contains(&request.uri.path()) {
        service.pace_stranger(connection.source).await;
        return issuer_reply(service, request.uri.path());
    }
    answer_pod(service, request, connection).await.unwrap_or_else(|error| error_reply(&error))
}

/// Answers a pod's question.
async fn answer_pod(
    service: &Arc<MetadataService>,
    request: &Parts,
    connection: &PodConnection,
) -> Result<Response<Bytes>, MetadataError> {
    let mut call = PodCall::admit(service, &request.headers, connection).await?;
    let known_etags = || request.headers.get_all(IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
    let (answer, is_unchanged) = call.fetch(&request.uri, |answer| answer.is_among(known_etags())).await?;
    Ok(answer_reply(answer, is_unchanged))
}

/// Answers a request for a document of the issuer's, which a proxy may publish where there is no gateway.
fn issuer_reply(service: &MetadataService, path: &str) -> Response<Bytes> {
    match service.reader.identity_document(path) {
        Ok(document) => reply(StatusCode::OK, JSON, format!("{document}\n").into()),
        Err(Unpublished::NotFound) => error_reply(&NO_ISSUER),
        Err(Unpublished::NoKeyYet) => error_reply(&MetadataError::NoKey),
    }
}

fn answer_reply(answer: EncodedAnswer, is_unchanged: bool) -> Response<Bytes> {
    let content_type = if answer.is_json { JSON } else { TEXT };
    let mut response = if is_unchanged {
        reply(StatusCode::NOT_MODIFIED, content_type, Bytes::new())
    } else {
        reply(StatusCode::OK, content_type, answer.body)
    };
    response.headers_mut().insert(ETAG, answer.etag);
    response
}

fn error_reply(error: &MetadataError) -> Response<Bytes> {
    let (status, header) = match error {
        MetadataError::BadRequest(_) => (StatusCode::BAD_REQUEST, None),
        MetadataError::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
        MetadataError::NotFound(_) => (StatusCode::NOT_FOUND, None),
        MetadataError::OverLimit(_) => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
        MetadataError::TooManyTokens => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "60"))),
        MetadataError::NotYet(_) | MetadataError::ChainUnread | MetadataError::NoKey => {
            (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "1")))
        }
        MetadataError::PeersMissing | MetadataError::NoNotice => (StatusCode::GATEWAY_TIMEOUT, None),
    };
    let mut response = reply(status, TEXT, format!("{error}\n").into());
    if let Some((name, value)) = header {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn reply(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    // The same URL answers each pod differently.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    response
}
