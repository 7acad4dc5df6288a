//! Gets blocks of usage history from a Prometheus.

use http::StatusCode;
use jiff::Timestamp;

use crate::{
    base::diagnostic::printable,
    net::{
        http_client::HttpError,
        prometheus::{QueryRange, query_range},
    },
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
    let range = QueryRange { start: first_end, end: last_end, step_seconds: schedule.interval_seconds };
    for figure in Figure::ALL {
        let response = query_range(url, &figure.query(schedule), &range).await?;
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
