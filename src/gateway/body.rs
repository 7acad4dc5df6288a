//! Reads a request's body, within a size and a time.

use std::time::Duration;

use axum::body::{Body, Bytes};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use super::error::GatewayError;
use crate::base::document::MAX_FILE_BYTES;

const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// Reads the whole of `body`, unless it is larger than a manifest may be or takes too long to arrive.
pub(super) async fn read_body(body: Body) -> Result<Bytes, GatewayError> {
    read_body_up_to(body, MAX_FILE_BYTES).await
}

/// Reads the whole of `body`, unless it has more than `max_bytes` or takes too long to arrive.
pub(super) async fn read_body_up_to(body: Body, max_bytes: usize) -> Result<Bytes, GatewayError> {
    match timeout(BODY_DEADLINE, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(GatewayError::TooLarge { max_bytes }),
        _ => Err(GatewayError::bad_request("the body did not arrive whole")),
    }
}
