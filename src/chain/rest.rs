//! What a node's HTTP statuses and headers mean.

use std::{str::FromStr, time::Duration};

use http::{HeaderMap, Method, StatusCode, header::RETRY_AFTER};
use serde_json::Value;

use super::{error::NodeError, replies::cosmos::ErrorReply};
use crate::{
    market::refusal::{ChainVerdict, TransactionRefusal},
    net::http_client::{HttpClient, JsonReply},
};

/// gRPC's code for "not found", which a node puts in its JSON errors.
const NOT_FOUND: u64 = 5;
/// The headers that have the height of the state which answered a query. Which one is sent depends on the SDK's version.
const HEIGHT_HEADERS: [&str; 2] = ["x-cosmos-block-height", "grpc-metadata-x-cosmos-block-height"];

/// A node's answer to a query.
#[derive(Default)]
pub(super) struct Answer {
    pub body: Value,
    /// The height of the state that it was read from, if the node has said.
    pub height: Option<u64>,
}

/// Gets a reply. Gives `None` only if the node itself says that there is no such thing: a proxy's 404 is an error.
pub(super) async fn get(client: &HttpClient, url: &str) -> Result<Option<Answer>, NodeError> {
    let reply = client.exchange(Method::GET, url, String::new()).await?;
    if reply.status == StatusCode::OK {
        let height = HEIGHT_HEADERS.iter().find_map(|name| header(&reply.headers, name));
        return Ok(Some(Answer { body: reply.body.ok_or(NodeError::NotJson)?, height }));
    }
    let error = ErrorReply::read(reply.body.as_ref());
    if reply.status == StatusCode::NOT_FOUND && error.code == Some(NOT_FOUND) {
        return Ok(None);
    }
    Err(unexpected_status(&reply, error))
}

/// Posts a transaction. Gives the reply, or the node's own refusal of what was sent.
pub(super) async fn post(client: &HttpClient, url: &str, body: &Value) -> Result<ChainVerdict<Value>, NodeError> {
    let reply = client.exchange(Method::POST, url, body.to_string()).await?;
    if reply.status == StatusCode::OK {
        return reply.body.map(Ok).ok_or(NodeError::NotJson);
    }
    let error = ErrorReply::read(reply.body.as_ref());
    if matches!(reply.status.as_u16(), 400 | 404 | 500) && error.code.is_some() {
        return Ok(Err(TransactionRefusal::from_log(error.message)));
    }
    Err(unexpected_status(&reply, error))
}

fn unexpected_status(reply: &JsonReply, error: ErrorReply) -> NodeError {
    match reply.status {
        StatusCode::NOT_IMPLEMENTED => NodeError::UnknownApi,
        status @ (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => {
            let retry_after = header(&reply.headers, RETRY_AFTER.as_str()).map(Duration::from_secs);
            NodeError::Overloaded { status, retry_after }
        }
        status => NodeError::Status { status, message: error.message },
    }
}

fn header<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
