//! Encodes the gateway's errors and streams for gRPC.

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Response, Status};

use crate::gateway::{error::GatewayError, limits::StreamSlots};

/// The longest text of an error, which travels in a header.
const MAX_ERROR_BYTES: usize = 2000;

pub(super) type GrpcResult<T> = Result<Response<T>, Status>;
pub(super) type GrpcStream<T> = BoxStream<'static, Result<T, Status>>;

impl From<GatewayError> for Status {
    fn from(error: GatewayError) -> Self {
        let mut text = error.to_string();
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        match error {
            GatewayError::Credentials(_) | GatewayError::Unauthorized => Self::unauthenticated(text),
            GatewayError::BadRequest(_) | GatewayError::Unprocessable(_) | GatewayError::TooLarge { .. } => {
                Self::invalid_argument(text)
            }
            GatewayError::NotFound(_) => Self::not_found(text),
            GatewayError::Conflict(_) => Self::failed_precondition(text),
            GatewayError::OverLimit(_) => Self::resource_exhausted(text),
            GatewayError::MethodNotAllowed => Self::unimplemented(text),
            GatewayError::ClusterUnavailable | GatewayError::ChainUnavailable | GatewayError::NoQuote(_) => {
                Self::unavailable(text)
            }
        }
    }
}

/// A reply that streams `items` until they end or `stop` returns. It holds `slots` meanwhile.
pub(super) fn streaming<T: Send + 'static>(
    items: impl Stream<Item = Result<T, GatewayError>> + Send + 'static,
    slots: StreamSlots,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Response<GrpcStream<T>> {
    let stopped = async move {
        stop.await;
        drop(slots);
    };
    Response::new(items.err_into().take_until(stopped).boxed())
}
