//! Extractors for the REST handlers: the caller, its access to a lease, and the parameters of the path and the query.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use axum::extract::{FromRequestParts, Path};
use http::request::Parts;
use serde::de::DeserializeOwned;

use crate::{
    cluster::pods::logs::LogOptions,
    gateway::{access::LeaseAccess, caller::Caller, error::GatewayError, grants::Scope, state::Gateway},
    settings::value::boolean,
};

const BAD_NUMBER: &str = "a number in the request is not one, or is out of range";

/// The caller that was authenticated before routing. A request without credentials is refused.
impl FromRequestParts<Arc<Gateway>> for Caller {
    type Rejection = GatewayError;

    async fn from_request_parts(head: &mut Parts, _: &Arc<Gateway>) -> Result<Self, GatewayError> {
        head.extensions.get().cloned().ok_or(GatewayError::Unauthorized)
    }
}

/// The scope that the route was declared with. A route that was declared with none is open to no token.
impl FromRequestParts<Arc<Gateway>> for Scope {
    type Rejection = GatewayError;

    async fn from_request_parts(head: &mut Parts, _: &Arc<Gateway>) -> Result<Self, GatewayError> {
        head.extensions.get().copied().ok_or(GatewayError::Unauthorized)
    }
}

/// The caller's access to the lease in the path, for the route's scope.
impl FromRequestParts<Arc<Gateway>> for LeaseAccess {
    type Rejection = GatewayError;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, GatewayError> {
        let PathParams(sequence) = PathParams::from_request_parts(head, gateway).await?;
        let caller = Caller::from_request_parts(head, gateway).await?;
        let scope = Scope::from_request_parts(head, gateway).await?;
        gateway.authorize_lease(caller, sequence, scope)
    }
}

/// The path's parameters, as axum's [`Path`] reads them but with the gateway's own error. Only a number can be
/// malformed.
pub(super) struct PathParams<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<Gateway>> for PathParams<T> {
    type Rejection = GatewayError;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, GatewayError> {
        match Path::from_request_parts(head, gateway).await {
            Ok(Path(params)) => Ok(Self(params)),
            Err(_) => Err(GatewayError::bad_request(BAD_NUMBER)),
        }
    }
}

/// The query's parameters. Any query can be read, and the last of a repeated name counts.
pub(super) struct QueryParams(pub HashMap<String, String>);

impl FromRequestParts<Arc<Gateway>> for QueryParams {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &Arc<Gateway>) -> Result<Self, Infallible> {
        let query = head.uri.query().unwrap_or_default();
        Ok(Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect()))
    }
}

impl QueryParams {
    /// The value of a parameter, unless it is absent or empty.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// The query of a request for logs or events.
pub(super) struct StreamQuery {
    /// The services that are asked for. If it is empty, all are.
    pub services: Vec<String>,
    pub options: LogOptions,
}

impl FromRequestParts<Arc<Gateway>> for StreamQuery {
    type Rejection = GatewayError;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, GatewayError> {
        let Ok(query) = QueryParams::from_request_parts(head, gateway).await;
        Self::parse(&query)
    }
}

impl StreamQuery {
    fn parse(query: &QueryParams) -> Result<Self, GatewayError> {
        // The Go client says `services` where the Go provider reads `service`.
        let lists = ["service", "services"].into_iter().filter_map(|name| query.non_empty(name));
        let services: Vec<String> = lists.flat_map(|list| list.split(',')).map(Into::into).collect();
        let follow = match query.non_empty("follow") {
            Some(text) => boolean(text).map_err(|fix| GatewayError::BadRequest(format!("follow: {fix}")))?,
            None => false,
        };
        // -1 asks for every line.
        let tail: i32 = match query.non_empty("tail") {
            Some(text) => text.parse().map_err(|_| GatewayError::bad_request(BAD_NUMBER))?,
            None => -1,
        };
        if tail < -1 || services.iter().any(String::is_empty) {
            return Err(GatewayError::bad_request("tail is -1 or more, and no service's name is empty"));
        }
        Ok(Self { services, options: LogOptions { follow, previous: false, tail: tail.try_into().ok() } })
    }
}
