//! Gets blocks of usage history from a Prometheus.

use http::StatusCode;
use jiff::Timestamp;

use crate::{
    base::diagnostic::printable,
    net::http_client::{HttpClient, HttpError},
    record::usage::UsageBlock,
    usage::{
        prometheus::{BlockReplies, Figure, RangeReply},
        schedule::Schedule,
    },
};

/// Why a Prometheus has not given the history.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PrometheusError {
    #[error("cannot ask Prometheus for the usage history: {0}")]
    Http(#[from] HttpError),
    #[error("the URL of Prometheus is not valid")]
    Url(#[from] http::Error),
    #[error("Prometheus's URL answers {0}, and not as its query API does; give the URL that /api/v1 is under")]
    NotPrometheus(StatusCode),
    #[error("Prometheus refuses a query for the usage history: {}", printable(.0))]
    Refused(String),
}

/// Gets the intervals of the block with this `number` that have ended by `now`.
pub(crate) async fn block(
    url: &str,
    schedule: Schedule,
    number: i64,
    now: Timestamp,
) -> Result<UsageBlock, PrometheusError> {
    let mut replies = BlockReplies::new(schedule, number);
    let first_end = schedule.start_of(number) + i64::from(schedule.interval_seconds);
    let last_end = schedule.start_of(number + 1).min(now.as_second());
    if last_end < first_end {
        return Ok(replies.into_block());
    }
    for figure in Figure::ALL {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", &figure.query(schedule))
            .append_pair("start", &first_end.to_string())
            .append_pair("end", &last_end.to_string())
            .append_pair("step", &schedule.interval_seconds.to_string())
            .finish();
        let request = http::Request::get(format!("{}/api/v1/query_range?{query}", url.trim_end_matches('/')));
        let response = HttpClient::shared()?.send(request.body(Vec::new())?).await?;
        let not_prometheus = || PrometheusError::NotPrometheus(response.status());
        let reply: RangeReply = serde_json::from_slice(response.body()).map_err(|_| not_prometheus())?;
        if let Some(error) = reply.error {
            return Err(PrometheusError::Refused(error));
        }
        if !response.status().is_success() {
            return Err(not_prometheus());
        }
        if figure == Figure::CpuUsed && reply.is_empty() {
            break;
        }
        replies.add(figure, reply);
    }
    Ok(replies.into_block())
}
