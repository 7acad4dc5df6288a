//! Encodes REST replies and errors as the Go provider does.

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::gateway::error::{CredentialsError, GatewayError};

const JSON: HeaderValue = HeaderValue::from_static("application/json; charset=UTF-8");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// A 200 reply with `value` on one line.
pub(super) fn json_reply(value: &Value) -> Response {
    encoded_json_reply(format!("{value}\n"))
}

/// A 200 reply whose body is JSON already.
pub(super) fn encoded_json_reply(body: impl Into<Bytes>) -> Response {
    reply(JSON, body.into())
}

fn reply(content_type: HeaderValue, body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response
}

/// An error about credentials is JSON. Any other is one line of text.
impl IntoResponse for GatewayError {
    fn into_response(self) -> Response {
        let message = self.to_string();
        let mut response = if matches!(self, Self::Credentials(_) | Self::Unauthorized) {
            json_reply(&json!({"message": message}))
        } else {
            let line = message.lines().map(str::trim).collect::<Vec<_>>().join("; ");
            reply(TEXT, format!("{line}\n").into())
        };
        *response.status_mut() = status_of(&self);
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}

fn status_of(error: &GatewayError) -> StatusCode {
    use CredentialsError::{Ambiguous, InvalidClaims, InvalidHeader};
    match error {
        GatewayError::Credentials(InvalidHeader | Ambiguous | InvalidClaims) | GatewayError::BadRequest(_) => {
            StatusCode::BAD_REQUEST
        }
        GatewayError::Credentials(_) | GatewayError::Unauthorized => StatusCode::UNAUTHORIZED,
        GatewayError::NotFound(_) => StatusCode::NOT_FOUND,
        GatewayError::Unprocessable(_) => StatusCode::UNPROCESSABLE_ENTITY,
        GatewayError::Conflict(_) => StatusCode::CONFLICT,
        GatewayError::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        GatewayError::NoQuote(_) => StatusCode::BAD_GATEWAY,
        GatewayError::OverLimit(_) => StatusCode::TOO_MANY_REQUESTS,
        GatewayError::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        GatewayError::ClusterUnavailable | GatewayError::ChainUnavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}
