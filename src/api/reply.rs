//! What the replies of all services share: their types, and the form of numbers, amounts and times.

use futures::stream::BoxStream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::{Response, Status};

use crate::{base::rejection::Rejection, cluster::client::KubeError, manifest::money::Coins};

/// The result of a method.
pub(super) type Reply<T> = Result<Response<T>, Status>;
/// The messages of a method that streams its reply.
pub(super) type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

/// The status for a request to the API server that failed.
pub(super) fn unavailable(error: &KubeError) -> Status {
    Rejection::Unavailable(error.to_string()).into()
}

/// Formats a time as RFC 3339, in UTC and in whole seconds.
pub(super) fn time(time: &Time) -> String {
    time.0.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Formats the amount in each denomination.
pub(super) fn amounts(coins: &Coins) -> Vec<String> {
    coins.each().map(String::from).collect()
}
