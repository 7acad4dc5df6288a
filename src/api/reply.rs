//! What the replies of all services share: their types, the status codes of errors, and the form of numbers and times.

use futures::stream::BoxStream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::{Response, Status};

use crate::{base::rejection::Rejection, cluster::client::KubeError};

/// The longest text of an error. It travels in a header, and clients limit those to 8 KiB.
const MAX_MESSAGE_BYTES: usize = 2400;

/// The result of a method.
pub(super) type Reply<T> = Result<Response<T>, Status>;
/// The messages of a method that streams its reply.
pub(super) type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        let mut text = rejection.to_string();
        if text.len() > MAX_MESSAGE_BYTES {
            text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
            let is_invalid = matches!(rejection, Rejection::Invalid(_));
            text.push_str(if is_invalid { "… `leasehold check` shows the rest" } else { "…" });
        }
        match rejection {
            Rejection::Invalid(_) => Self::invalid_argument(text),
            Rejection::NotFound(_) => Self::not_found(text),
            Rejection::Conflict(_) => Self::failed_precondition(text),
            Rejection::NoRoom(_) | Rejection::OverLimit(_) => Self::resource_exhausted(text),
            Rejection::Unavailable(_) => Self::unavailable(text),
        }
    }
}

/// The status for a request to the API server that failed.
pub(super) fn unavailable(error: &KubeError) -> Status {
    Status::unavailable(error.to_string())
}

/// Converts a count to the `uint32` of the protos. One that does not fit becomes the largest that does.
pub(super) fn number(value: impl TryInto<u32>) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Formats a time as RFC 3339, in UTC and in whole seconds.
pub(super) fn time(time: &Time) -> String {
    time.0.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
