//! The gateway's REST and websocket API.
//!
//! Every request is authenticated and counted against the rate limit first, whatever its path. Then [`routes`] picks
//! its handler, whose extractors check the path's numbers, that there is a caller, and its grants, in that order.

mod extract;
mod handlers;
mod reply;
mod routes;

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header::CONTENT_LENGTH};
use tower::ServiceExt;

use super::{
    caller::{BearerScheme, Purpose, TlsClient},
    error::{GatewayError, NotFound},
    state::Gateway,
};

/// Answers the requests that arrive on the REST port.
#[derive(Clone)]
pub(super) struct RestApi {
    gateway: Arc<Gateway>,
    router: Router,
}

impl RestApi {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { router: routes::router().with_state(gateway.clone()), gateway }
    }

    /// Answers one request of `client`'s.
    pub async fn respond(self, request: Request, client: TlsClient) -> Response {
        self.authenticate_and_route(request, &client).await.into_response()
    }

    async fn authenticate_and_route(self, request: Request, client: &TlsClient) -> Result<Response, GatewayError> {
        let (mut head, body) = request.into_parts();
        let purpose = if head.method == Method::PUT { Purpose::Manifest } else { Purpose::Other };
        if let Some(caller) = self.gateway.identify(&head.headers, client, BearerScheme::Required, purpose).await? {
            head.extensions.insert(caller);
        }
        head.uri = uri_to_route(&head.uri).ok_or(NotFound::Route)?;
        let Ok(mut response) = self.router.oneshot(Request::from_parts(head, body)).await;
        // The router gives every reply a length, and the reply to a websocket handshake must have none.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        Ok(response)
    }
}

/// Rewrites a URI so that the router ignores slashes at the ends of its path, and gives each segment as it was sent.
///
/// The router percent-decodes a path's parameters, so `%` is escaped once more: `%31` is no number, and `w%65b` is not
/// the service `web`. Returns `None` if that makes the URI longer than any can be.
fn uri_to_route(uri: &Uri) -> Option<Uri> {
    let path = uri.path().trim_matches('/').replace('%', "%25");
    let query = uri.query().unwrap_or_default();
    format!("/{path}?{query}").parse().ok()
}

#[cfg(test)]
mod tests;
