//! Asks a Prometheus's query API. Its callers read the replies.

use http::Response;

use super::http_client::{HttpClient, HttpError};

/// The times at which a query is evaluated, in Unix seconds.
pub(crate) struct QueryRange {
    pub start: i64,
    pub end: i64,
    pub step_seconds: u32,
}

/// Evaluates `query` now, at the Prometheus whose API is under `url`.
pub(crate) async fn query(url: &str, query: &str) -> Result<Response<Vec<u8>>, HttpError> {
    get(url, "query", &[("query", query)]).await
}

/// Evaluates `query` at each step of `range`.
pub(crate) async fn query_range(url: &str, query: &str, range: &QueryRange) -> Result<Response<Vec<u8>>, HttpError> {
    let start = range.start.to_string();
    let end = range.end.to_string();
    let step = range.step_seconds.to_string();
    get(url, "query_range", &[("query", query), ("start", &start), ("end", &end), ("step", &step)]).await
}

async fn get(url: &str, endpoint: &str, parameters: &[(&str, &str)]) -> Result<Response<Vec<u8>>, HttpError> {
    let parameters = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    HttpClient::shared()?.get(&format!("{}/api/v1/{endpoint}?{parameters}", url.trim_end_matches('/'))).await
}
