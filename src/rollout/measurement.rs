//! A measurement that a canary's analysis wants taken, and its result.

use std::time::Duration;

use http::StatusCode;

use crate::{manifest::policy::Metric, record::canary::CheckCounts};

/// A measurement for the daemon to take. Its id is the same in every plan that wants it.
#[derive(Debug, Clone)]
pub(crate) struct Measurement {
    pub id: String,
    pub target: MeasurementTarget,
}

/// What a measurement asks.
#[derive(Debug, Clone)]
pub(crate) enum MeasurementTarget {
    /// The check on each of these pods.
    Http { pods: Vec<String>, check: HttpCheck },
    /// The check many times over, on the pods of both sides of an experiment at once.
    HttpComparison { pods: Sides<Vec<String>>, check: HttpCheck, metric: Box<Metric> },
    /// A Prometheus query, and the metric that has the range for its values.
    Query(String, Box<Metric>),
    /// A Prometheus query for each side of an experiment, and the metric that has their margins.
    QueryComparison(Sides<String>, Box<Metric>),
}

/// A GET of `path`.
#[derive(Debug, Clone)]
pub(crate) struct HttpCheck {
    pub port: u16,
    pub path: String,
}

/// One value for each side of an experiment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sides<T> {
    pub baseline: T,
    pub candidate: T,
}

/// What came of asking one pod: its answer, or `None` if it gave none. The error is the API server's status for a pod
/// that could not be asked.
pub(crate) type PodAnswer = Result<Option<HttpAnswer>, u16>;

/// A pod's answer to an [`HttpCheck`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct HttpAnswer {
    pub status: StatusCode,
    /// The time from sending the request until the answer's head had come.
    pub took: Duration,
}

/// The result of one measurement, with what was seen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MeasurementResult {
    Passed(String),
    Failed(String),
    /// It could not be taken.
    Error(String),
    /// An experiment's HTTP checks, which decide only together with the metric's others.
    Compared {
        checks: CheckCounts,
        is_slower: bool,
        seen: String,
    },
}
