//! What a node's HTTP statuses mean.

use http::{Method, StatusCode};
use serde_json::Value;

use super::{error::NodeError, replies::cosmos::ErrorReply};
use crate::{
    market::refusal::{ChainVerdict, TransactionRefusal},
    net::http_client::HttpClient,
};

/// gRPC's code for "not found", which a node puts in its JSON errors.
const NOT_FOUND: u64 = 5;

/// Gets a reply. Gives `None` only if the node itself says that there is no such thing: a proxy's 404 is an error.
pub(super) async fn get(client: &HttpClient, url: &str) -> Result<Option<Value>, NodeError> {
    let (status, reply) = client.exchange(Method::GET, url, String::new()).await?;
    if status == StatusCode::OK {
        return reply.map(Some).ok_or(NodeError::NotJson);
    }
    let error = ErrorReply::read(reply.as_ref());
    if status == StatusCode::NOT_FOUND && error.code == Some(NOT_FOUND) {
        return Ok(None);
    }
    Err(unexpected_status(status, error))
}

/// Posts a transaction. Gives the reply, or the node's own refusal of what was sent.
pub(super) async fn post(client: &HttpClient, url: &str, body: &Value) -> Result<ChainVerdict<Value>, NodeError> {
    let (status, reply) = client.exchange(Method::POST, url, body.to_string()).await?;
    if status == StatusCode::OK {
        return reply.map(Ok).ok_or(NodeError::NotJson);
    }
    let error = ErrorReply::read(reply.as_ref());
    if matches!(status.as_u16(), 400 | 404 | 500) && error.code.is_some() {
        return Ok(Err(TransactionRefusal::from_log(error.message)));
    }
    Err(unexpected_status(status, error))
}

fn unexpected_status(status: StatusCode, error: ErrorReply) -> NodeError {
    match status {
        StatusCode::NOT_IMPLEMENTED => NodeError::UnknownApi,
        _ => NodeError::Status { status, message: error.message },
    }
}
